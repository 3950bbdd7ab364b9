package review

import (
	"slices"

	"agent-supervisor/internal/config"
)

// alerts widen by going, since a burst then passes unseen, and by being sent somewhere new.
func (c *comparer) alerts(f field) {
	old, next, both := values[[]config.Alert](&f)
	*both = slices.Clone(*old)
	for _, alert := range *old {
		if !slices.Contains(*next, alert) {
			c.note(Widens, f, "removes %v", alert)
		}
	}
	for _, alert := range *next {
		switch {
		case slices.Contains(*old, alert):
		case alert.Webhook != "" || alert.Telegram != 0:
			c.note(Widens, f, "adds %v", alert)
		default:
			c.note(Narrows, f, "adds %v", alert)
			*both = append(*both, alert)
		}
	}
}
