// Package outcome says how a request to run a command ended.
package outcome

import (
	"strings"
	"syscall"
)

// Status says how a request ended.
type Status string

// The statuses.
const (
	StatusExited   Status = "exited"
	StatusDenied   Status = "denied"
	StatusDeclined Status = "declined"
	StatusNotFound Status = "not_found"
	StatusTimeout  Status = "timeout"
	StatusKilled   Status = "killed"
	StatusError    Status = "error"
	// StatusDetached answers a client that leaves its process running.
	StatusDetached Status = "detached"
)

// ExitFailure is the exit code for a failure of the supervisor itself.
const ExitFailure = 125

// ExitCode stands for the status where the command gave no code of its own.
func (s Status) ExitCode() int {
	switch s {
	case StatusExited, StatusDetached:
		return 0
	case StatusTimeout:
		return 124
	case StatusDenied, StatusDeclined:
		return 126
	case StatusNotFound:
		return 127
	case StatusKilled:
		return 137
	default:
		return ExitFailure
	}
}

// Result is the outcome of a request.
type Result struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	// ExitCode is the command's own only if Status is StatusExited.
	ExitCode   int     `json:"exit_code"`
	Truncated  bool    `json:"truncated"`
	Rule       string  `json:"rule"`
	Reason     string  `json:"reason"`
	DurationMS float64 `json:"duration_ms"`
	// Warning says, one to a line, that a layer or a record is missing, or that a
	// file which git may track is hidden.
	Warning string `json:"warning,omitempty"`
	// Missing names the layers that the sandbox lacked.
	Missing []string `json:"-"`
	// Wall is a guess, for a command that failed, at which of the sandbox's walls
	// stopped it and which key moves that wall.
	Wall string `json:"wall,omitempty"`
	// Errno is why a file operation failed, if the kernel said.
	Errno syscall.Errno `json:"-"`
	// ByPerson is whether a person, and not silence, declined the request.
	ByPerson bool `json:"-"`
}

// Whole is a result with all of the command's output.
type Whole struct {
	Result
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// Join joins a result and its output. Where the output limit cut a character,
// the rest of that character is dropped.
func Join(result Result, stdout, stderr string) Whole {
	if result.Truncated {
		stdout, stderr = strings.TrimRight(stdout, "\ufffd"), strings.TrimRight(stderr, "\ufffd")
	}
	return Whole{Result: result, Stdout: stdout, Stderr: stderr}
}
