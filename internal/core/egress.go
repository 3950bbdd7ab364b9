package core

import (
	"context"
	"errors"
	"net/netip"
	"os"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
)

// Egress is the proxy through which sandboxes reach a network.
type Egress interface {
	// Prepare reads a configuration's keys, and changes nothing.
	Prepare(*config.Config) EgressRules
	// Serve takes over a sandbox's listening socket, and answers it. Once stop returns, nothing more is recorded.
	Serve(listener *os.File, inside EgressNetwork, agent string, behind func(Flow) (EgressCommand, bool)) (stop func(), err error)
	// EndSession ends what a person has opened for a session.
	EndSession(who.Caller)
	Close()
}

// An EgressNetwork is a sandbox's own.
type EgressNetwork interface {
	Listen(ctx context.Context, network string, address netip.AddrPort) (*os.File, error)
	Dial(ctx context.Context, port int) (*os.File, error)
}

// EgressRules is the rules and keys of one configuration.
type EgressRules interface {
	Inside(agent string, env map[string]string) (EgressInside, error)
	// Enforce puts them in force, and returns once what they do not admit has ended.
	Enforce()
}

// EgressInside is what a sandbox needs to use the proxy.
type EgressInside struct {
	Env   []string
	Files map[string][]byte
	Port  int
}

// noEgress stands in where a Pipeline was given no proxy.
type noEgress struct{}

var errNoEgress = errors.New("this process has no egress proxy")

func (noEgress) Prepare(*config.Config) EgressRules { return noEgress{} }
func (noEgress) Inside(string, map[string]string) (EgressInside, error) {
	return EgressInside{}, errNoEgress
}
func (noEgress) Enforce()              {}
func (noEgress) EndSession(who.Caller) {}
func (noEgress) Close()                {}
func (noEgress) Serve(listener *os.File, _ EgressNetwork, _ string, _ func(Flow) (EgressCommand, bool)) (func(), error) {
	return nil, errors.Join(errNoEgress, listener.Close())
}

// addEgress gives the sandbox of an agent that has a network its way to the proxy.
func (p *Pipeline) addEgress(spec *runner.Spec, gen *generation, agent *config.Agent) error {
	if !agent.HasNetwork() {
		return nil
	}
	base, _ := config.SplitAgent(agent.Name)
	inside, err := gen.egress.Inside(base, agent.Env)
	spec.Env = append(inside.Env, spec.Env...) // the agent's own come last, and win
	spec.Files, spec.ListenPort = inside.Files, inside.Port
	return err
}

// serveEgress starts the proxy for a session's new sandbox, if that has a listener.
func (p *Pipeline) serveEgress(s *session) error {
	if s.spec.ListenPort == 0 {
		return nil
	}
	listener, err := s.box.Listener()
	if err != nil {
		return err
	}
	agent, _ := config.SplitAgent(s.key.Agent)
	box := s.box
	s.stopProxy, err = p.options.Egress.Serve(listener, box, agent, func(flow Flow) (EgressCommand, bool) { return p.commandBehind(s, box, flow) })
	return err
}
