package insight

import (
	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
)

// Kept is what an operator kept elsewhere to verify the log against.
type Kept struct {
	PublicKey string `json:"public_key,omitempty"`
	// Checkpoints holds signed notes.
	Checkpoints []string `json:"checkpoints,omitempty"`
}

// Verdict is a report on a log, with a plain yes or no.
type Verdict struct {
	OK bool `json:"ok"`
	audit.Report
}

// Verify checks the log in dir.
func Verify(dir string, kept Kept, progress Progress) (Verdict, error) {
	options := audit.VerifyOptions{PublicKey: kept.PublicKey, Progress: progress}
	for _, note := range kept.Checkpoints {
		c, err := audit.ParseCheckpoint(note)
		if err != nil {
			return Verdict{}, fault.Errorf("the given checkpoint is %w", err).
				Hint("give a file that holds what `supervisor audit checkpoint` printed")
		}
		options.Checkpoints = append(options.Checkpoints, c)
	}
	report, err := audit.Verify(dir, options)
	return Verdict{OK: err == nil && report.Problem == nil, Report: report}, err
}

// Signed is a checkpoint with the key that verifies it.
type Signed struct {
	audit.Checkpoint
	PublicKey string `json:"public_key"`
}

// LatestSigned returns the latest checkpoint of the log in dir.
func LatestSigned(dir string) (s Signed, err error) {
	if s.Checkpoint, err = audit.LatestCheckpoint(dir); err == nil {
		s.PublicKey, err = audit.PublicKey(dir)
	}
	if err != nil {
		return s, fault.Errorf("the audit log has no checkpoint to show: %w", err).
			Hint("the first is signed after the first record; `supervisor audit verify` says whether one is missing")
	}
	return s, nil
}
