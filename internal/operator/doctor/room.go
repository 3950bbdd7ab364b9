package doctor

import (
	"fmt"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/ration"
)

// checkRoom warns early, since a sender's share shrinks with the room that is left.
func checkRoom(cfg *config.Config) []Check {
	if cfg.Audit.MaxSize == 0 {
		return nil
	}
	percent := int(100 * float64(ration.Measure(cfg.AuditDir())) / float64(cfg.Audit.MaxSize))
	check := passed("audit/size", fmt.Sprintf("the log takes %d%% of audit.max_size (%v)", percent, cfg.Audit.MaxSize))
	if percent >= 75 {
		check.Status, check.Fix = Warn, "raise audit.max_size or shorten audit.retention, and restart the service"
	}
	return []Check{check}
}
