package channels

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"agent-supervisor/internal/fakeproxy"
	"agent-supervisor/tests/internal/harness"
)

// receive serves a webhook that fails its first few requests.
func receive(t *testing.T, failures int64) (address string, bodies *harness.Buffer) {
	var seen atomic.Int64
	bodies = &harness.Buffer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) <= failures {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(r.Body)
		_, _ = bodies.Write(append(body, '\n'))
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), bodies
}

const policyAlert = "[agents.coder]\npolicy = 'inspect'\n[[alerts]]\nwhen = { layer = 'policy', agent = 'coder' }\ncount = 5\nwithin = '1h'\n"

func (s *site) deny(agent string, times int) {
	for range times {
		s.service.Exec(harness.Request{Agent: agent, Command: "rm typed-by-the-sender"})
	}
}

func (s *site) alerts() int { return len(s.list("audit", "list", "--event", "alert")) }

func TestABurstIsToldOnce(t *testing.T) {
	address, bodies := receive(t, 1)
	p := newPhone(t, policyAlert+fmt.Sprintf("webhook = 'http://%s/secret-path'\ntelegram = %d\n", address, owner)+
		fmt.Sprintf("[[alerts]]\nwhen = { program = 'rm' }\ncount = 100\nwithin = '1h'\ntelegram = %d\n", stranger))
	// A bot cannot begin a chat. An alert that comes too soon after the reply is sent again.
	p.converse(owner, "hello")
	p.Expect("Too Many Requests")
	p.deny("default", 10)
	p.deny("coder", 4)
	wantEqual(t, "alerts below the count", p.alerts(), 0)
	p.deny("coder", 60)
	harness.WantAll(t, p.next(owner).Text, "5 records within 1h", "socket:")
	harness.WaitFor(t, "the webhook's second attempt", func() bool { return bodies.String() != "" })
	p.Run("reload").WantCode(t, 0)
	p.restart()
	p.deny("coder", 30)
	p.service.Stop().WantCode(t, 0)

	wantEqual(t, "alerts", p.alerts(), 2)
	wantEqual(t, "messages to the owner and the stranger", [2]int{len(p.Posts(owner)), len(p.Posts(stranger))}, [2]int{2, 0})
	wantEqual(t, "the webhook's count", decode[struct{ Count int }](t, bodies.String()).Count, 5)
	wantNone(t, bodies.String(), "typed-by")
	all := p.Run("audit", "list", "--json").Stdout
	harness.WantAll(t, all, "alert undelivered", "neither paired")
	wantNone(t, all, "secret-path")
}

// The webhook's name is known to the company's proxy alone, and no channel is on.
func TestAnAlertGoesByTheCompanysProxy(t *testing.T) {
	t.Parallel()
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		address, bodies := receive(t, 0)
		company := fakeproxy.New(t, map[string]string{"hooks.invalid:80": address})
		company.Start()
		in := harness.New(t)
		in.Write("proxy.key", fakeproxy.Login)
		in.Configure(strings.Replace(policyAlert, "5", "2", 1) + fmt.Sprintf("webhook = 'http://hooks.invalid/ops'\n[proxy]\nurl = %q\nlogin_file = 'proxy.key'\n", company.URL))
		start(in)
		for range 3 {
			in.Run("exec", "--agent", "coder", "--", "rm", "x").WantCode(t, 126)
		}
		harness.WaitFor(t, "the webhook", func() bool { return bodies.String() != "" })
		wantEqual(t, "posts", strings.Count(bodies.String(), "\n"), 1)
	})
}

func TestChangesOfAlertsAreReviewed(t *testing.T) {
	s := newSite(t).serve(policyAlert)
	for config, want := range map[string]string{
		strings.Replace(policyAlert, "'policy',", "'polcy',", 1): "when.layer",
		strings.Replace(policyAlert, "'coder' }", "'cody' }", 1): "when.agent",
		policyAlert + "telegram = 5\n":                           "channel is off",
		policyAlert + "webhook = 'file:///x'\n":                  "not an http",
	} {
		s.configure(config)
		s.Run("reload").WantError(t, "alert 1", want, "hint:")
	}
	s.configure("[agents.coder]\npolicy = 'inspect'\n")
	harness.WantAll(t, s.Run("reload").WantCode(t, 0).Stdout, "removes 5 of", "held")
	s.deny("coder", 5)
	s.awaitOne("audit", "list", "--event", "alert")
}
