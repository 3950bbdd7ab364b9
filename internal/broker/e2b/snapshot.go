package e2b

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// A snapshot is a checkpoint, which only the same client can find. A fork is made
// through one that is removed at once, whose name has this prefix.
const forFork = "for the fork "

// findSnapshot takes an id, or a name for the newest that has it.
func (t *Table) findSnapshot(ctx context.Context, c who.Caller, name string) (core.Checkpoint, error) {
	list, err := t.pipeline.Checkpoints(ctx, c)
	for _, found := range slices.Backward(list) {
		if found.ID == name || found.Name == name {
			return found, nil
		}
	}
	return core.Checkpoint{}, cmp.Or(err, fault.NotFound.Of(fault.Errorf("there is no template or snapshot %.100q", name).
		Hintf("the templates are %q and %q", baseTemplate, c.Agent)))
}

func (t *Table) fillFromTemplate(ctx context.Context, b *box) error {
	name := b.wanted.Template
	if name == baseTemplate || name == b.caller.Agent {
		return nil
	}
	found, err := t.findSnapshot(ctx, b.caller, name)
	if err != nil {
		return err
	}
	u, err := t.use(ctx, b, core.Use{Tool: config.ToolWriteFile, Command: "restore " + found.Name})
	if err != nil {
		return err
	}
	defer u.close()
	_, err = t.pipeline.RestoreCheckpoint(u.ctx, u.caller, u.caller, found.ID)
	return err
}

// checkpoint takes write_file, as the one tool that uses up the disk.
func (t *Table) checkpoint(call context.Context, b *box, name string) (core.Checkpoint, error) {
	u, err := t.use(call, b, core.Use{Tool: config.ToolWriteFile, Command: "snapshot " + name})
	if err != nil {
		return core.Checkpoint{}, err
	}
	defer u.close()
	taken, err := t.pipeline.TakeCheckpoint(u.ctx, u.caller, u.caller, name)
	return taken, b.unlessEnded(err)
}

func (t *Table) fork(call context.Context, in calls.Proven[time.Duration]) (none calls.Sandbox, _ error) {
	source, err := t.owned(in.Proof)
	if err != nil {
		return none, err
	}
	wanted := source.wanted
	wanted.Timeout, wanted.Once = in.Body, ""
	return t.open(call, in.Proof.Key, "", wanted, func(ctx context.Context, b *box) error {
		taken, err := t.checkpoint(ctx, source, forFork+b.caller.Session)
		if err != nil {
			return err
		}
		_, err = t.pipeline.RestoreCheckpoint(ctx, b.caller, b.caller, taken.ID)
		_, left := t.pipeline.ForgetCheckpoint(context.WithoutCancel(ctx), source.caller, source.caller, taken.ID)
		return errors.Join(err, left)
	})
}

func snapshotOf(c core.Checkpoint) calls.Snapshot {
	return calls.Snapshot{ID: c.ID, Name: c.Name, Sandbox: c.Session}
}

func (t *Table) takeSnapshot(call context.Context, in calls.Proven[string]) (calls.Snapshot, error) {
	b, err := t.owned(in.Proof)
	if err != nil {
		return calls.Snapshot{}, err
	}
	name := cmp.Or(in.Body, "snapshot-"+random(12))
	if name == baseTemplate || name == b.caller.Agent || strings.HasPrefix(name, forFork) {
		return calls.Snapshot{}, fault.Invalid.Of(fault.Errorf("%.100q cannot name a snapshot", name).Hint("choose a name that no template has"))
	}
	taken, err := t.checkpoint(call, b, name)
	return snapshotOf(taken), err
}

// keeper returns the client that has a key, with the agent that its route gives.
func (t *Table) keeper(ctx context.Context, key string, needs core.Use) (who.Caller, error) {
	client, err := t.client(key)
	if err != nil {
		return client, err
	}
	_, pass, err := t.pipeline.Admit(ctx, core.Claim{Caller: client, Needs: needs})
	if err != nil {
		return client, err
	}
	defer pass.Close()
	return pass.Caller, nil
}

func (t *Table) dropSnapshot(ctx context.Context, in calls.Proven[string]) (none calls.None, _ error) {
	c, err := t.keeper(ctx, in.Proof.Key, core.Use{Tool: config.ToolWriteFile, Command: "forget " + in.Body})
	if err != nil {
		return none, err
	}
	found, err := t.findSnapshot(ctx, c, in.Body)
	if err == nil {
		_, err = t.pipeline.ForgetCheckpoint(ctx, c, c, found.ID)
	}
	return none, err
}

func (t *Table) listSnapshots(ctx context.Context, proof calls.Proof) (list []calls.Snapshot, _ error) {
	c, err := t.keeper(ctx, proof.Key, core.Use{})
	if err != nil {
		return nil, err
	}
	all, err := t.pipeline.Checkpoints(ctx, c)
	for _, found := range all {
		if !strings.HasPrefix(found.Name, forFork) {
			list = append(list, snapshotOf(found))
		}
	}
	return list, err
}
