package channels

import (
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestWeakWrongAndChangedTokensAreTold(t *testing.T) {
	s := newSite(t)
	s.Write("http.token", "x\n")
	s.serve(httpTable)
	harness.WantAll(t, s.Run("doctor").Stdout, "the token is weak", "http.token")
	s.http().do("GET", "/v1/health", "").want(200)
	s.http().with("wrong").do("GET", "/v1/health", "", "X-Forwarded-For", "192.0.2.1").want(401)
	denials := s.Run("audit", "denials", "--json").Stdout
	harness.WantAll(t, denials, `"peer":"127.0.0.1:`)
	wantNone(t, denials, "192.0.2.1")

	changes := func() int { return strings.Count(s.Run("audit", "list", "--json").Stdout, `"status":"token changed"`) }
	s.reload(httpTable)
	wantEqual(t, "changes after a reload with none", changes(), 0)
	s.Write("http.token", "e2b_abcdefgabcdefgabcdefg\n")
	s.reload(httpTable)
	wantEqual(t, "changes after one", changes(), 1)
	harness.WantAll(t, s.service.Stop().Stderr, "shorter than 16", "repeats")

	s.Write("http.token", "canary-7Kq2vXw9LmPz4RtY\n")
	s.service = s.Serve()
	wantEqual(t, "changes after one while stopped", changes(), 2)
	wantNone(t, s.Run("doctor").Stdout+s.Run("audit", "list", "--json").Stdout+s.service.Stop().Stderr, "is weak", "canary")
}

const scraped = httpTable + "metrics_token_file = 'metrics.token'\n[agents.coder]\npolicy = 'inspect'\n"

func TestTheMetricsTokenOpensNothingElse(t *testing.T) {
	s := newSite(t).serve(scraped)
	s.Run("exec", "--agent", "coder", "--", "rm", "x").WantCode(t, 126)
	scraper := s.client("http", "metrics.token")
	scraper.do("GET", "/metrics", "").want(200, `supervisor_denials_total{layer="policy"} 1`,
		`supervisor_agent_denials_total{agent="coder",layer="policy"} 1`, `supervisor_agent_denials_total{agent="default",layer="policy"} 0`,
		`supervisor_agent_commands_total{agent="coder",status="denied"} 1`)
	s.http().do("GET", "/metrics", "").want(200)
	scraper.with("").do("GET", "/metrics", "").want(401)
	for _, path := range []string{"/v1/health", "/v1/models", "/metrics/../v1/models"} {
		scraper.do("GET", path, "").want(401)
	}
	scraper.post("/v1/exec", `{"command":"ls"}`).want(401)
	scraper.post("/v1/ask", task("hello")).want(401)

	s.Write("metrics.token", s.secret("http.token"))
	s.Run("reload").WantError(t, "more than read metrics")
	s.reload(httpTable)
	scraper.do("GET", "/metrics", "").want(401)
}

func TestMetricsPassPromtool(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		t.Skip("this needs promtool, from Debian's package prometheus")
	}
	s := newSite(t).serve(scraped)
	s.Run("exec", "--agent", "coder", "--", "rm", "x")
	s.Run("exec", "--agent", "coder", "--yes", "--", "ls").WantCode(t, 0)
	check := exec.Command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(s.client("http", "metrics.token").do("GET", "/metrics", "").want(200).body)
	if out, err := check.CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("%v: %s", err, out)
	}
}
