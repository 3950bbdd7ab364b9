package tests

import (
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

func TestAProbeForIOUringIsNoDenial(t *testing.T) {
	in := harness.New(t)
	withProbe(t, in)
	answers := isolation.Try(t, in, "call io_uring_setup", "call io_uring_setup", "call bpf")
	if answers["call io_uring_setup"] != "EPERM" || answers["call bpf"] != "EPERM" {
		t.Errorf("want both refused: %v", answers)
	}
	harness.WantAll(t, in.Run("audit", "list", "--event", "probe").Stdout, "seccomp/io_uring_setup", "2 times")
	if denials := in.Run("audit", "denials").Stdout; strings.Contains(denials, "seccomp/io_uring") || !strings.Contains(denials, "seccomp/bpf") {
		t.Errorf("denials: %s", denials)
	}
}
