package audit

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// An event that Events lacks could not be asked for.
func TestEventsListsEveryConstant(t *testing.T) {
	files, err := filepath.Glob("*.go")
	check(t, err)
	var declared []Event
	for _, file := range files {
		source, err := os.ReadFile(file)
		check(t, err)
		for _, match := range regexp.MustCompile(`Event\w+ +Event = "(\w+)"`).FindAllSubmatch(source, -1) {
			declared = append(declared, Event(match[1]))
		}
	}
	slices.Sort(declared)
	if listed := slices.Sorted(slices.Values(Events())); !slices.Equal(listed, declared) {
		t.Errorf("Events lists %v, and the constants are %v", listed, declared)
	}
}
