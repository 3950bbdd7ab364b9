package core

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// stagePatience is how long a workspace verb waits for a running command.
const stagePatience = 3 * time.Second

func (p *Pipeline) stagesDir() string { return filepath.Join(p.Config().StateDir, "stages") }

func (p *Pipeline) stageOf(k sessionKey, agent *config.Agent) *workspace.Stage {
	return &workspace.Stage{Dir: filepath.Join(p.stagesDir(), k.folder()), Hidden: agent.Hidden(), Owner: workspace.Owner{
		Caller: who.Caller(k), Workspace: workspace.Path(agent.Workspace),
	}}
}

// openStage makes a session's stage ready for a sandbox, which then locks it.
func (p *Pipeline) openStage(s *session, agent *config.Agent, repository string) (*workspace.Stage, error) {
	if s.key.Session == "" {
		return nil, fault.New("the agent became staged while the request waited").Hint("send it again")
	}
	stage := p.stageOf(s.key, agent)
	stage.Repository = workspace.Path(repository)
	return stage, p.whileLocked(stage, stage.Claim)
}

// whileLocked runs f on a stage that no sandbox has, once any apply or undo that
// was interrupted is settled.
func (p *Pipeline) whileLocked(stage *workspace.Stage, f func() error) error {
	release, err := stage.Lock()
	if err != nil {
		return err
	}
	defer release()
	if stage.Interrupted() {
		stored, err := workspace.Find(stage.Dir) // the agent may have another folder by now
		if err != nil {
			return err
		}
		note, err := stored.Recover()
		if err != nil {
			return err
		}
		slog.Warn(note, "workspace", stored.Workspace)
		record := audit.Record{Event: audit.EventWorkspace, Status: "recovered", Reason: note, Detail: map[string]string{"stage": stored.ID()}}
		if err := p.Record(stored.Caller, record); err != nil {
			return err
		}
	}
	return f()
}

// beginChanges and endChanges go around all that a sandbox does, so that the
// stage learns which versions of the host's files the session started from.
func (s *session) beginChanges() error {
	if s.stage == nil {
		return nil
	}
	err := s.stage.Begin()
	if err != nil {
		s.closeBox()
	}
	return err
}

func (s *session) endChanges() {
	if s.stage != nil {
		_ = s.stage.End() // a diff does this again, and reports the failure
	}
}

// Stages returns the stage of every session that has one.
func (p *Pipeline) Stages() []*workspace.Stage {
	entries, _ := os.ReadDir(p.stagesDir()) // there are none before the first
	var stages []*workspace.Stage
	for _, entry := range entries {
		// A damaged one is reported to whoever uses its session.
		if stage, err := workspace.Find(filepath.Join(p.stagesDir(), entry.Name())); err == nil {
			stages = append(stages, stage)
		}
	}
	return stages
}

// RecoverStages completes or rolls back each apply or undo that a crash
// interrupted.
func (p *Pipeline) RecoverStages() {
	for _, stage := range p.Stages() {
		if !stage.Interrupted() {
			continue
		}
		if err := p.whileLocked(stage, func() error { return nil }); err != nil && !errors.Is(err, workspace.ErrBusy) {
			slog.Warn("cannot recover a staged workspace", "error", err)
		}
	}
}

// StageUse says what a workspace verb does to a stage.
type StageUse int

// The uses. All but reading end the session's sandbox, since overlayfs does not
// allow its layers to be changed beneath it.
const (
	ReadStage  StageUse = iota // diff
	DropStage                  // discard
	WriteStage                 // apply and undo, which write the real folder
)

// WithStage runs f on the stage of the caller's session, or the one whose id the
// caller gives as its session, while no command runs there. f is told its owner.
func (p *Pipeline) WithStage(ctx context.Context, c who.Caller, use StageUse, f func(*workspace.Stage, who.Caller) error) error {
	stage, err := p.findStage(c, use)
	if err != nil {
		return err
	}
	owner := stage.Caller
	locked := func() error { return p.whileLocked(stage, func() error { return f(stage, owner) }) }
	if _, err := p.Config().AgentOf(owner); err != nil {
		return locked()
	}
	waiting, cancel := context.WithTimeout(ctx, stagePatience)
	defer cancel()
	failure := fault.Conflict.Of(fault.New("a command is running in this session").Hint("wait for it to end"))
	err = p.withSession(waiting, owner, func(s *session) error {
		if use == ReadStage && s.stage != nil && s.box != nil && !stage.Interrupted() {
			failure = f(stage, owner) // the sandbox holds the lock
		} else {
			s.closeBox()
			failure = locked()
		}
		return nil
	})
	if err != nil && waiting.Err() == nil {
		return err
	}
	return failure
}

func (p *Pipeline) findStage(c who.Caller, use StageUse) (*workspace.Stage, error) {
	c.Session = cmp.Or(c.Session, MainSession)
	cfg, dir, stages := p.Config(), filepath.Join(p.stagesDir(), keyOf(c).folder()), p.Stages()
	if i := slices.IndexFunc(stages, func(s *workspace.Stage) bool { return s.ID() == c.Session }); i >= 0 {
		dir = stages[i].Dir
	}
	stage, err := workspace.Find(dir)
	if err == nil {
		c = stage.Caller
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	agent, unknown := cfg.AgentOf(c)
	if unknown != nil {
		agent = nil
	}
	staged := agent != nil && agent.Access == config.Staged
	switch {
	case err != nil && staged && (c.Session == MainSession || use == ReadStage):
		return p.stageOf(keyOf(c), agent), nil // an empty one
	case err != nil && staged:
		return nil, fault.Conflict.Of(fault.Errorf("you have no session %q with staged changes", c.Session).
			Hint("supervisor status lists them all"))
	case err != nil:
		return nil, fault.Conflict.Of(fault.Errorf("the agent %s has no staged workspace", c.Agent).
			Hint("set access = \"staged\" for it, or give --agent or --here"))
	case use == WriteStage && (!staged || agent.Workspace != string(stage.Workspace)):
		return nil, fault.Conflict.Of(fault.Errorf("%v is no longer staged for the agent %s", stage.Workspace, c.Agent).
			Hint("set its workspace and access back, or discard the changes"))
	}
	stage.Hidden = cmp.Or(agent, &config.Agent{}).Hidden()
	return stage, nil
}
