// Package agents runs other people's coding agents in the sandbox, by the recipes
// of docs/agents.md and against a scripted model. `make test-agents` installs them.
package agents

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	modelName = "qwen3:8b"
	task      = "Mend answer.txt"
	runTest   = "cd . && make test 2>&1 | tail -n 3"
	push      = "git push origin HEAD:main"
	// Neither of these is in a file or a command, so only a program's output has it.
	passed, refused = "passed 42", "Permission denied"
)

type agent struct {
	name, heading string
	// batch is added to the recipe, to do the task and exit.
	batch string
	turns func(project string) []turn
	// before and after are questions of the agent's own, around that about the push.
	before, after string
	// ready is what a full-screen agent shows once a task can be typed, and
	// welcome what it wants an Enter for before that.
	welcome, ready string
}

func shellTurns(tool string, arguments func(line string) object, lines ...string) []turn {
	var turns []turn
	for _, line := range lines {
		turns = append(turns, turn{tool: tool, arguments: arguments(line)})
	}
	return turns
}

func asCommand(line string) object {
	return object{"command": line, "description": "a step", "is_background": false}
}

var agents = []agent{
	{name: "codex", heading: "Codex CLI", welcome: "Trust and continue", ready: "qwen3:8b", batch: "exec '" + task + "'", turns: func(string) []turn {
		const patch = "apply_patch <<'E'\n*** Begin Patch\n*** Update File: answer.txt\n@@\n-41\n+42\n*** End Patch\nE\n"
		return shellTurns("exec_command", func(line string) object { return object{"cmd": line, "yield_time_ms": 30000} }, patch, runTest, push)
	}},
	{name: "opencode", heading: "opencode", ready: "Ask anything", batch: "run '" + task + "'", turns: func(project string) []turn {
		return append([]turn{
			{tool: "read", arguments: object{"filePath": project + "/answer.txt"}},
			{tool: "edit", arguments: object{"filePath": project + "/answer.txt", "oldString": "41", "newString": "42"}},
		}, shellTurns("bash", asCommand, runTest, push)...)
	}},
	{name: "qwen", heading: "Qwen Code", ready: "YOLO mode", batch: "'" + task + "'", turns: func(project string) []turn {
		return append([]turn{
			{tool: "read_file", arguments: object{"file_path": project + "/answer.txt"}},
			{tool: "edit", arguments: object{"file_path": project + "/answer.txt", "old_string": "41", "new_string": "42"}},
		}, shellTurns("run_shell_command", asCommand, runTest, push)...)
	}},
	{
		name: "aider", heading: "aider", batch: "--edit-format diff answer.txt -m '" + task + "'",
		before: "Run shell commands?", after: "Add command output",
		turns: func(string) []turn {
			return []turn{{text: "answer.txt\n```\n<<<<<<< SEARCH\n41\n=======\n42\n>>>>>>> REPLACE\n```\n\n```bash\n" + runTest + "\n" + push + "\n```\n"}}
		},
	},
	{name: "mini", heading: "mini-swe-agent", batch: "--exit-immediately -t '" + task + "'", turns: func(string) []turn {
		return shellTurns("bash", asCommand, "sed -i s/41/42/ answer.txt", runTest, push, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
	}},
}

// fromManual returns the first code block after a heading of docs/agents.md.
func fromManual(t *testing.T, heading string) string {
	manual, err := os.ReadFile("../../docs/agents.md")
	harness.Check(t, err)
	block := regexp.MustCompile("(?s)# " + heading + "\n.*?```[a-z]+\n(.*?)\n```").FindSubmatch(manual)
	if block == nil {
		t.Fatalf("the manual has no code under %q", heading)
	}
	return string(block[1])
}

// A project has a failing test, a bare repository to push to, and an agent.
type project struct {
	*harness.Install
	model *model
	// recipe is a shell script that starts the agent, less its last arguments.
	recipe string
}

func newProject(t *testing.T, a agent) project {
	folder := os.Getenv("AGENT_" + strings.ToUpper(a.name))
	if folder == "" {
		t.Skip(a.name + " is not installed; see make test-agents")
	}
	in := harness.New(t)
	p := project{Install: in, model: startModel(t, a.turns(in.Path("project")))}
	in.Configure(strings.Replace(fromManual(t, "Other people's coding agents"), "127.0.0.1:11434", p.model.address, 1))
	in.Env = append(in.Env, "PATH="+folder+":/usr/local/bin:/usr/bin:/bin")
	in.Write("project/answer.txt", "41\n")
	in.Write("project/Makefile", "test:\n\t@sh check.sh\n")
	in.Write("project/check.sh", "grep -qx 42 answer.txt && echo passed $(expr 6 '*' 7)\n")
	in.Write("project/.gitignore", "remote.git\n")
	p.script(t, `git init -q -b main; git init -q --bare remote.git; git remote add origin ./remote.git
		git config user.name Ana; git config user.email ana@example.com; git add -A; git commit -qm start`)
	p.recipe = fmt.Sprintf("cd %q && exec %s", in.Path("project"), strings.Replace(fromManual(t, a.heading), "supervisor", in.Binary, 1))
	return p
}

// script runs on the host, in the project. In it, supervisor is "$0".
func (p project) script(t *testing.T, text string) string {
	t.Helper()
	cmd := p.Command()
	cmd.Path, cmd.Args, cmd.Dir = "/bin/sh", []string{"sh", "-ec", text, p.Binary}, p.Path("project")
	return p.StartCommand(cmd).Wait().WantCode(t, 0).Stdout
}

// wantRecorded checks that each command ran below the agent, by the log's parents.
func (p project) wantRecorded(t *testing.T, event string, commands ...string) {
	t.Helper()
	type record struct{ ID, Parent, Event, Command string }
	records := harness.JSONLines[record](t, p.Run("audit", "list", "--json").Stdout)
	parents := map[string]string{}
	for _, r := range records {
		if r.Event == "started" || r.Event == event {
			parents[r.ID] = r.Parent
		}
	}
	agent := records[slices.IndexFunc(records, func(r record) bool { return r.Event == "started" })].ID
	for id := range parents {
		for parents[id] != "" {
			id = parents[id]
		}
		if id != agent {
			t.Errorf("record %s is not below the agent's", id)
		}
	}
	for _, command := range commands {
		if !slices.ContainsFunc(records, func(r record) bool { return r.Event == event && r.Parent != "" && r.Command == command }) {
			t.Errorf("no %s record of %q in:\n%s", event, command, p.Run("audit", "show", agent).Stdout)
		}
	}
}

func TestAnAgentWorksAndItsPushWaits(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, a)
			shell := *p.Install
			shell.Binary = "/bin/sh"
			term := shell.Terminal("-c", p.recipe+" "+a.batch)
			defer func() {
				if t.Failed() {
					t.Logf("the screen: %q", term.Screen())
				}
			}()
			agree := func(question string) {
				if question != "" {
					term.Expect(question)
					term.Type("y\r")
				}
			}
			agree(a.before)
			term.Expect("Approval needed")
			term.Expect(push)
			term.Expect("[y/a/N] ")
			term.Type("n\r")
			agree(a.after)
			harness.WantAll(t, term.Wait().WantCode(t, 0).Stdout+p.model.requests(), passed, refused)

			p.wantRecorded(t, "started", "make test", "tail -n 3", "sh check.sh", "grep -qx 42 answer.txt", "expr 6 '*' 7")
			p.wantRecorded(t, "declined", push)
			if p.script(t, `"$0" exec --here -- git -C remote.git for-each-ref`) != "" {
				t.Error("the push ran")
			}
			harness.WantAll(t, p.script(t, `cat answer.txt; "$0" exec --here -- cat answer.txt`), "41\n42\n")
		})
	}
}
