package e2b

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestAWatchSeesAWrittenFileAsE2BShowsIt(t *testing.T) {
	box := newSite(t).serve(usual).client("e2b.token").create(base)
	watcher := box.want("POST /filesystem.Filesystem/CreateWatcher", `{"path": "."}`, 200)
	for _, want := range [][]string{{"CREATE note", "CHMOD note", "WRITE note"}, {"CHMOD note", "WRITE note"}} {
		box.want("POST /files?path=note", "text", 200)
		var seen []string
		harness.WaitFor(t, "the write", func() bool {
			var polled struct{ Events []struct{ Name, Type string } }
			harness.Check(t, json.Unmarshal([]byte(box.want("POST /filesystem.Filesystem/GetWatcherEvents", watcher, 200)), &polled))
			for _, event := range polled.Events {
				seen = append(seen, strings.TrimPrefix(event.Type, "EVENT_TYPE_")+" "+event.Name)
			}
			return slices.Contains(seen, "WRITE note")
		})
		if !slices.Equal(seen, want) {
			t.Errorf("got %q, want %q", seen, want)
		}
	}
}
