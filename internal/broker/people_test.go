package broker

import (
	"slices"
	"testing"

	"agent-supervisor/internal/roles"
)

// A call under a ticket, or with an E2B key, has passed roles.Work, and ends when that is lost.
func TestEveryOtherCallOfTheChannelsHasARowOrIsForNobody(t *testing.T) {
	// These act for no sender, or come before one is let in. The channel's own token reads the metrics.
	forNobody := []string{"tally", "admits", "pair", "permit", "metrics", "load position", "save position", "claim delivery", "settle delivery"}
	for _, handler := range new(channels).ownHandlers(nil) {
		if name := handler.Name(); !roles.Operator.May(name) && !slices.Contains(forNobody, name) {
			t.Errorf("the call %q needs a row in internal/roles/table.go, unless it acts for nobody", name)
		}
	}
}
