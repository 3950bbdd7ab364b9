package core

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// stagePatience is how long a workspace verb waits for a running command.
const stagePatience = 3 * time.Second

func (p *Pipeline) stagesDir() string { return filepath.Join(p.Config().StateDir, runner.StagesFolder) }

func (p *Pipeline) stageDir(k sessionKey, scratch bool) string {
	if scratch {
		return filepath.Join(p.stagesDir(), runner.ScratchPrefix+k.folder())
	}
	return filepath.Join(p.stagesDir(), k.folder())
}

func (p *Pipeline) stageOf(k sessionKey, agent *config.Agent) runner.Stage {
	return runner.Stage{Dir: p.stageDir(k, agent.Access == config.Scratch), Hidden: agent.Hidden(), Owner: workspace.Owner{
		Caller: who.Caller(k), Workspace: workspace.Path(agent.Workspace),
	}}
}

// openStage makes a session's stage ready for a sandbox, which then locks it.
func (p *Pipeline) openStage(ctx context.Context, s *session, agent *config.Agent, repository string) (*runner.Stage, error) {
	if s.key.Session == "" {
		return nil, fault.New("the agent became staged while the request waited").Hint("send it again")
	}
	stage := p.stageOf(s.key, agent)
	stage.Repository = workspace.Path(repository)
	err := p.settle(ctx, stage)
	if err == nil {
		_, err = runner.ClaimStage.Do(ctx, p.runner, stage)
	}
	return &stage, err
}

// settle deals with any apply or undo that was interrupted in a stage that no
// sandbox has.
func (p *Pipeline) settle(ctx context.Context, stage runner.Stage) error {
	// What is recovered must be recorded, so the answer is always awaited.
	recovery, err := runner.SettleStage.Do(context.WithoutCancel(ctx), p.runner, stage)
	if err != nil || recovery.Note == "" {
		return err
	}
	slog.Warn(recovery.Note, "workspace", recovery.Workspace)
	return p.Record(stage.Caller, audit.Record{
		Event: audit.EventWorkspace, Status: "recovered", Reason: recovery.Note, Detail: map[string]string{"stage": stage.ID()},
	})
}

// genuine reports whether a stage that the runner found lies where its owner's
// must. So the runner cannot put one session's changes in another's name.
func (p *Pipeline) genuine(stage runner.Stage) bool {
	key := keyOf(stage.Caller)
	return stage.Caller == who.Caller(key) && stage.Dir == p.stageDir(key, stage.Scratch())
}

// Stages returns the stage of every session that has one.
func (p *Pipeline) Stages() []runner.Stage {
	stages, _ := runner.ListStages.Do(context.Background(), p.runner, p.stagesDir()) // only a lost runner fails
	return slices.DeleteFunc(stages, func(stage runner.Stage) bool { return !p.genuine(stage) })
}

// RecoverStages completes or rolls back each apply or undo that a crash
// interrupted, and removes abandoned scratch folders.
func (p *Pipeline) RecoverStages() {
	p.ExpireScratch()
	for _, stage := range p.Stages() {
		if !stage.Interrupted {
			continue
		}
		if err := p.settle(context.Background(), stage); err != nil && !errors.Is(err, runner.ErrStageBusy) {
			slog.Warn("cannot recover a staged workspace", "error", err)
		}
	}
}

// shows reports whether the session's sandbox has a stage of the session's mounted.
func (s *session) shows(stage runner.Stage) bool {
	return s.box != nil && s.spec.Stage != "" && stage.Scratch() == (s.spec.Stage == perSession+config.Scratch)
}

// A Stage is a staged workspace that a workspace verb has to itself.
type Stage struct {
	runner.Stage
	runner  runner.Runner
	mounted bool
	live    bool // processes run in it
}

// Diff is workspace.Stage.Diff.
func (s *Stage) Diff(ctx context.Context, paths []workspace.Path) (workspace.Diff, error) {
	return s.diff(ctx, paths, false)
}

// Peek is workspace.Stage.Peek.
func (s *Stage) Peek(ctx context.Context, paths []workspace.Path) (workspace.Diff, error) {
	return s.diff(ctx, paths, true)
}

func (s *Stage) diff(ctx context.Context, paths []workspace.Path, peek bool) (workspace.Diff, error) {
	diff, err := runner.DiffStage.Do(ctx, s.runner, runner.StageWork{Stage: s.Stage, Options: workspace.Options{Paths: paths}, Mounted: s.mounted, Peek: peek})
	diff.ID, diff.Owner = s.ID(), s.Owner
	return diff, err
}

// Apply is workspace.Stage.Apply.
func (s *Stage) Apply(ctx context.Context, options workspace.Options, announce workspace.Announce) (workspace.Outcome, error) {
	return runner.ApplyStage.DoAnnounced(ctx, s.runner, runner.StageWork{Stage: s.Stage, Options: options}, announce)
}

// Undo is workspace.Stage.Undo.
func (s *Stage) Undo(ctx context.Context, options workspace.Options, announce workspace.Announce) (workspace.Outcome, error) {
	return runner.UndoStage.DoAnnounced(ctx, s.runner, runner.StageWork{Stage: s.Stage, Options: options}, announce)
}

// Discard is workspace.Stage.Discard.
func (s *Stage) Discard(ctx context.Context, options workspace.Options, announce workspace.Announce) (workspace.Outcome, error) {
	outcome, err := runner.DiscardStage.DoAnnounced(ctx, s.runner, runner.StageWork{Stage: s.Stage, Options: options}, announce)
	if err == nil && s.Scratch() && len(options.Paths) == 0 {
		_, err = runner.RemoveStage.Do(ctx, s.runner, s.Dir)
	}
	return outcome, err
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
func (p *Pipeline) WithStage(ctx context.Context, c who.Caller, use StageUse, f func(*Stage, who.Caller) error) error {
	stage, err := p.findStage(ctx, c, use)
	if err != nil {
		return err
	}
	return p.useStage(ctx, stage, use, f)
}

func (p *Pipeline) useStage(ctx context.Context, stage *runner.Stage, use StageUse, f func(*Stage, who.Caller) error) error {
	owner := stage.Caller
	unmounted := func() error {
		if err := p.settle(ctx, *stage); err != nil {
			return err
		}
		return f(&Stage{*stage, p.runner, false, false}, owner)
	}
	if _, err := p.Config().AgentOf(owner); err != nil {
		return unmounted()
	}
	waiting, cancel := context.WithTimeout(ctx, stagePatience)
	defer cancel()
	failure := errBusy("its changes cannot be settled")
	err := p.withSession(waiting, owner, func(s *session) error {
		if use == ReadStage && s.shows(*stage) && !stage.Interrupted {
			failure = f(&Stage{*stage, p.runner, true, s.busy()}, owner)
		} else if !s.busy() {
			s.closeBox()
			failure = unmounted()
		}
		return nil
	})
	if err != nil && waiting.Err() == nil {
		return err
	}
	return failure
}

var stageID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(` + runner.ScratchPrefix + `)?[0-9a-f]{24}$`) })

// StageNamed returns the stage that has an id, whoever owns it.
func (p *Pipeline) StageNamed(id string) (runner.Stage, bool) {
	if stageID().MatchString(id) {
		stages := p.Stages()
		if i := slices.IndexFunc(stages, func(s runner.Stage) bool { return s.ID() == id }); i >= 0 {
			return stages[i], true
		}
	}
	return runner.Stage{}, false
}

func (p *Pipeline) findStage(ctx context.Context, c who.Caller, use StageUse) (*runner.Stage, error) {
	c.Session = cmp.Or(c.Session, MainSession)
	cfg := p.Config()
	named, _ := cfg.AgentOf(c) // a stage can outlive its agent
	dir := p.stageDir(keyOf(c), named != nil && named.Access == config.Scratch)
	if stage, ok := p.StageNamed(c.Session); ok {
		dir = stage.Dir
	}
	stage, err := runner.FindStage.Do(ctx, p.runner, dir)
	if stage.Dir = dir; err == nil && !p.genuine(stage) {
		return nil, fault.Errorf("the stage in %s names another session as its owner", dir).Hint("restore it from a backup, or move that folder away")
	} else if err == nil {
		c = stage.Caller
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	agent, unknown := cfg.AgentOf(c)
	if unknown != nil {
		agent = nil
	}
	staged := agent != nil && agent.Writable()
	switch {
	case use == WriteStage && stage.Scratch():
		return nil, fault.Conflict.Of(fault.New("a scratch folder is never applied").
			Hint("take files out with supervisor cp, or use an agent with access = \"staged\""))
	case err != nil && staged && (c.Session == MainSession || use == ReadStage):
		return new(p.stageOf(keyOf(c), agent)), nil // an empty one
	case err != nil && staged:
		return nil, fault.Conflict.Of(fault.Errorf("you have no session %q with staged changes", c.Session).
			Hint("supervisor status lists them all"))
	case err != nil:
		return nil, fault.Conflict.Of(fault.Errorf("the agent %s has no staged workspace", c.Agent).
			Hint("set access = \"staged\" for it, or give --agent or --here"))
	case use == WriteStage && (!staged || agent.Access != config.Staged || agent.Workspace != string(stage.Workspace)):
		return nil, fault.Conflict.Of(fault.Errorf("%v is no longer staged for the agent %s", stage.Workspace, c.Agent).
			Hint("set its workspace and access back, or discard the changes"))
	}
	stage.Hidden = cmp.Or(agent, &config.Agent{}).Hidden()
	return &stage, nil
}
