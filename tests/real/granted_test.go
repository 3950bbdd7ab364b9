package real

import (
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// These tests check that what makes a project work shows no more than was granted.

func TestALinkIntoTheWorkspaceIsNoInstalledProgram(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		// As `npm link` leaves it. A session can rewrite what the link leads to.
		onHost(t, in, `mkdir ../bin; cp /bin/echo tool; ln -s /bin/echo hop
			ln -s $PWD/tool ../bin/direct; ln -s $PWD/hop ../bin/indirect; ln -s /bin/echo ../bin/installed`)
		rules := "version = 1\n"
		for _, name := range []string{"installed", "direct", "indirect"} {
			rules += "[[rule]]\nid = '" + name + "'\nprogram = '" + name + "'\ndecision = 'allow'\n"
		}
		agent := "[agents.default]\npolicy = 'names.toml'\nworkspace = 'workspace'\naccess = 'staged'\nsame_path = true\n" +
			"mounts = [{ source = 'bin' }]\nenv = { PATH = '" + in.Path("bin") + "' }\n"
		in.Write("names.toml", rules)
		in.Configure(agent)
		in.Run("exec", "--", "installed", "x").Want(t, 0, "x\n")
		for _, word := range []string{"direct", "indirect", in.Path("bin/direct")} {
			in.Run("exec", "--", word, "x").WantCode(t, 126)
		}
		in.Write("names.toml", rules+"[[rule]]\nid = 'own'\nprogram = './*'\ndecision = 'allow'\n")
		in.Run("exec", "--", "direct", "x").Want(t, 0, "x\n")
	})
}
