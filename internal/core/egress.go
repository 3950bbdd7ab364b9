package core

import (
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/egress"
	"agent-supervisor/sandbox"
)

// maxEgressCommand keeps a long command from being repeated in full with each
// of its requests. Its own record, which has the same id, holds all of it.
const maxEgressCommand = 512

// addEgress gives the sandbox of an agent that has rules its way to the proxy.
func (p *Pipeline) addEgress(spec *sandbox.Spec, gen *generation, agent *config.Agent) error {
	if len(agent.Egress) == 0 {
		return nil
	}
	base, _ := config.SplitAgent(agent.Name)
	inside, err := gen.egress[base].Inside(p.authority)
	spec.Env = append(inside.Env, spec.Env...) // the agent's own come last, and win
	spec.Files, spec.ListenPort = inside.Files, egress.Port
	return err
}

// serveEgress starts the proxy for a session's new sandbox, if that has a listener.
func (p *Pipeline) serveEgress(s *session) {
	listener := s.box.Listener()
	if listener == nil {
		return
	}
	agent, _ := config.SplitAgent(s.key.Agent)
	s.proxy = egress.Serve(listener, egress.Options{
		Authority: p.authority,
		Policy: func() *egress.Policy {
			gen := p.current.Load()
			if rules := gen.egress[agent]; rules != nil {
				return rules
			}
			return egress.NewPolicy(gen.config, agent) // the agent is gone, and its rules with it
		},
		Recorder: func() egress.Recorder {
			a := s.running.Load() // only a command can have connected
			command := p.options.Redact(a.record.Command)
			if len(command) > maxEgressCommand {
				command = strings.ToValidUTF8(command[:maxEgressCommand], "") + "…"
			}
			return func(r audit.Record) error {
				r.ID, r.Command = a.record.ID, command
				return p.options.Log.AppendUnsynced(a.caller.Stamp(r))
			}
		},
	})
}
