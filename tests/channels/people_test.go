package channels

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestEachTokenHasItsPersonsRoleAndMemories(t *testing.T) {
	const (
		others = httpTable + "[[routes]]\nwhen = { channel = 'http' }\ntools = ['shell', 'remember']\napprovals = 'owner'\n" +
			"[people.bob]\ntoken_file = 'bob.token'\n[people.aud]\ntoken_file = 'aud.token'\nrole = 'auditor'\n"
		all = others + "[people.ana]\ntoken_file = 'ana.token'\n"
	)
	s := newSite(t).serve(all)
	ana, bob, aud := s.client("http", "ana.token"), s.client("http", "bob.token"), s.client("http", "aud.token")
	ana.do("GET", "/metrics", "").want(403, "role user")
	aud.do("GET", "/metrics", "").want(200)
	s.http().do("GET", "/metrics", "").want(200)
	for _, path := range []string{"/v1/exec", "/v1/ask", "/v1/chat/completions"} {
		aud.post(path, "{}").want(403, "role auditor")
	}
	aud.do("GET", "/v1/models", "").want(403, "role auditor")

	ana.ask(call("remember", "text", "the canary sings"))
	s.Run("memory", "approve", s.awaitOne("memory", "list").ID).WantCode(t, 0)
	for c, knows := range map[client]bool{ana: true, bob: false, s.http(): false} {
		c.ask("hello")
		wantEqual(t, "the note is in the prompt", strings.Contains(s.lastRequest().System(), "canary"), knows)
	}

	events := ana.open("POST", "/v1/ask", task(shell("echo hi")), "Accept", "text/event-stream")
	defer events.Body.Close()
	waiting := s.awaitOne("approvals", "list")
	s.reload(others)
	s.Run("approvals", "approve", waiting.ID).WantError(t)
	_, _ = io.ReadAll(events.Body)
	wantEqual(t, "commands run", len(s.records("http", "started")), 0)
	ana.post("/v1/ask", task("hello")).want(401)
	wantEqual(t, "bob's answer", bob.ask("hello"), "re: hello")
	harness.WantAll(t, s.Run("audit", "list", "--person", "ana", "--json").Stdout, `"sender":"ana"`, "echo hi")

	s.Write("ana.token", s.secret("bob.token"))
	s.configure(all)
	s.Run("reload", "--yes").WantError(t, "also another's")
}

func TestOnesOwnYesOnOneRouteCountsForNothingWhereAnotherMustAnswer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	t.Cleanup(server.Close)
	s := newSite(t)
	s.Write("asks.toml", "version = 1\n[[rule]]\nid = 'curl'\nprogram = 'curl'\ndecision = 'allow'\n[[rule]]\nid = 'echo'\nprogram = 'echo'\ndecision = 'ask'\n")
	s.serve(fmt.Sprintf(`[agents.default]
policy = "$DIR/asks.toml"
egress = [{ host = "site.test", port = 80, upstream = %q, paths = ["/**"], decision = "ask" }]
%s
[[routes]]
when = { channel = "http", path = "/v1/exec" }
tools = ["shell"]
approvals = "other"
[[routes]]
when = { channel = "http" }
tools = ["shell"]
approvals = "owner"
[people]
ana = { uid = %d, token_file = "ana.token", role = "operator" }
`, server.Listener.Addr(), httpTable, s.UID))
	ana := s.client("http", "ana.token")
	for command, span := range map[string]string{"curl -sS http://site.test/": "1h", "echo hello": "session"} {
		body := encode(map[string]string{"text": shell(command), "session": "s"})
		events := ana.open("POST", "/v1/ask", body, "Accept", "text/event-stream")
		s.Run("approvals", "approve", s.awaitOne("approvals", "list").ID, "--for", span).WantCode(t, 0)
		_, _ = io.ReadAll(events.Body)
		harness.Check(t, events.Body.Close())
		ana.post("/v1/ask", body).want(200, "hello")

		var asked sync.WaitGroup
		asked.Go(func() { ana.post("/v1/exec", encode(map[string]string{"command": command, "session": "s"})) })
		s.Run("approvals", "deny", s.awaitOne("approvals", "list").ID).WantCode(t, 0)
		asked.Wait()
	}
}

func TestOnTelegramOnlyAnotherApproverAnswers(t *testing.T) {
	const lea, bob = 44, 55
	// The owner is ops, who asks on the socket. Neither lea nor bob is in the channel's lists.
	p := newPhone(t, "")
	p.reload(p.table + fmt.Sprintf(`[[routes]]
when = { channel = "socket" }
trust = "host"
approvals = "other"
[people]
ops = { uid = %d, telegram = %d, role = "operator" }
lea = { telegram = %d, role = "approver" }
bob = { telegram = %d }
`, p.UID, owner, lea, bob))
	for _, id := range []int64{owner, lea, bob} {
		wantEqual(t, "the answer", p.converse(id, "hello"), "re: hello")
	}
	waiting := p.Start("exec", "--yes", "--", "echo", "hi")
	prompt := p.next(lea)
	harness.WantAll(t, prompt.Text, "ops", "echo hi")
	for _, from := range []int64{owner, bob, lea} {
		p.awaitOne("approvals", "list")
		answer := p.Press(from, prompt, prompt.Buttons[0])
		harness.WaitFor(t, "the press to be answered", func() bool { return answer() != nil })
		wantEqual(t, "it counted", strings.Contains(*answer(), "Approved"), from == lea)
	}
	waiting.Wait().Want(t, 0, "hi\n")
	wantEqual(t, "posts to the asker and the user", len(p.Posts(owner))+len(p.Posts(bob)), 2)
	harness.WantAll(t, p.Run("audit", "list", "--event", "started", "--json").Stdout, `"person":"ops"`, `"approved_by":"lea"`)
}

func TestNoPairingLetsInSomebodyWhoWasRemovedWhileNoServiceRan(t *testing.T) {
	const bob, eve = 55, 66
	p := newPhone(t, "")
	for _, id := range []int64{bob, eve} {
		p.converse(id, "hello")
		p.Run("pairing", "approve", fmt.Sprint(id)).WantCode(t, 0)
		p.next(id)
	}
	p.reload(p.table + fmt.Sprintf("[people.bob]\ntelegram = %d\n", bob))
	p.service.Stop().WantCode(t, 0)
	p.configure(p.table + "[people]\n")
	wantEqual(t, "who is still paired", p.awaitOne("pairing", "list").Sender, fmt.Sprint(eve))
}
