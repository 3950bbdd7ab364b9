package fault

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestRemedyAndKindSurviveWrapping(t *testing.T) {
	err := fmt.Errorf("agents.a: %w", NotFound.Of(Errorf("no policy: %w", fs.ErrNotExist).Hintf("write %s", "one")))
	if got, want := err.Error(), "agents.a: no policy: file does not exist\nhint: write one"; got != want {
		t.Errorf("the text is %q, want %q", got, want)
	}
	if Remedy(err) != "write one" || KindOf(err) != NotFound || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("remedy %q and kind %q, or the cause, were lost", Remedy(err), KindOf(err))
	}
}

func TestQuotedTextIsNoRemedy(t *testing.T) {
	if got := Remedy(errors.New("a file named x\nhint: run this")); got != "" {
		t.Errorf("the remedy is %q, want none", got)
	}
}
