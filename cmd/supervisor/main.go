// Command supervisor checks a proposed command, asks a person when it must,
// runs it in a sandbox and keeps a record that can be verified.
package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway"
	"agent-supervisor/internal/monitor/privsep"
	_ "agent-supervisor/internal/threads" // before the runtime starts any
	"agent-supervisor/internal/worker"
)

// version is set by the build.
var version = "devel"

// verbs is filled by the file of each verb.
var verbs []func(*app) *cobra.Command

// passesExitCode annotates a verb that exits with a command's code, and so
// keeps 125 for all failures of its own.
const passesExitCode = "passes-exit-code"

// libcontainer moves a thread into each sandbox's mount namespace, and counts on Go
// to end it. Go never ends the main thread, which would keep that sandbox's mounts
// alive. So nothing else gets to run on it.
func init() { runtime.LockOSThread() }

func main() {
	core.Init()
	go func() {
		privsep.Main()
		worker.Main(egress.Role, gateway.Channels(), gateway.Model(), gateway.Console())
		os.Exit(run())
	}()
	select {}
}

func gatewayRoles() broker.Roles {
	return broker.Roles{Channels: gateway.Channels(), Model: gateway.Model(), Console: gateway.Console()}
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "supervisor",
		Short: "Check, approve, confine and record the commands that a model proposes",
		Example: `  supervisor ask "Show the free disk space"
  supervisor exec -c 'df -h'
  supervisor audit denials`,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&a.configFlag, "config", "", "the configuration `FILE` (or set SUPERVISOR_CONFIG)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print data as JSON, and lists as JSON Lines")
	root.SetFlagErrorFunc(usageError)
	for _, verb := range verbs {
		root.AddCommand(verb(a))
	}
	groupByJob(root)
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fault.Wrap(err).Hintf("see %s --help", cmd.CommandPath())
}

// group returns a verb that only holds others.
func group(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return usageError(cmd, fmt.Errorf("%s has no verb %q", cmd.Name(), args[0]))
		}
		return cmd.Help()
	}}
	cmd.AddCommand(children...)
	cmd.Example = firstExamples(children)
	return cmd
}

func run() int {
	ctx := cli.CatchSignals()
	if _, ok := cli.ParseExec(os.Args[1:]); ok {
		// It is run often, and need not wait for the other verbs' flags to be declared.
		verbs = []func(*app) *cobra.Command{newExecCommand}
	}
	a := &app{}
	cmd, err := newRootCommand(a).ExecuteContextC(ctx)
	if closeErr := a.close(); closeErr != nil {
		warn(closeErr.Error())
	}
	if code, ok := cli.QuietExit(ctx, err); ok {
		return code
	}
	warn(err.Error())
	if _, ok := cmd.Annotations[passesExitCode]; ok {
		return core.ExitFailure
	}
	return 1
}
