// Package doctor checks that this process, on this machine, can serve a
// configuration, and gives the fix for whatever is wrong.
package doctor

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"strconv"
	"strings"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

// Status is how a check came out.
type Status string

// Fail means that something configured does not work or is unsafe. Warn means
// that it works, with a weakness that its operator should know.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Check is one finding. Fix is set unless Status is OK.
type Check struct {
	ID      string `json:"id"`
	Status  Status `json:"status"`
	Summary string `json:"summary"`
	Fix     string `json:"fix,omitempty"`
}

func passed(id, summary string) Check { return Check{ID: id, Status: OK, Summary: summary} }

// Failed reports an error. Its fix is the error's own hint, or else the one given.
func Failed(id string, err error, fix string) Check {
	cause, hint := fault.Split(err.Error())
	return Check{id, Fail, cause, cmp.Or(hint, fix)}
}

// Subject is the supervisor to examine.
type Subject struct {
	Config *config.Config
	// Pipeline lends its log and its runner to the probes, whose sender is Sender.
	Pipeline *core.Pipeline
	Sender   string
	// Service is whether this process is the running service.
	Service bool
	// ListModels asks a model's server, from the process that may.
	ListModels func(context.Context, config.Model) (calls.Models, error)
	CheckProxy func(context.Context, calls.ProxyCheck) error
	// DescribeBot asks Telegram in the same way.
	DescribeBot func(context.Context, config.Telegram) (calls.Bot, error)
}

// Examine runs every check.
func Examine(ctx context.Context, s Subject) []Check {
	checks := []Check{checkService(s), checkConfiguration(s.Config)}
	checks = append(checks, checkSandboxes(ctx, s)...)
	checks = append(checks, checkState(s.Config))
	checks = append(checks, checkRoom(s.Config)...)
	checks = append(checks, checkUsers(ctx, s)...)
	for _, file := range s.Config.SecretFiles() {
		checks = append(checks, checkSecret(file, s.Config.Generates(file)))
		if why := s.Config.WeakToken(file); why != "" {
			checks = append(checks, Check{"token/" + file, Warn, why, config.WeakTokenRemedy})
		}
	}
	for _, name := range s.Config.AgentNames() {
		agent := s.Config.Agents[name]
		if agent.Workspace != "" {
			checks = append(checks, checkWorkspace(ctx, s, agent))
		}
		if len(agent.GPUs) > 0 {
			checks = append(checks, Check{
				"gpus/" + name, Warn,
				"GPU memory is outside the memory limit of " + agent.Limits.Memory.String() + "; on unified memory a command can use up the machine's",
				"give gpus only to agents whose commands you approve one by one",
			})
		}
	}
	checks = append(checks, checkProxy(ctx, s)...)
	if table := s.Config.Channels.Telegram; table != nil {
		checks = append(checks, checkBot(ctx, s, *table))
	}
	return append(checks, checkModels(ctx, s)...)
}

func checkService(s Subject) Check {
	self := userName(os.Getuid())
	if !s.Service {
		return passed("service", "not running; the checks run in this process, as "+self)
	}
	// Only a unit of a person's own systemd ends with their last login.
	cgroup, _ := os.ReadFile("/proc/self/cgroup")
	if strings.Contains(string(cgroup), "/user@") && os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) {
		if _, err := os.Stat("/var/lib/systemd/linger/" + self); err != nil {
			return Check{"service", Warn, "running, but it stops when " + self + " logs out", "sudo loginctl enable-linger " + self}
		}
	}
	return passed("service", "running; the checks run in it, as "+self)
}

// userName returns an account's name, or its number if it has none.
func userName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return strconv.Itoa(uid)
}
