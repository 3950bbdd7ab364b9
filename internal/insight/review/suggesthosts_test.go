package review

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/policy"
)

func TestSuggestedHostsLoadAndAreNotSuggestedAgain(t *testing.T) {
	records := func(yield func(audit.Record, error) bool) {
		for line := range strings.SplitSeq("approved yes.example,approved gone.example,revoked gone.example,egress/host once.example,"+
			"egress/host twice.example,egress/host twice.example,approved inner.example,egress/address inner.example,approved a\"]],"+
			"approved pinned.example 10.0.0.1:80,approved forged.example 10.0.0.2:80", ",") {
			words := append(strings.Fields(line), "")
			r := audit.Record{Event: audit.EventApproval, Status: words[0], Approver: "someone"}
			if strings.HasPrefix(line, "egress/") {
				r = audit.Record{Event: audit.EventEgress, Decision: "deny", Rule: words[0]}
			}
			r.Agent, r.Detail = "default@/project", map[string]string{"host": words[1], "port": "443", "upstream": words[2]}
			if !yield(r, nil) {
				return
			}
		}
	}
	suggest := func(text string) (*config.Agent, Suggested) {
		a, got := parse(t, "/s", text).Agents["default"], Suggested{TOML: "version = 1\n"}
		if err := got.AddHosts(t.Context(), records, a, 2); err != nil {
			t.Fatal(err)
		}
		return a, got
	}
	const before = "[[agents.default.egress]] ; host = 'pinned.example' ; upstream = '10.0.0.1:80' ; paths = ['/a'] ; decision = 'ask' ; "
	_, first := suggest(before)
	after, second := suggest(before + first.EgressTOML)
	var rules []string
	for _, r := range after.Egress[1:] {
		rules = append(rules, r.Host+r.Upstream+strings.Join(r.Paths, "")+"="+r.Decision)
	}
	if got := strings.Join(rules, " "); got != "pinned.example10.0.0.1:80/a= yes.example= twice.example=ask" || strings.Contains(second.EgressTOML, "[[") {
		t.Errorf("got %s, and then %s", got, second.EgressTOML)
	}
	if _, err := policy.Load("/p.toml", func(string) ([]byte, error) { return []byte(first.TOML), nil }); err != nil || !strings.Contains(first.TOML, "yes.example") {
		t.Errorf("%v in %s", err, first.TOML)
	}
}

func TestAnAnswerAboutSSHSuggestsATCPRule(t *testing.T) {
	for port, tcp := range map[int]bool{22: true, 443: false} {
		h := &HostSuggestion{Host: "git.example", Port: port, Approved: 1}
		if !h.judge(parse(t, "/s", "").Agents["default"], 1) || h.rules[0].TCP() != tcp {
			t.Errorf("port %d: got %+v", port, h.rules)
		}
	}
}
