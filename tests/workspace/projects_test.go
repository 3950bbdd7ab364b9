package workspace

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/tree"
)

var projects = []struct {
	needs       string
	files       map[string]string
	edited      string
	build, test string
}{
	{"cc", map[string]string{
		"Makefile": "main: main.c\ntest: main\n\ttest `./main` = 42\n",
		"main.c":   "#include <stdio.h>\nint main(void) { printf(\"%d\\n\", 41); }\n",
	}, "main.c", "make", "make test"},
	{"go", map[string]string{
		"go.mod":  "module answer\n\ngo 1.21\n",
		"main.go": "package main\n\nconst answer = 41\n\nfunc main() { println(answer) }\n",
		"main_test.go": "package main\n\nimport \"testing\"\n\n" +
			"func TestAnswer(t *testing.T) {\n\tif answer != 42 {\n\t\tt.Fail()\n\t}\n}\n",
	}, "main.go", "go build", "go test -vet=off"},
	{"python3", map[string]string{
		"answer/__init__.py": "VALUE = 41\n",
		"test_answer.py": "import unittest, answer\nclass Test(unittest.TestCase):\n" +
			"    def test(self): self.assertEqual(answer.VALUE, 42)\n",
	}, "answer/__init__.py", "python3 -m compileall answer", "python3 -m unittest"},
}

const developAgent = `[agents.default]
policy = "develop"
workspace = "workspace"
access = "staged"
limits = { timeout = "5m", memory = "2GiB", pids = 512 }
`

// goToolchain mounts the Go that runs the tests, as a user would theirs.
func goToolchain(t *testing.T) string {
	out, err := exec.Command("go", "env", "GOROOT").Output()
	harness.Check(t, err)
	root, err := filepath.EvalSymlinks(strings.TrimSpace(string(out)))
	harness.Check(t, err)
	// Each user compiles the standard library, which is quicker without optimising it.
	return fmt.Sprintf(`mounts = [{ source = %q, target = "/opt/go" }]
env = { PATH = "/opt/go/bin:/usr/bin:/bin", CGO_ENABLED = "0", GOFLAGS = "'-gcflags=all=-N -l -dwarf=false'" }
`, root)
}

// onHost runs a script in a folder, outside any sandbox, as the installation's user.
func onHost(t *testing.T, in *harness.Install, dir, script string) string {
	t.Helper()
	shell := *in
	shell.Binary = "/bin/sh"
	return shell.Run("-ec", `cd "$0"; `+script, dir).WantCode(t, 0).Stdout
}

func TestProjects(t *testing.T) {
	harness.NeedProgram(t, "git")
	t.Setenv("SUPERVISOR_TEST_SLOW", cmp.Or(os.Getenv("SUPERVISOR_TEST_SLOW"), "5")) // as long as a command may take
	const commit = "git -c user.name=Agent -c user.email=agent@example.com commit -q -a -m "
	for _, p := range projects {
		t.Run(p.needs, func(t *testing.T) {
			harness.EachUser(t, func(t *testing.T, in *harness.Install) {
				if p.needs == "go" {
					in.Configure(developAgent + goToolchain(t))
				} else {
					harness.NeedProgram(t, p.needs)
					in.Configure(developAgent)
				}
				for name, content := range p.files {
					in.Write("workspace/"+name, content)
				}
				onHost(t, in, in.Workspace, "git init -q; git add .; "+commit+"first")
				before := tree.Read(t, in.Workspace)

				in.Serve()
				for _, line := range []string{"sed -i s/41/42/ " + p.edited, p.build, p.test, commit + "second"} {
					in.Run("exec", "--yes", "-c", line).WantCode(t, 0)
				}
				before.Want(t, in.Workspace, "while staged")
				harness.WantAll(t, in.Run("workspace", "diff").Stdout, "+++ b/"+p.edited, "git's objects")

				in.Run("workspace", "apply", "--yes").WantCode(t, 0)
				for name, entry := range tree.Read(t, in.Workspace) {
					if !strings.Contains(entry, fmt.Sprintf(" %d:%d ", in.UID, in.GID)) {
						t.Errorf("%s: %s", name, entry)
					}
				}
				if log := onHost(t, in, in.Workspace, "git fsck; git status -suno; git log --format=%s"); log != "second\nfirst\n" {
					t.Errorf("the real repository: %q", log)
				}
				in.Run("workspace", "undo").WantCode(t, 0)
				before.Want(t, in.Workspace, "after undo")
			})
		})
	}
}

// Root runs the supervisor on a folder of someone else's.
func TestFilesKeepTheirOwnerUnderRoot(t *testing.T) {
	in, owner := harness.New(t), harness.NewUser(t)
	in.Configure(fmt.Sprintf("[agents.default]\npolicy = \"allow-all.toml\"\naccess = \"staged\"\nworkspace = %q\n", owner.Workspace))
	owner.Write("workspace/edited", "a\n")
	sh(t, in, "echo b >>edited; mkdir folder; echo c >folder/added")
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
	applied := tree.Read(t, owner.Workspace)
	for _, name := range []string{"edited", "folder", "folder/added"} {
		harness.WantAll(t, applied[name], fmt.Sprintf(" %d:%d ", owner.UID, owner.GID))
	}
}

func TestOneApprovedScriptRenames200Files(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(developAgent)
		for i := range 200 {
			in.Write(fmt.Sprintf("workspace/scan %d.txt", i), fmt.Sprintln(i))
		}
		before := tree.Read(t, in.Workspace)
		term := in.Terminal("exec", "--", "sh", "-c", `for f in scan*; do mv "$f" "2026 $f"; done`)
		term.Expect("[y")
		term.Type("y\n")
		term.Wait().WantCode(t, 0)
		in.Run("workspace", "apply", "--yes").Want(t, 0, "applied: 200 added, 0 changed, 200 deleted\n")
		wantFile(t, in, "2026 scan 199.txt", "199\n")
		in.Run("workspace", "undo").WantCode(t, 0)
		before.Want(t, in.Workspace, "after undo")
	})
}
