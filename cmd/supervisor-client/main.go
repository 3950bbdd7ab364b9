// Command supervisor-client stands in for supervisor, and starts several times
// as fast. It serves exec when a service answers, and becomes the full binary for
// everything else.
//
//go:debug updatemaxprocs=0
package main

import (
	"context"
	"net"
	"os"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/locate"
	"agent-supervisor/internal/outcome"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

var served job

// Initialisers run on the first thread. Only that one has all that the full binary
// must inherit, such as the signal that the parent's death sends.
func init() {
	var ok bool
	if served, ok = prepare(os.Args[1:]); !ok {
		cli.Warn(handOver().Error())
		os.Exit(outcome.ExitFailure)
	}
}

// Nothing is handed over from here on, so no command can run twice.
func main() { os.Exit(served.run()) }

// A job is a use of exec that a service is there to answer.
type job struct {
	args cli.ExecArgs
	here *who.Here
	conn net.Conn
}

// prepare prints, reads and sends nothing. It leaves every error to the full
// binary, which meets it too and words it.
func prepare(args []string) (j job, ok bool) {
	if j.args, ok = cli.ParseExec(args); !ok {
		return j, false
	}
	if j.args.Here {
		folder, err := cli.RealFolder(".")
		if err != nil {
			return j, false
		}
		j.here = &who.Here{Folder: folder, Preset: j.args.Preset}
	}
	config, err := locate.Config(j.args.Config)
	if err != nil {
		return j, false
	}
	socket, sure := locate.Socket(config)
	if !sure {
		return j, false
	}
	j.conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	return j, err == nil
}

type request struct {
	wire.Target
	wire.Command
	Stdin bool `json:"stdin,omitempty"`
}

func (j job) run() int {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a := j.args
	cli.Chosen = cli.Session{Config: a.Config, Here: a.Here, Agent: a.Agent, Name: a.Session}
	if j.here != nil {
		if found := cli.FindToolchains(j.here); found != "" {
			cli.Warn(found)
		}
	}
	dial := func() (net.Conn, error) { return j.conn, nil }
	// Catching signals takes three threads, which start while the service works. Until
	// then a signal ends this process, and with its connection the command.
	options := cli.Options{Stdin: a.Stdin, JSON: a.JSON, Sent: func() { context.AfterFunc(cli.CatchSignals(), cancel) }}
	err := cli.Execute(ctx, dial, options, func(prompt bool) request {
		target := wire.Target{Agent: a.Agent, Session: a.Session, Here: j.here, Approve: a.Yes, Prompt: prompt}
		return request{target, wire.NewCommand(a.Line, a.Argv), a.Stdin}
	})
	if code, ok := cli.QuietExit(ctx, err); ok {
		return code
	}
	cli.Warn(err.Error())
	return outcome.ExitFailure
}
