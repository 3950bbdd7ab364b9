package worker

import (
	"testing"

	"agent-supervisor/internal/link"
)

func TestLookupsThatWaitAreBounded(t *testing.T) {
	ours, theirs, err := link.Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	r := newResolver()
	go link.Open(theirs).Serve(t.Context(), r.handlers()...)
	for range maxWaiting - 1 {
		r.waiting <- struct{}{}
	}
	for range 2 { // the first gives its place back
		if found, err := lookup.Call(t.Context(), ours, "localhost"); len(found.List) == 0 {
			t.Fatalf("with one place left: %v, %v", found, err)
		}
	}
	r.waiting <- struct{}{}
	if found, err := lookup.Call(t.Context(), ours, "localhost"); found.Problem != tooManyLookups {
		t.Errorf("with no place left: %v, %v", found, err)
	}
}
