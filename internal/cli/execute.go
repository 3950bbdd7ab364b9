package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/outcome"
	"agent-supervisor/internal/wire/stream"
)

// Options says how Execute uses this process.
type Options struct {
	// Stdin says that the request passes standard input on.
	Stdin bool
	// JSON collects the output, and prints it with the result as one object.
	JSON bool
	// Sent is as in stream.Handlers.
	Sent func()
}

// Execute sends a command through the pipeline with this process's streams, and
// returns its exit code. request is told whether a person can be asked here.
func Execute[In any](ctx context.Context, dial stream.Dial, o Options, request func(prompt bool) In) error {
	stdout, flushStdout := AsText(os.Stdout)
	stderr, flushStderr := AsText(os.Stderr)
	handlers := stream.Handlers{Stdin: os.Stdin, Stdout: stdout, Stderr: stderr, Notice: Warn, Sent: o.Sent}
	var allOut, allErr strings.Builder
	if o.JSON {
		handlers.Stdout, handlers.Stderr = &allOut, &allErr
	}
	settle := func() error { return nil }
	asker := FindPerson(o.Stdin)
	if asker != nil {
		settle = asker.Share(ctx, &handlers)
	}
	result, err := stream.Post[outcome.Result](ctx, dial, "/v1/exec", request(asker != nil), handlers)
	if err = cmp.Or(err, settle(), flushStdout(), flushStderr()); err != nil && (!o.JSON || ctx.Err() != nil) {
		return err
	} else if err != nil {
		Warn(err.Error())
		result = outcome.Result{Status: outcome.StatusError, ExitCode: outcome.ExitFailure, Reason: err.Error()}
	}
	if !o.JSON {
		ReportResult(result)
	} else if err := PrintJSON(outcome.Join(result, allOut.String(), allErr.String())); err != nil {
		return err
	}
	return ExitError(result.ExitCode)
}

// AsText keeps a command's output from driving a terminal. A file or a pipe
// gets it byte for byte.
func AsText(f *os.File) (_ io.Writer, flush func() error) {
	if !IsTerminal(f) {
		return f, func() error { return nil }
	}
	w := escape.NewWriter(f)
	return w, w.Flush
}

// ReportResult says on standard error what a command's own output cannot.
func ReportResult(result outcome.Result) {
	if result.Warning != "" {
		Warn("warning: " + result.Warning)
	}
	switch result.Status {
	case outcome.StatusExited:
		if result.Wall != "" {
			Warn(result.Wall)
		}
	case outcome.StatusDetached:
		Warn(fault.Join("detached; it goes on running", "supervisor attach "+result.ID))
	case outcome.StatusDenied:
		if cause, remedy := fault.Split(result.Reason); remedy == "" && Chosen.Here {
			result.Reason = fault.Join(cause, "with --here, --preset NAME chooses the policy")
		} else if remedy == "" {
			result.Reason = fault.Join(cause, "see what is allowed with: supervisor policy show")
		}
		Warn("denied: " + result.Reason)
	case outcome.StatusDeclined:
		Warn("declined: " + result.Reason)
	default:
		Warn(result.Reason)
	}
}
