package tests

import (
	"strings"
	"syscall"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// typedAhead starts a verb on a terminal in which keys already wait. The verb is
// held up by the stopped service until the terminal has echoed them.
func typedAhead(in *harness.Install, s *harness.Service, keys string, args ...string) *harness.Terminal {
	defer pause(s)()
	term := in.Terminal(args...)
	term.Type(keys)
	term.Expect("y")
	return term
}

func TestKeysTypedAheadApproveNothing(t *testing.T) {
	in, model := withModel(t, mixedAgent+"access = \"staged\"\n"+patient())
	in.Write("mixed.toml", harness.AllowAll+rule("echo", "ask"))
	s := in.Serve()
	for _, keys := range []string{"y\n", "y"} {
		model.Script(fake.Shell("echo ran"), fake.Say("done"))
		for _, args := range [][]string{{"exec", "echo", "ran"}, {"exec", "-i", "echo", "ran"}, {"run", "echo", "ran"}, {"ask", "task"}} {
			term := typedAhead(in, s, keys, args...)
			term.Expect(prompt)
			term.Type("\n")
			term.Wait().WantCode(t, 126)
		}
	}
	if ran := eventsNamed(in, "started"); len(ran) != 0 {
		t.Fatalf("ran %+v", ran)
	}
	term := typedAhead(in, s, "nay\nn", "exec", "echo", "ran")
	term.Expect(prompt)
	term.Type("y\n")
	term.Wait().WantCode(t, 0)

	in.Run("exec", "touch", "new").WantCode(t, 0)
	in.Write("mixed.toml", harness.AllowAll)
	for _, args := range [][]string{{"workspace", "apply"}, {"reload"}, {"policy", "accept"}} {
		term := typedAhead(in, s, "y\n", args...)
		term.Expect("[y/N]")
		term.Type("\n")
		term.Wait()
	}
	harness.WantAll(t, in.Run("workspace", "diff").Stdout, "new")
	if strings.Contains(in.Run("audit", "list", "--event", "policy").Stdout, "accepted") {
		t.Error("the change of policy was accepted")
	}
}

func TestTheChatKeepsWhatIsTypedAhead(t *testing.T) {
	in, _ := withModel(t, inspectAgent, fake.Say("first answer"), fake.Say("second answer"))
	term := typedAhead(in, in.Serve(), "hey\nagain\n/exit\n", "ask")
	harness.WantAll(t, term.Wait().WantCode(t, 0).Stdout, "first answer", "second answer")
}

func TestAWithdrawnPromptTakesNoMoreKeys(t *testing.T) {
	in, model := withModel(t, inspectAgent, fake.Shell("pwd"), fake.Say("heard"))
	in.Serve()
	term := in.Terminal("ask")
	term.Type("look\n")
	term.Expect(prompt)
	useModel(in, model, inspectAgent+lowered)
	in.Run("reload").WantCode(t, 0)
	term.Expect("> ")
	term.Type("every letter of this\n")
	term.Expect("heard")
	harness.WantAll(t, lastRequest(model).Last(), "every letter of this")
}

func pause(s *harness.Service) (resume func()) {
	s.Signal(syscall.SIGSTOP)
	return func() { s.Signal(syscall.SIGCONT) }
}
