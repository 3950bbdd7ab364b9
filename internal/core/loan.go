package core

import (
	"context"
	"slices"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/reach"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// With --here a client names paths on the host, which the service opens as its own user.
// So a guest, who is a person with another uid, gets only what that uid could get alone.

const maxToolchains = 256

func isGuest(cfg *config.Config, c who.Caller) bool {
	return !config.IsServiceUser(c.Sender) && cfg.PersonOf(c).Name != ""
}

// guestOf returns the ids of a caller who is a guest, or nil.
func (p *Pipeline) guestOf(c who.Caller) *who.Peer {
	if !isGuest(p.Config(), c) {
		return nil
	}
	return c.Peer
}

// lend checks the folder of a guest's request, and returns its Here without the
// toolchains that the service does not see.
func (p *Pipeline) lend(ctx context.Context, c who.Caller) (*who.Here, error) {
	_, folder := config.SplitAgent(c.Agent)
	here := who.Here{Folder: folder}
	if c.Here != nil {
		here = *c.Here
	}
	if len(here.Toolchains) > maxToolchains {
		return nil, fault.Errorf("there are %d toolchains", len(here.Toolchains)).Hintf("ask for at most %d", maxToolchains)
	}
	loan := runner.Loan{Peer: *c.Peer}
	for _, dir := range here.Toolchains {
		loan.Paths = append(loan.Paths, workspace.Path(dir))
	}
	found, err := runner.FindLoan.Do(ctx, p.runner, loan)
	if err != nil {
		return nil, err
	}
	asked := here.Toolchains
	here.Toolchains, loan.Paths = nil, []workspace.Path{workspace.Path(folder)}
	for i, dir := range asked {
		if i < len(found) && found[i] {
			here.Toolchains, loan.Paths = append(here.Toolchains, dir), append(loan.Paths, workspace.Path(dir))
		}
	}
	if _, err := runner.CheckReading.Do(ctx, p.runner, loan); err != nil {
		return nil, err
	}
	repository, err := runner.FindRepository.Do(ctx, p.runner, workspace.Path(folder))
	if err == nil && repository.Dir != "" {
		loan.Paths = []workspace.Path{repository.Dir}
		_, err = runner.CheckReading.Do(ctx, p.runner, loan)
	}
	return &here, err
}

// A Loan is folders that a guest was found able to read. The zero value, which is for
// everybody else, checks nothing.
type Loan struct {
	runner runner.Runner
	terms  runner.Loan
	seal   string
}

func (p *Pipeline) loan(ctx context.Context, guest *who.Peer, agent string, paths ...workspace.Path) (Loan, error) {
	if _, folder := config.SplitAgent(agent); guest == nil || folder == "" {
		return Loan{}, nil
	}
	l := Loan{runner: p.runner, terms: runner.Loan{Peer: *guest, Paths: slices.DeleteFunc(paths, func(path workspace.Path) bool { return path == "" })}}
	var err error
	if l.seal, err = runner.SealLoan.Do(ctx, p.runner, l.terms); err == nil {
		_, err = runner.CheckReading.Do(ctx, p.runner, l.terms)
	}
	return l, err
}

// LoanOf checks that whoever asks can read the real folders of a stage.
func (p *Pipeline) LoanOf(ctx context.Context, by who.Caller, stage *Stage) (Loan, error) {
	return p.loan(ctx, p.guestOf(by), stage.Agent, stage.Workspace, stage.Repository)
}

// Confirm is for once the folders are open. It checks that they are those that were
// lent, and that the guest could make the changes that are given.
func (l Loan) Confirm(ctx context.Context, changes ...workspace.Path) error {
	if l.runner == nil {
		return nil
	}
	l.terms.Changes = changes
	if _, err := runner.CheckWriting.Do(ctx, l.runner, l.terms); err != nil {
		return err
	}
	l.terms.Changes = nil
	seal, err := runner.SealLoan.Do(ctx, l.runner, l.terms)
	if err == nil && seal != l.seal {
		return reach.ErrMoved
	}
	return err
}

// buildFor is build, within the caller's quota and what they can read.
func (p *Pipeline) buildFor(ctx context.Context, s *session, c who.Caller, gen *generation, agent *config.Agent, spec runner.Spec) (box runner.Box, err error) {
	if err := p.reserve(s, gen.config, agent); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.reserved.Store(0)
		}
	}()
	paths := []workspace.Path{workspace.Path(agent.Workspace), workspace.Path(spec.Repository)}
	for _, mount := range agent.Mounts {
		paths = append(paths, workspace.Path(mount.Source))
	}
	loan, err := p.loan(ctx, c.Peer, agent.Name, paths...)
	if err != nil {
		return nil, err
	}
	if box, err = p.build(ctx, s, gen, agent, spec); err != nil {
		return nil, err
	}
	if err := loan.Confirm(ctx); err != nil {
		_ = box.Close() // nothing has run in it
		return nil, err
	}
	return box, nil
}
