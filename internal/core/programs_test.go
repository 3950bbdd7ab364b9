package core

import (
	"errors"
	"os"
	"testing"

	"agent-supervisor/internal/config"
)

// A name that is not found passes for installed when it is spelt with a system folder.
func TestALinkToWhatASessionMayBuildIsAProgramOfTheWorkspace(t *testing.T) {
	project, bin := t.TempDir(), t.TempDir()
	if err := errors.Join(os.Symlink(project+"/dist/cli.js", bin+"/linked-tool"), os.Symlink(bin+"/gone", bin+"/broken-tool")); err != nil {
		t.Fatal(err)
	}
	env := Environment(&config.Agent{
		Workspace: project, SamePath: true, Mounts: []config.Mount{{Source: bin, Target: bin}}, Env: map[string]string{"PATH": bin},
	})
	for name, want := range map[string]string{"linked-tool": project + "/dist/cli.js", "broken-tool": "", "absent-tool": ""} {
		if got, ok := env.LookPath(name); got != want || ok != (want != "") {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
