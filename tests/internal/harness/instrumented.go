package harness

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// reportsEnv tells a binary that was built with -cover or -race where to report.
func reportsEnv() (env []string) {
	if dir := os.Getenv("SUPERVISOR_TEST_COVER"); dir != "" {
		env = append(env, "GOCOVERDIR="+dir)
	}
	if options := os.Getenv("SUPERVISOR_TEST_RACE"); options != "" {
		env = append(env, "GORACE="+options)
	}
	return env
}

// wantNoRace looks in a verb's output for the report of a confined process, which
// can write no file.
func wantNoRace(t testing.TB, output *Buffer) {
	if text := output.String(); strings.Contains(text, "WARNING: DATA RACE") {
		t.Error(text)
	}
}

// Watch is for a verb that a library starts, and whose standard error would be lost.
func Watch(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	stderr := new(Buffer)
	cmd.Stderr = stderr
	t.Cleanup(func() { wantNoRace(t, stderr) })
	return cmd
}
