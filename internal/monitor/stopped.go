package monitor

import (
	"fmt"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/insight/review"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/rulebook"
)

// withStoppedChanges has the records of a start tell what changed while the service
// was stopped, be it only a comment. The last of them says so, or else one more.
func (d *daemon) withStoppedChanges(records []audit.Record, changes review.Changes, fresh bool) ([]audit.Record, error) {
	before, known, err := d.log.rules.LastSeen()
	if err != nil {
		return nil, fmt.Errorf("cannot tell what changed while the service was stopped: %w", err)
	}
	files, rules := rulebook.Look(d.started).Since(before)
	if !known { // A first start, or the first of this release: the ledger alone can tell.
		files, rules = nil, nil
	}
	if len(files)+len(rules) == 0 && (known || !fresh || len(changes) == 0) {
		return records, nil
	}
	if len(records) == 0 {
		records = append(records, operator.PolicyRecord("", "changed", changes))
		records[0].Reason = ""
	}
	r := &records[len(records)-1]
	r.Reason = strings.TrimPrefix(r.Reason+": the configuration changed while the service was stopped", ": ")
	for key, lines := range map[string][]string{"files": files, "policies": rules} {
		if len(lines) > 0 {
			r.Detail[key] = strings.Join(lines, "\n")
		}
	}
	return records, nil
}
