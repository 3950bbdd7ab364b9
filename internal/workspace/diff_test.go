package workspace

import (
	"os"
	"strings"
	"testing"
)

// A process that runs beside a diff can show it one text, and leave another to be applied.
func TestAReviewCoversOnlyTheTextThatWasShown(t *testing.T) {
	for _, meanwhile := range []string{"new\n", "old\nharmless\n"} {
		s := staged(t)
		write := func(text string) { check(t, os.WriteFile(s.path(upperName+"/edited"), []byte(text), 0o644)) }
		all, err := s.openParts()
		check(t, err)
		changes, _, err := all.scan(t.Context())
		check(t, err)
		write(meanwhile)
		check(t, all.showAll(t.Context(), changes, false))
		write("new\n")
		all.close()
		_, err = s.Apply(t.Context(), Options{Review: reviewID(changes)}, silently)
		if refused := err != nil && strings.Contains(err.Error(), "since the review"); refused != (meanwhile != "new\n") || !refused && err != nil {
			t.Errorf("with %q shown: %v", meanwhile, err)
		}
	}
}
