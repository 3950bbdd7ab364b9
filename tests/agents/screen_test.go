package agents

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// A pane is a real terminal emulator: a tmux server of the test's own.
type pane struct {
	t  *testing.T
	in *harness.Install
}

func openPane(t *testing.T, in *harness.Install, script string) pane {
	harness.NeedProgram(t, "tmux")
	p := pane{t, in}
	p.tmux("-f", "/dev/null", "-u", "new-session", "-d", "-x", "100", "-y", "40", "sh", in.Write("pane.sh", script))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the screen:\n%s", p.screen())
		}
		pid, _ := strconv.Atoi(strings.TrimSpace(p.tmux("display", "-p", "#{pane_pid}")))
		p.tmux("kill-server")
		harness.WaitFor(t, "the pane's program to end", func() bool { return !harness.Alive(pid) })
	})
	return p
}

func (p pane) tmux(args ...string) string {
	cmd := p.in.Command()
	cmd.Path, cmd.Args = harness.NeedProgram(p.t, "tmux"), append([]string{"tmux", "-S", p.in.Path("tmux.sock")}, args...)
	out, _ := cmd.CombinedOutput() // An error shows in place of the screen.
	return string(out)
}

func (p pane) screen() string { return p.tmux("capture-pane", "-p") }

// await returns the screen once it has text.
func (p pane) await(text string) (screen string) {
	p.t.Helper()
	harness.WaitFor(p.t, fmt.Sprintf("%q on the screen", text), func() bool {
		time.Sleep(100 * time.Millisecond)
		screen = p.screen()
		return strings.Contains(screen, text)
	})
	return screen
}

func (p pane) enter(line string) {
	p.tmux("send-keys", "-l", line)
	time.Sleep(harness.Scale(300 * time.Millisecond)) // or an agent takes the Enter for part of a paste
	p.tmux("send-keys", "Enter")
}

func TestAQuestionLeavesAnAgentsScreenWhole(t *testing.T) {
	for _, a := range agents {
		if a.ready == "" {
			continue
		}
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, a)
			pane := openPane(t, p.Install, p.recipe)
			if a.welcome != "" {
				pane.await(a.welcome)
				pane.enter("")
			}
			pane.await(a.ready)
			pane.enter(task)
			question := pane.await("[y/a/N]")
			if strings.Contains(question, task) || !strings.Contains(question, push) {
				t.Errorf("the question does not stand alone:\n%s", question)
			}
			pane.enter("y")
			after := pane.await(finished)
			harness.WantAll(t, p.model.requests(), "new branch")
			if strings.Contains(after, "Approval needed") || strings.Contains(after, "[y/a/N]") || !strings.Contains(after, task) {
				t.Errorf("the screen did not come back:\n%s", after)
			}
		})
	}
}

// The program draws once, or again when its size changes if it has the whole screen.
func TestAQuestionGivesTheScreenBack(t *testing.T) {
	const draw = `draw() { printf '\033[H\033[2J\033[?25l\033[?1003h\033[2;20r\033[1;1Htitle\033[5;9H\033[1mbody'; }; `
	for name, start := range map[string]string{"main": "", "alternate": `printf '\033[?1049h'; trap draw WINCH; `} {
		t.Run(name, func(t *testing.T) {
			in := harness.New(t)
			in.Write("project/program", draw+start+"draw; read -rs; git push 2>/dev/null; while :; do read -t 0.1; done")
			pane := openPane(t, in, fmt.Sprintf("cd %q && exec %q run --here -- bash program", in.Path("project"), in.Binary))
			state := func() string {
				return pane.tmux("capture-pane", "-pe", ";", "display", "-p",
					"#{cursor_x} #{cursor_y} #{cursor_flag} #{mouse_all_flag} #{alternate_on} #{scroll_region_upper} #{scroll_region_lower}")
			}
			pane.await("body")
			before := state()
			pane.enter("")
			if question := pane.await("[y/a/N]"); strings.Contains(question, "body") {
				t.Errorf("the question does not stand alone:\n%s", question)
			}
			pane.enter("y")
			harness.WaitFor(t, "the same screen", func() bool { return state() == before })
		})
	}
}
