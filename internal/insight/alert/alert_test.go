package alert

import (
	"slices"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
)

func TestEachBurstFiresOnce(t *testing.T) {
	for name, c := range map[string]struct{ seconds, counts, fires []int }{
		"too slow":              {seconds: []int{0, 6, 12, 18, 24}},
		"a long burst":          {seconds: []int{0, 4, 8, 12, 16, 20, 24, 28}, fires: []int{8}},
		"two bursts":            {seconds: []int{0, 1, 2, 3, 20, 21, 22}, fires: []int{2, 22}},
		"a trickle between two": {seconds: []int{0, 1, 2, 13, 19, 25, 31, 32}, fires: []int{2, 32}},
		"a sum of refusals":     {seconds: []int{0, 1}, counts: []int{300, 1}, fires: []int{0}},
	} {
		var w Watcher
		w.Configure([]config.Alert{{When: config.Records{Denials: true}, Count: 3, Within: config.Duration{Duration: 10 * time.Second}}})
		var fires []int
		for i, second := range c.seconds {
			r := audit.Record{Seq: uint64(i + 1), Time: time.Unix(int64(1e9+second), 0), Event: audit.EventResult}
			if len(w.Observe(r)) > 0 {
				t.Errorf("%s: a record that does not match fired", name)
			}
			if r.Layer = audit.LayerPolicy; c.counts != nil {
				r.Count = int64(c.counts[i])
			}
			if len(w.Observe(r)) > 0 {
				fires = append(fires, second)
			}
		}
		if !slices.Equal(fires, c.fires) {
			t.Errorf("%s: fired at %v, want %v", name, fires, c.fires)
		}
	}
}
