package channels

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestAnOwnerAnswersAConnection(t *testing.T) {
	harness.NeedProgram(t, "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "it arrived") }))
	defer server.Close()
	p := newPhone(t, ownerRoute+harness.DefaultAgent+fmt.Sprintf(`limits.timeout = "1m"
egress = [{ host = "site.test", port = 80, upstream = %q, paths = ["/**"], decision = "ask" }]
`, server.Listener.Addr()))
	p.Say(owner, "/start")
	p.next(owner)
	p.Say(friend, shell("curl -sS http://site.test/page"))
	prompt := p.next(owner)
	harness.WantAll(t, prompt.Text, "site.test:80", "GET /page", "/curl")
	p.Press(owner, prompt, prompt.Buttons[0])
	p.await(friend, 0, showing("it arrived"))
}
