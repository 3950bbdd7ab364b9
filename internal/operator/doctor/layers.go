package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
)

// A layer is one of the sandbox's protections, with a way to see it hold.
type layer struct {
	id, holds string
	try       func(*prober, context.Context) error
	// fix is set for the layers that a machine may lack.
	fix string
}

func layers() []layer {
	return []layer{
		{"namespaces", "a command has its own users, mounts, processes, network, IPC, host name and cgroup", (*prober).tryNamespaces, ""},
		{"privileges", "a command is uid 1000, has no capabilities and can gain none", (*prober).tryPrivileges, ""},
		{"files", "a command sees no state, and writes to /tmp but not to /workspace or /usr", (*prober).tryFiles, ""},
		{"seccomp", "a command cannot make a namespace", (*prober).trySeccomp, ""},
		{
			"seccomp-listener", "init hears of refused calls, and of renames", (*prober).tryListener,
			"a process can have one listener: run the supervisor outside the container, or turn off its manager's interception of system calls",
		},
		{
			"landlock", "a command cannot start a program that its policy does not list", (*prober).tryLandlock,
			"use Linux 5.13 or later, with landlock in /sys/kernel/security/lsm (the lsm= boot option sets that list)",
		},
		{
			"cgroup", "a command is killed at its memory limit", (*prober).tryCgroup,
			"run the supervisor from a login session with a systemd user manager (the package dbus-user-session), " +
				"or as the shipped system or user unit; a unit of your own needs Delegate=yes and DelegateSubgroup=supervisor",
		},
	}
}

func (p *prober) checkLayers(ctx context.Context, cfg *config.Config) []Check {
	var checks []Check
	for _, l := range layers() {
		check := passed(l.id, l.holds)
		if err := l.try(p, ctx); err != nil {
			check = Failed(l.id, err, cmp.Or(l.fix, "run no agent on this machine, and report this with the output of uname -a"))
			switch {
			case cfg.Requires(l.id):
				check.Summary += "; the configuration requires " + l.id + ", so no command runs"
			case l.fix != "":
				check.Status = Warn
			}
		}
		checks = append(checks, check)
	}
	return checks
}

func (p *prober) tryNamespaces(ctx context.Context) error {
	var links []string
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		links = append(links, "/proc/self/ns/"+kind)
	}
	inside, err := p.output(ctx, bareAgent, append([]string{"readlink"}, links...)...)
	if err != nil {
		return err
	}
	for _, link := range links {
		own, err := os.Readlink(link)
		if err != nil {
			return err
		}
		if strings.Contains(inside, own) {
			return fmt.Errorf("a command shares the supervisor's namespace %s", own)
		}
	}
	return nil
}

// statusField returns the first word of a field of /proc/PID/status.
func statusField(status, name string) string {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	return append(strings.Fields(rest), "")[0]
}

func (p *prober) tryPrivileges(ctx context.Context) error {
	status, err := p.output(ctx, bareAgent, "cat", "/proc/self/status")
	if err != nil {
		return err
	}
	for _, want := range [][2]string{{"Uid", "1000"}, {"CapPrm", "0000000000000000"}, {"NoNewPrivs", "1"}} {
		if got := statusField(status, want[0]); got != want[1] {
			return fmt.Errorf("a command has %s %q, and not %s", want[0], got, want[1])
		}
	}
	return nil
}

func (p *prober) tryFiles(ctx context.Context) error {
	_, err := p.output(ctx, bareAgent, "sh", "-c", "echo >/tmp/probe")
	return cmp.Or(err,
		p.refuses(ctx, "see the state folder", `ls -d "$1"`, p.dir),
		p.refuses(ctx, "write to a read-only workspace", "echo >/workspace/probe"),
		p.refuses(ctx, "write to /usr", "test -w /usr"))
}

func (p *prober) trySeccomp(ctx context.Context) error {
	inside, err := p.output(ctx, bareAgent, "cat", "/proc/self/status")
	own, ownErr := os.ReadFile("/proc/self/status")
	if err := cmp.Or(err, ownErr); err != nil {
		return err
	}
	// A filter inherited from systemd or a container is not the sandbox's.
	// Kernels before 5.9 give no count.
	count := statusField(inside, "Seccomp_filters")
	if statusField(inside, "Seccomp") != "2" || count != "" && count == statusField(string(own), "Seccomp_filters") {
		return errors.New("a command runs without the sandbox's seccomp filter")
	}
	return p.refuses(ctx, "make a namespace", "unshare --user true")
}

func (p *prober) tryListener(ctx context.Context) error {
	if result, _ := p.exec(ctx, bareAgent, "true"); slices.Contains(result.Missing, "seccomp-listener") {
		return errors.New("another process holds the listener, so refused calls are not recorded and folders of a staged workspace cannot be renamed")
	}
	return nil
}

func (p *prober) tryLandlock(ctx context.Context) error {
	_, err := p.output(ctx, bareAgent, "sh", "-c", "ls / && test -x /usr/bin/id")
	return cmp.Or(err, p.refuses(ctx, "start a program that its policy does not list, so Landlock is not in force", "/usr/bin/id"))
}

func (p *prober) tryCgroup(ctx context.Context) error {
	// dd fills one buffer of that size, which is all that it takes with no limit.
	result, output := p.exec(ctx, bareAgent, "dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs="+strconv.Itoa(2*probeMemory))
	switch {
	case result.Status == core.StatusKilled:
		return nil
	case result.Status == core.StatusExited && result.ExitCode == 0:
		return errors.New("a command used twice its memory limit, so no cgroup limits it")
	}
	return fmt.Errorf("the memory probe ended with code %d: %s", result.ExitCode, cmp.Or(result.Reason, output))
}

// noSandbox reports that nothing can run. The error has the remedy for the
// causes that the sandbox knows.
func noSandbox(err error) Check {
	return Failed("sandbox", err, "the kernel must allow user namespaces and seccomp; a container usually does not")
}
