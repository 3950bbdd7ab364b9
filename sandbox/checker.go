package sandbox

import (
	"context"
	"errors"
)

// ErrDenied means that the Checker refused one of Command.Programs.
var ErrDenied = errors.New("the program was denied")

// A Checker decides on every exec of a command, in a sandbox with
// Spec.CheckExecs. Its methods are called concurrently, and not after Run or
// Wait has returned. Their ctx ends with the command.
//
// An exec that is bound to fail, such as a probe for a file that is not there,
// fails as it would, and the Checker does not hear of it. Nor does it when a
// thread repeats, within seconds, what it was just denied.
type Checker interface {
	// Check decides while the caller waits and the command's timeout runs.
	Check(ctx context.Context, exec Exec) Verdict
	// Await gives the verdict on an exec that Check left pending. The timeout
	// stands still meanwhile, and ctx also ends if the caller dies.
	Await(ctx context.Context, id int) Verdict
	// Ended is called once for each exec that was allowed.
	Ended(end ExecEnd)
}

// Exec is a program that is about to run. Paths are as the sandbox sees them.
type Exec struct {
	// ID counts the command's execs, from 1. Parent is that of the program that
	// makes this one, through any forks, or 0 for each of Command.Programs.
	ID, Parent int
	// Dir is the working folder.
	Dir string
	// Chain starts with what was asked for. A script is followed by its
	// interpreter, and the ELF loader by the program that it is told to load.
	Chain []Image
	// Refusal, if set, says why what would run cannot be proved. The exec is
	// then denied whatever the verdict.
	Refusal string
}

// Image is a file that takes part in an exec, with the words that it gets.
type Image struct {
	// Path is the file as it was named, made absolute but not cleaned.
	Path string
	// File is where Path leads. It ends in " (deleted)" if that has no name.
	File string
	Argv []string
	// Loaded marks the program behind the ELF loader.
	Loaded bool
}

// Verdict answers an Exec. The zero value denies: the call fails with EACCES.
type Verdict struct {
	Allow bool
	// Pending, from Check, has Await called.
	Pending bool
	// Message is written, as a line, to the standard error of a denied caller.
	Message string
	// Confirm, if set on an exec that is allowed, has the last word. It is called
	// while the kernel loads the program, so that slow work overlaps with that. On
	// an error the process is told, and killed before the program's first instruction.
	// It is not called if the caller has gone.
	Confirm func() error
}

// ExecEnd says what became of an exec that was allowed.
type ExecEnd struct {
	ID  int
	How Ending
	// ExitCode goes with EndExited. It is 128 plus the signal if one killed it.
	ExitCode int
}

// Ending is a way in which an allowed exec ends.
type Ending string

// The values of ExecEnd.How.
const (
	EndExited Ending = "exited"
	// EndUnknown is an exit whose code was gone, as is usual before Linux 6.15.
	EndUnknown Ending = "unknown"
	// EndReplaced means that its process went on to execute another program.
	EndReplaced Ending = "replaced"
	// EndFailed means that it never ran: the kernel or Confirm refused, or the caller died.
	EndFailed Ending = "failed"
	// EndChanged means that it could not be proved to be what was checked, and
	// was killed before its first instruction.
	EndChanged Ending = "changed"
)
