package channels

import (
	"encoding/base64"
	"fmt"
	"io"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

func TestARevocationReachesATaskInProgress(t *testing.T) {
	const route = "[[routes]]\nwhen = { channel = \"http\" }\ntools = [\"shell\"]\napprovals = \"owner\"\n"
	for name, c := range map[string]struct{ config, token, want string }{
		"nothing":     {httpTable + "rate = 19\n" + route, "", "exit code: 0"},
		"the tool":    {httpTable, "", "took away"},
		"the channel": {route, "", "took away"},
		"the token":   {httpTable + route, "another-token-of-enough-length", "token was changed"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t).serve(httpTable + route)
			events := s.http().open("POST", "/v1/ask", task(shell("echo hi")), "Accept", "text/event-stream")
			defer events.Body.Close()
			waiting := s.awaitOne("approvals", "list")
			if c.token != "" {
				s.Write("http.token", c.token)
			}
			s.reload(c.config)
			s.Run("approvals", "approve", waiting.ID)
			rest, _ := io.ReadAll(events.Body)
			harness.WantAll(t, string(rest), c.want)
			wantEqual(t, "it ran", len(s.records("http", "started")) > 0, name == "nothing")
		})
	}
}

func TestAHeldChangeOfAgentOpensNeither(t *testing.T) {
	const config = httpTable + "[agents.%s]\n[[routes]]\nwhen = { channel = \"http\" }\ntools = []\nagent = %[1]q\n"
	s := newSite(t).serve(fmt.Sprintf(config, "public"))
	s.configure(fmt.Sprintf(config, "renamed"))
	s.Run("reload")
	s.http().post("/v1/ask", task("hello")).want(403, "not accepted yet")
	s.wantModelCalls(0)
	s.Run("reload", "--yes").WantCode(t, 0)
	wantEqual(t, "the answer", s.http().ask("hello"), "re: hello")
}

func TestChatsWithAStagedAgentShareNoAttachments(t *testing.T) {
	web := newSite(t).serve(httpTable + "[agents.default]\nworkspace = \"workspace\"\naccess = \"staged\"\n").http()
	read := `{"messages":[{"role":"user","content":[{"type":"text","text":` + encode(call("read_file", "path", "/inbox/note.txt")) + `}%s]}]}`
	file := `,{"type":"file","file":{"filename":"note.txt","file_data":"data:text/plain;base64,` + base64.StdEncoding.EncodeToString([]byte("buy milk")) + `"}}`
	web.post("/v1/chat/completions", fmt.Sprintf(read, file)).want(200, "buy milk")
	wantNone(t, web.post("/v1/chat/completions", fmt.Sprintf(read, "")).want(200).body, "buy milk")
}

func TestANewSecretEndsTheDeliveriesOfTheOld(t *testing.T) {
	const config = hooks + "[[routes]]\nwhen = { channel = \"webhook\" }\ntools = [\"shell\"]\napprovals = \"owner\"\n"
	for file, want := range map[string]string{"other.secret": "answered", "scan.secret": "secret was changed"} {
		t.Run(file, func(t *testing.T) {
			s := newSite(t).serve(config)
			s.model.Script(fake.Tool("shell", `{"command":"echo hi"}`), fake.Say("done"))
			scan, answer := s.client("webhook", "scan.secret"), make(chan string, 1)
			go func() {
				defer close(answer)
				answer <- scan.post("/hooks/scan", "page").body
			}()
			waiting := s.awaitOne("approvals", "list")
			s.Write(file, "another-secret-of-enough-length")
			s.reload(config)
			s.Run("approvals", "approve", waiting.ID)
			harness.WantAll(t, <-answer, want)
			wantEqual(t, "it ran", len(s.records("webhook", "started")) > 0, file == "other.secret")
		})
	}
}
