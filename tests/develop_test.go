package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// developAgent leaves the workspace read-only, so that a test can change it.
const developAgent = "[agents.default]\npolicy = \"develop\"\nworkspace = \"workspace\"\n"

// withDevelop runs a test under the develop preset, alone and through a service.
func withDevelop(t *testing.T, test func(t *testing.T, in *harness.Install)) {
	bothWays(t, "", func(t *testing.T, in *harness.Install) {
		in.Configure(developAgent + unattended)
		if _, err := os.Stat(in.Socket); err == nil {
			in.Run("reload", "--yes").WantCode(t, 0)
		}
		test(t, in)
	})
}

func TestPipelines(t *testing.T) {
	withDevelop(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/f", "x3\ny\nx1\nx2\n")
		in.Exec("-c", "grep x f | sort | head -2").Want(t, "x1\nx2\n")
		in.Exec("-c", `echo 'a | b' "|" \| | wc -w`).Want(t, "5\n")
		in.Exec("-c", "seq 1000000000 | head -1").Want(t, "1\n") // seq ends on the closed pipe
		in.Exec("-c", "seq 300000 | cat | tail -1").Want(t, "300000\n")
		in.RunInput("b\na\n", "exec", "-i", "-c", "sort | head -1").Want(t, 0, "a\n")

		// As in sh, the last stage gives the exit code and every stage shares stderr.
		harness.WantAll(t, in.Run("exec", "-c", "cat gone | wc -l").Want(t, 0, "0\n").Stderr, "cat: gone")
		in.Run("exec", "-c", "cat f | grep z").Want(t, 1, "")

		ran := len(eventsNamed(in, "started"))
		for line, status := range map[string]string{
			"cat f | sed s/x/z/": "declined", "cat f | sort -o g": "declined", "sed p f | curl x": "denied", "cat f | tail -f": "denied",
			"cat f |": "denied", "| cat": "denied", "cat f || true": "denied", "cat f |& cat": "denied", "cat f | cat > g": "denied",
		} {
			if r := in.Exec("-c", line); r.Status != status {
				t.Errorf("%s: %+v", line, r)
			}
		}
		if now := len(eventsNamed(in, "started")); now != ran {
			t.Errorf("%d refused pipelines were started", now-ran)
		}
		in.Exec("--yes", "-c", "cat f | sed s/x/z/ | head -1").Want(t, "z3\n")
	})
}

func TestTimeoutEndsEveryStage(t *testing.T) {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "limits = { timeout = \"1s\" }\n")
	s := in.Serve()
	wantStatus(t, s.Exec(harness.Request{Session: "s", Command: "sleep 600 | sleep 601 | true"}), "timeout")
	if r := s.Exec(harness.Request{Session: "s", Command: "ps -e"}); !strings.Contains(r.Stdout, "ps") || strings.Contains(r.Stdout, "sleep") {
		t.Errorf("afterwards: %+v", r)
	}
}

func TestGlobs(t *testing.T) {
	withDevelop(t, func(t *testing.T, in *harness.Install) {
		for _, name := range []string{"b.txt", "a é.txt", ".hidden.txt", "src/m.c", "src/n.h", "odd/-delete", "odd/$(id);x", "odd/*"} {
			in.Write("workspace/"+name, "")
		}
		in.Write("outside/canary", "")
		harness.Check(t, os.Symlink(in.Path("outside"), in.Path("workspace/link")))
		for line, want := range map[string]string{
			"*.txt":              "a é.txt|b.txt|",
			".h*":                ".hidden.txt|",
			"s*/?.[ch] [!a].txt": "src/m.c|src/n.h|b.txt|",
			"s*/":                "src/|",
			"/workspace/src/*.c": "/workspace/src/m.c|",
			"./src/../b*":        "./src/../b.txt|",
			`'*.txt' "*" \* *.z`: "*.txt|*|*|*.z|",
			`"a é"*`:             "a é.txt|",
			"odd/*":              "odd/$(id);x|odd/*|odd/-delete|",
			"link/*":             "link/*|",
			in.Path("outside/*"): in.Path("outside/*") + "|",
		} {
			if r := in.Exec("-c", "printf '%s|' "+line); r.Stdout != want {
				t.Errorf("%s: want %q, got %+v", line, want, r)
			}
		}
		in.Exec("--", "echo", "*.txt").Want(t, "*.txt\n")
		in.Exec("-c", "ls *.txt | wc -l").Want(t, "2\n")
		harness.WantAll(t, in.Run("policy", "explain", "--json", "-c", "wc *.txt").Stdout, `[["wc","a é.txt","b.txt"]]`)

		// The policy judges the expanded words: uniq writes its second operand.
		wantStatus(t, in.Exec("-c", "uniq b*"), "exited")
		wantStatus(t, in.Exec("-c", "uniq *.txt"), "declined")

		in.Write("workspace/-delete", "")
		in.Exec("-c", "find -d*").Want(t, "./-delete\n")
	})
}

func TestGlobsAreFrozenAtThePrompt(t *testing.T) {
	in := harness.New(t)
	in.Configure(developAgent)
	in.Write("workspace/shown.txt", "shown\n")
	term := in.Terminal("exec", "-c", "sed -n p *.txt | sort")
	term.Expect("sed -n p shown.txt | sort")
	term.Expect(prompt)
	in.Write("workspace/late.txt", "late\n")
	term.Type("y\n")
	term.Expect("shown")
	if screen := term.Wait().WantCode(t, 0).Stdout; strings.Contains(screen, "late") {
		t.Errorf("screen: %q", screen)
	}
	harness.WantAll(t, eventsNamed(in, "started")[0].Line, `[["sed","-n","p","shown.txt"],["sort"]]`)
}

func TestGlobsHaveALimit(t *testing.T) {
	in := harness.New(t)
	in.Configure(developAgent)
	for i := range 4200 {
		in.Write(fmt.Sprintf("workspace/%04d", i), "")
	}
	in.Exec("-c", "ls [0-3]* | wc -l").Want(t, "4000\n")
	in.Run("exec", "-c", "ls *").Want(t, 126, "").WantError(t, "4096", "narrower")
}

func TestInitDevelop(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		harness.NeedProgram(t, "make")
		in.Write("workspace/Makefile", "out:\n\tgreet >$@\n")
		harness.Check(t, os.Chmod(in.Write("tools/bin/greet", "#!/bin/sh\necho hello\n"), 0o755))
		harness.Check(t, os.Remove(in.Config))
		in.Run("init", "--preset", "develop", "--workspace", "workspace").WantCode(t, 0)
		starter, err := os.ReadFile(in.Config)
		harness.Check(t, err)
		// The starter's own example of a toolchain, switched on.
		_, agent, _ := strings.Cut(string(starter), "[agents.default]")
		in.Configure("[agents.default]" + strings.NewReplacer("# mounts", "mounts", "# env", "env", "~/sdk/go", "tools").Replace(agent))

		check := in.Run("policy", "check").WantCode(t, 0)
		harness.WantAll(t, check.Stdout+check.Stderr, "the sandbox is the boundary")
		wantStatus(t, in.Exec("-c", "make"), "declined")
		in.Exec("--yes", "-c", "make -s").Want(t, "")
		in.Exec("-c", "cat o*").Want(t, "hello\n")
		if _, err := os.Stat(in.Path("workspace/out")); !os.IsNotExist(err) {
			t.Errorf("the real folder changed: %v", err)
		}
	})
}
