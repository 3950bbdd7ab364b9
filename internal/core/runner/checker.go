package runner

import "agent-supervisor/sandbox"

// What a command's Checker is asked, and answers.
type (
	Checker = sandbox.Checker
	Exec    = sandbox.Exec
	Image   = sandbox.Image
	Verdict = sandbox.Verdict
	ExecEnd = sandbox.ExecEnd
)

// The values of ExecEnd.How that say more than that it ended.
const (
	EndExited   = sandbox.EndExited
	EndReplaced = sandbox.EndReplaced
	EndFailed   = sandbox.EndFailed
	EndChanged  = sandbox.EndChanged
)

// ErrDenied means that the Checker refused one of a command's own programs.
var ErrDenied = sandbox.ErrDenied
