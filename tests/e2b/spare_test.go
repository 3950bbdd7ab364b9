package e2b

import (
	"os"
	"slices"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func (s *site) scratchFolders() (names []string) {
	entries, _ := os.ReadDir(s.State + "/stages")
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// awaitSpare creates sandboxes until one has a folder that was there before it.
func (c client) awaitSpare() (box sandbox) {
	harness.WaitFor(c.t, "a sandbox that was built ahead", func() bool {
		before := c.scratchFolders()
		box = c.create(base)
		box.run(line("touch "+box.ID), "exit 0")
		ahead := slices.ContainsFunc(before, func(name string) bool {
			_, err := os.Stat(c.State + "/stages/" + name + "/upper/" + box.ID)
			return err == nil
		})
		if !ahead {
			c.want("DELETE /sandboxes/"+box.ID, "", 204)
		}
		return ahead
	})
	return box
}

func TestSparesAreUnusedAndGoWithTheirConfiguration(t *testing.T) {
	agent := func(word string) string {
		return "[service]\nmax_sessions = 2\n" + coder + "env = { WORD = \"" + word + "\" }\n" + channel + route + tools
	}
	s := newSite(t).serve(agent("old"))
	api := s.client("e2b.token")
	first, second := api.awaitSpare(), api.awaitSpare()
	second.run(line("echo $WORD; ls -A"), "old\n"+second.ID+"\n||exit 0")
	s.wantRecord(second.ID, `"status":"created"`)
	api.want("POST /v2/sandboxes", base, 429, "max_sessions")
	for _, box := range []sandbox{first, second} {
		api.want("DELETE /sandboxes/"+box.ID, "", 204)
	}

	s.reload(agent("new"))
	api.awaitSpare().run(line("echo $WORD"), "new\n||exit 0")
	s.service.Stop().WantCode(t, 0)
	if left := s.scratchFolders(); len(left) > 0 {
		t.Errorf("scratch folders are left: %v", left)
	}
}

func TestARefusedRequestLeavesNoSpareBehind(t *testing.T) {
	s := newSite(t).serve(usual)
	api := s.client("e2b.token")
	box := api.create(base)
	harness.WaitFor(t, "a spare", func() bool { return len(s.scratchFolders()) > 1 })
	api.want("DELETE /sandboxes/"+box.ID, "", 204)
	harness.WaitFor(t, "the spares to go", func() bool {
		api.want("POST /v2/sandboxes", `{"templateID":"base","timeout":90000}`, 400, "24 hours")
		return len(s.scratchFolders()) == 0
	})
}
