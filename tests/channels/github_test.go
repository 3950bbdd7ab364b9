package channels

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

const formType = "application/x-www-form-urlencoded"

// deliver signs a body as GitHub does.
func (c client) deliver(event, body string, headers ...string) response {
	c.t.Helper()
	mac := hmac.New(sha256.New, []byte(c.token))
	mac.Write([]byte(body))
	return c.with("").post("/hooks/scan", body, append([]string{
		"X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)), "X-GitHub-Event", event, "Content-Type", "application/json",
	}, headers...)...)
}

// push has the shape of GitHub's event, with about 400 bytes for each commit.
func push(commits int) string {
	commit := `{"message":"Fix a+b & c","url":"https://example.com/` + strings.Repeat("0", 300) + `","modified":["main.go"]}`
	return `{"ref":"refs/heads/main","commits":[` + strings.Repeat(commit+",", commits-1) + commit + `],"sender":{"login":"ana"}}`
}

func TestGitHubDeliveriesOfRealSize(t *testing.T) {
	s := newSite(t).serve(hooks)
	github := s.client("webhook", "scan.secret")
	for _, commits := range []int{60, 2048} {
		for kind, body := range map[string]string{"application/json": push(commits), formType: "payload=" + url.QueryEscape(push(commits))} {
			s.model.Script(fake.Say("seen"))
			github.deliver("push", body, "Content-Type", kind).want(200, "seen")
			text := s.lastRequest().Last()
			harness.WantAll(t, text, "untrusted", "event: push", "refs/heads/main", "Fix a+b & c", "main.go", `"ana"`, fmt.Sprint(commits, " in all"))
			wantEqual(t, "the digest is bounded", len(text) < 4500, true)
		}
	}
	s.model.Script(fake.Tool("read_file", `{"path":"/inbox/payload.json"}`), fake.Say("done"))
	github.deliver("push", push(61)).want(200, "done")
	harness.WantAll(t, s.lastRequest().Last(), fmt.Sprint(len(push(61)), " bytes"), `{"ref":`)

	calls := len(s.model.Requests())
	const ping = `{"zen":"Keep it simple.","hook_id":1}`
	github.deliver("ping", ping).want(200, "ignored")
	github.deliver("ping", "payload="+url.QueryEscape(ping), "Content-Type", formType).want(200, "ignored")
	github.deliver("push", ping).want(200, "ignored")
	github.with("wrong").deliver("ping", ping).want(401)
	for range 5 { // more than are read at once
		github.with("wrong").deliver("push", push(2048)).want(401)
	}
	github.deliver("push", strings.Repeat("x", 8001)).want(413)
	github.deliver("push", strings.Repeat(" ", 25<<20+1)).want(413, "25MiB")
	s.wantModelCalls(calls)
}

func TestAFormIsDecodedAndTextIsNot(t *testing.T) {
	scan := newSite(t).serve(hooks).client("webhook", "scan.secret")
	for body, want := range map[string]string{
		"note=caf%C3%A9+ready&page=2": `note: café ready\npage: 2`, "1+1=2 is 100% true": "1+1=2 is 100% true", `{"sum":"a+b=c"}`: "a+b=c",
	} {
		scan.post("/hooks/scan", body, "Content-Type", formType).want(200, want)
	}
}

func TestGitHubIsNotKeptWaiting(t *testing.T) {
	s := newSite(t).serve(hooks)
	github, hold := s.client("webhook", "scan.secret"), make(chan struct{})
	s.model.Script(fake.Reply{Text: "Half ", Hold: hold, More: "done"})
	github.deliver("push", push(1), "User-Agent", "GitHub-Hookshot/044aadd").want(202, "accepted")
	close(hold)
	s.restart() // which waits for the task
	s.client("webhook", "scan.secret").deliver("push", push(1)).want(200, "Half done", `"repeated":true`)
}
