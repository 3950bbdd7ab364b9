package audit

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// A Pruning is retention's account of having removed the records that some of the
// given checkpoints name. Nothing is left to compare those with.
type Pruning struct {
	// Checkpoints holds the numbers of the records that they name.
	Checkpoints []uint64 `json:"checkpoints"`
	// Seq, Time and Reason are those of the pruned record that made the log's start.
	Seq    uint64    `json:"seq"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Vouched says that a later one of the given checkpoints matches the log.
	// Without one, whoever holds the key could have written all that is left.
	Vouched bool `json:"vouched"`
	// Early says that the records cannot have been as old as Reason claims, going by
	// when those checkpoints were signed. Either a clock was wrong, or Reason is false.
	Early bool `json:"early,omitempty"`
}

// prunedRange begins the reason of a pruned record.
const prunedRange = "records %d to %d"

// notePruning looks in a sound line for the pruned record of the log's start.
func (a *anchors) notePruning(line []byte) {
	if a.pruning.Checkpoints == nil || skimmed(line).text(`event":"`) != string(EventPruned) {
		return
	}
	var r Record
	var first, last uint64
	if json.Unmarshal(line, &r) != nil {
		return
	}
	if _, err := fmt.Sscanf(r.Reason, prunedRange, &first, &last); err == nil && last == a.start.seq {
		a.pruning.Seq, a.pruning.Time, a.pruning.Reason = r.Seq, r.Time, r.Reason
		retention, _ := time.ParseDuration(r.Reason[strings.LastIndexByte(r.Reason, ' ')+1:]) // none claims no age
		due := a.prunedAfter.Add(retention)
		a.pruning.Early = due.After(r.Time) || due.After(time.Now())
	}
}

// judgePruning is for a log that is sound in all else. It returns nil and no
// error unless a given checkpoint is older than the log's start.
func (a *anchors) judgePruning() (*Pruning, error) {
	p := &a.pruning
	switch {
	case p.Checkpoints == nil:
		return nil, nil
	case p.Seq == 0:
		return nil, problem(p.Checkpoints[0], "record %d, which the given checkpoint names, is missing: the log's start is signed, but no pruned record accounts for it", p.Checkpoints[0])
	case !p.Vouched:
		return p, &TamperError{Reason: fmt.Sprintf(
			"the given checkpoint is of record %d, which retention has removed; it takes a later checkpoint to vouch for this log", p.Checkpoints[len(p.Checkpoints)-1])}
	}
	return p, nil
}
