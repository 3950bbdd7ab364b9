package core

import (
	"context"
	"path"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
)

// A Flow is a connection from a sandbox to its proxy. The zero value is none.
type Flow = runner.Flow

// An EgressCommand is one that may have made a connection.
type EgressCommand struct {
	ID string
	// Command is the start of its words, with no secret in it.
	Command string
	Caller  who.Caller
	// Lasting says that it has no timeout of the agent's.
	Lasting bool
	// Ended is closed once it has.
	Ended <-chan struct{}
	// Approver settles its connections, while its timeout stands still.
	Approver approval.Approver
	// Counts reports whether an approver's earlier yes holds on the command's route.
	Counts func(approver string) bool
	// Record stamps a record with the command and its caller, and writes it.
	Record func(audit.Record) error
	// Programs returns the files of the programs that hold a connection, and those
	// names in the programs of its agent's rules that stand for all of them.
	Programs func(Flow) (files, names []string)
}

// maxEgressCommand keeps a long command from being repeated in full with each
// of its requests. Its own record, which has the same id, holds all of it.
const maxEgressCommand = 512

// commandBehind returns the command that made a connection or, if the kernel no
// longer knows, the session's newest.
func (p *Pipeline) commandBehind(s *session, box *liveBox, flow Flow) (EgressCommand, bool) {
	process := box.processBehind(flow)
	a, ended := s.running.Load(), make(chan struct{})
	if close(ended); process != nil {
		a, ended = process.attempt, process.done
	} else if a == nil {
		return EgressCommand{}, false
	}
	id, caller, command := a.record.ID, a.caller, p.options.Redact(a.record.Command)
	if len(command) > maxEgressCommand {
		command = strings.ToValidUTF8(command[:maxEgressCommand], "") + "…"
	}
	return EgressCommand{
		ID: id, Command: command, Caller: caller, Lasting: process != nil && process.lasts(), Ended: ended,
		Approver: box.withClockStopped(id, approval.ForConnections(a.approver)),
		Counts: func(approver string) bool {
			return !caller.Other || !p.Config().SamePerson(who.ParseFrom(approver), caller)
		},
		Record: func(r audit.Record) error {
			// A reload's new key is in the proxy before the commands that it revokes have died.
			if err := p.Config().PermitHere(caller); err != nil && r.Event == audit.EventEgress && r.Decision == "allow" {
				return err
			}
			r.ID, r.Command, r.Policy = id, command, p.rulesOf(p.current.Load(), caller)
			return p.options.Log.AppendUnsynced(caller.Stamp(r))
		},
		Programs: func(flow Flow) (files, names []string) {
			owner, _ := box.Owner(flow) // no file is no name
			if agent, err := p.Config().AgentOf(caller); err == nil {
				names = namesOf(agent, owner.Programs)
			}
			return owner.Programs, names
		},
	}, true
}

// processBehind asks the kernel only where there is a choice.
func (b *liveBox) processBehind(flow Flow) *Process {
	// In this order, since one is listed before it stops being the one that starts.
	starting, running := b.starting.Load(), b.running()
	if starting != nil && !slices.Contains(running, starting) {
		running = append(running, starting)
	}
	if len(running) > 1 && flow.From.IsValid() {
		owner, _ := b.Owner(flow)
		if at := slices.IndexFunc(running, func(p *Process) bool { return p.attempt.record.ID == owner.Command }); at >= 0 {
			return running[at]
		}
	}
	if len(running) == 0 {
		return nil
	}
	return running[len(running)-1]
}

func (b *liveBox) withClockStopped(command string, approver approval.Approver) approval.Approver {
	if !approval.Waits(approver) {
		return approver
	}
	return approval.Func(func(ctx context.Context, request approval.Request) approval.Answer {
		ctx, answered := context.WithCancel(ctx)
		defer answered()
		go b.StopClock(ctx, command)
		return approver.Approve(ctx, request)
	})
}

// namesOf returns the names in an agent's rules that stand for every one of files.
func namesOf(agent *config.Agent, files []string) (names []string) {
	for _, rule := range agent.Egress {
		names = append(names, rule.Programs...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return len(files) == 0 || slices.ContainsFunc(files, func(file string) bool { return !standsFor(agent, name, file) })
	})
}

// standsFor reports whether a rule's program is a file that runs. That must lie
// where no command can write, so its own name counts: the psql in Debian's PATH
// is a script that starts another.
func standsFor(agent *config.Agent, program, file string) bool {
	if hostPath(agent, "", file) == "" || config.Inside(file, agent.Workdir()) {
		return false
	}
	if !path.IsAbs(program) {
		// Git leaves the network to its helpers.
		if name := path.Base(file); name == program || program == "git" && path.Base(path.Dir(file)) == "git-core" {
			return true
		}
		program = installedPath(agent, program)
	}
	if hostPath(agent, "", program) == "" || config.Inside(program, agent.Workdir()) {
		return false
	}
	target, found := follow(agent, program)
	return found && target == file
}

// installedPath returns where a name is found outside the workspace, or "".
func installedPath(agent *config.Agent, name string) string {
	for folder := range strings.SplitSeq(agent.Env["PATH"]+":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", ":") {
		if inside := path.Join(folder, name); isProgram(hostPath(agent, "", inside)) {
			return inside
		}
	}
	return ""
}
