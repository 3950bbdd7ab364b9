package service

import (
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestScratchFoldersAndCheckpointsAreTheRunners(t *testing.T) {
	p := pairOf(t, newUser(t))
	p.configure("[agents.default]\npolicy = '$DIR/allow-all.toml'\naccess = 'scratch'\n" + patient)
	p.serve()
	run := func(args ...string) harness.Output { return p.operator.Run(args...).WantCode(t, 0) }
	run("exec", "--", "sh", "-c", "echo early >file; chmod 0 file")
	run("workspace", "checkpoint", "one")
	p.operator.Run("workspace", "checkpoint", "one").WantError(t, "already", "forget")
	run("session", "reset", "main")
	run("workspace", "fork", "one", "other")
	run("workspace", "forget", "one")
	run("exec", "--session", "other", "--", "sh", "-c", "stat -c %a file; chmod 600 file; cat file").Want(t, 0, "0\nearly\n")
	run("exec", "--", "ls").Want(t, 0, "")
	if owner := ownerOf(t, p.State+"/checkpoints.v1"); owner != p.UID {
		t.Errorf("the checkpoints belong to %d", owner)
	}
}
