package core

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// A Checkpoint is a copy of a session's staged changes or scratch folder. It outlives
// the session. Its name finds it from that session, and its id from every session of
// the same agent, channel, sender and trust.
//
// The methods here work in the session of c, and never take its name for a stage's id.
// They record what they do, as asked for by by.
type Checkpoint = workspace.Checkpoint

// shelfFactor times limits.stage is what the checkpoints on one shelf may take.
const shelfFactor = 8

const maxCheckpointName = 100

var checkpointID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{24}$`) })

func (p *Pipeline) shelfOf(c who.Caller) workspace.Shelf {
	k := keyOf(c)
	k.Session = "checkpoints"
	return workspace.Shelf(filepath.Join(p.Config().StateDir, runner.CheckpointsFolder, k.folder()))
}

// Checkpoints lists those of all the caller's sessions with its agent, oldest first.
func (p *Pipeline) Checkpoints(ctx context.Context, c who.Caller) ([]Checkpoint, error) {
	list, err := runner.ListCheckpoints.Do(ctx, p.runner, p.shelfOf(c))
	return slices.DeleteFunc(list, func(found Checkpoint) bool { return !checkpointID().MatchString(found.ID) }), err
}

func (p *Pipeline) findCheckpoint(ctx context.Context, c who.Caller, name string) (Checkpoint, error) {
	list, err := p.Checkpoints(ctx, c)
	if err != nil {
		return Checkpoint{}, err
	}
	for _, id := range []string{workspace.CheckpointID(cmp.Or(c.Session, MainSession), name), name} {
		if i := slices.IndexFunc(list, func(found Checkpoint) bool { return found.ID == id }); i >= 0 {
			return list[i], nil
		}
	}
	return Checkpoint{}, fault.NotFound.Of(fault.Errorf("this session has no checkpoint %.100q", name).
		Hint("give a name from `supervisor workspace checkpoints`, or the id of another session's, which --all lists"))
}

// TakeCheckpoint waits briefly for a command that has the session's turn. Long-lived
// processes go on meanwhile, so their files are copied one after another.
func (p *Pipeline) TakeCheckpoint(ctx context.Context, c, by who.Caller, name string) (taken Checkpoint, err error) {
	if name == "" || len(name) > maxCheckpointName || escape.Line(name) != name {
		return taken, fault.Invalid.Of(fault.Errorf("%.40q cannot name a checkpoint", name).Hintf("use 1 to %d bytes of printable text", maxCheckpointName))
	}
	stage, agent, err := p.ownStage(ctx, c)
	if err != nil {
		return taken, err
	}
	wanted := Checkpoint{ID: workspace.CheckpointID(stage.Session, name), Name: name, Scratch: stage.Scratch()}
	err = p.useStage(ctx, &stage, ReadStage, func(s *Stage, _ who.Caller) (err error) {
		wanted.Live = s.live
		work := runner.CheckpointWork{Checkpoint: wanted, Stage: s.Stage, Mounted: s.mounted, Most: shelfFactor * int64(agent.Limits.Stage)}
		taken, err = p.changeCheckpoint(ctx, c, by, "checkpoint", "checkpointed", runner.TakeCheckpoint, work)
		return err
	})
	return taken, err
}

// RestoreCheckpoint replaces the session's changes with a checkpoint's, and ends its
// sandbox. It refuses while anything runs there.
func (p *Pipeline) RestoreCheckpoint(ctx context.Context, c, by who.Caller, name string) (Checkpoint, error) {
	return p.restoreInto(ctx, c, c, by, name, false)
}

// ForkCheckpoint starts another session, which must have no changes, from a checkpoint.
func (p *Pipeline) ForkCheckpoint(ctx context.Context, c, by who.Caller, name, session string) (Checkpoint, error) {
	if session == "" || session == cmp.Or(c.Session, MainSession) {
		return Checkpoint{}, fault.Invalid.Of(fault.New("a fork needs a session of its own").Hint("give it a new name"))
	}
	into := c
	into.Session = session
	return p.restoreInto(ctx, c, into, by, name, true)
}

func (p *Pipeline) restoreInto(ctx context.Context, c, into, by who.Caller, name string, fork bool) (Checkpoint, error) {
	stage, agent, err := p.ownStage(ctx, into)
	if err != nil {
		return Checkpoint{}, err
	}
	found, err := p.findCheckpoint(ctx, c, name)
	if err != nil {
		return found, err
	}
	verb, status := "restore", "restored"
	if stage.Workspace = workspace.Path(agent.Workspace); fork {
		verb, status = "fork", "forked"
	}
	return found, p.useStage(ctx, &stage, DropStage, func(s *Stage, _ who.Caller) error {
		_, err := p.changeCheckpoint(ctx, into, by, verb, status, runner.RestoreCheckpoint, runner.CheckpointWork{Checkpoint: found, Stage: s.Stage, Fresh: fork})
		return err
	})
}

// ForgetCheckpoint removes one.
func (p *Pipeline) ForgetCheckpoint(ctx context.Context, c, by who.Caller, name string) (Checkpoint, error) {
	found, err := p.findCheckpoint(ctx, c, name)
	if err == nil {
		_, err = p.changeCheckpoint(ctx, c, by, "forget", "forgotten", runner.ForgetCheckpoint, runner.CheckpointWork{Checkpoint: found})
	}
	return found, err
}

// changeCheckpoint records a change before it takes effect, and a failure afterwards.
func (p *Pipeline) changeCheckpoint(ctx context.Context, c, by who.Caller, verb, status string, change runner.CheckpointChange, work runner.CheckpointWork) (Checkpoint, error) {
	record := audit.Record{
		Event: audit.EventWorkspace, Command: escape.Shell([]string{"workspace", verb, work.Checkpoint.Name}), Status: status,
		Approver: by.From(), Detail: map[string]string{"checkpoint": work.Checkpoint.ID},
	}
	if work.Shelf = p.shelfOf(c); work.Stage.Dir != "" {
		record.Detail["stage"], record.Detail["workspace"] = work.Stage.ID(), string(work.Stage.Workspace)
	}
	done, err := change.DoAnnounced(ctx, p.runner, work, func(planned Checkpoint) error {
		if record.Reason = config.Size(planned.Size).String(); work.Checkpoint.Live {
			record.Reason += ", taken while processes ran"
		}
		return p.Record(c, record)
	})
	if err != nil {
		record.Status, record.Reason = "failed", err.Error()
		_ = p.Record(c, record) // the failure itself says more than one to record it would
	}
	return done, err
}

// ownStage returns the stage of the caller's session, which may not exist yet.
func (p *Pipeline) ownStage(ctx context.Context, c who.Caller) (stage runner.Stage, agent *config.Agent, err error) {
	if c, err = p.Normalize(c); err == nil {
		agent, err = p.Config().AgentOf(c)
	}
	if err != nil {
		return stage, nil, fault.Invalid.Of(err)
	}
	if !agent.Writable() {
		return stage, nil, fault.Conflict.Of(fault.Errorf("the agent %s has no staged workspace or scratch folder", c.Agent).
			Hint("set access = \"staged\" for it, or give --agent or --here"))
	}
	stage = p.stageOf(keyOf(c), agent)
	found, err := runner.FindStage.Do(ctx, p.runner, stage.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return stage, agent, nil
	}
	stage.Workspace, stage.Repository, stage.Interrupted = found.Workspace, found.Repository, found.Interrupted
	return stage, agent, err
}
