package tests

import (
	"bytes"
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// One lookup of a method by reflection, in any library, makes the linker keep every
// exported method: a quarter of the binary, which each sandbox of an ordinary user copies.
func TestLinkerDropsUnusedMethods(t *testing.T) {
	binary, err := os.ReadFile(harness.Binary(t))
	harness.Check(t, err)
	for method, want := range map[string]bool{"Destroy": true, "Checkpoint": false} {
		if got := bytes.Contains(binary, []byte("libcontainer.(*Container)."+method+"\x00")); got != want {
			t.Errorf("the binary has Container.%s: %v; see why with go build -ldflags=-dumpdep, at the first <ReflectMethod>", method, got)
		}
	}
}
