package workspace

import "testing"

func TestAReviewIsTooLongToCollide(t *testing.T) {
	shown, swapped := []Change{{Path: "a", sum: "shown"}}, []Change{{Path: "a", sum: "swapped"}}
	id, s := reviewID(shown), &Stage{}
	if len(id) < 32 {
		t.Fatalf("%q has under 128 bits", id)
	}
	for given, good := range map[string]bool{id: true, id[:16]: true, id[:8]: false, id[:16] + reviewID(swapped)[16:]: false} {
		if err := s.checkReview(given, nil, shown); (err == nil) != good {
			t.Errorf("the review %q gives %v", given, err)
		}
		if s.checkReview(given, nil, swapped) == nil {
			t.Errorf("the review %q takes other changes", given)
		}
	}
}
