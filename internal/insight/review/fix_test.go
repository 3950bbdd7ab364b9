package review

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/redact"
	"agent-supervisor/policy"
)

func TestAFixAllowsOnlyWhatWasDenied(t *testing.T) {
	cfg := parse(t, "/s", "[agents.default] ; policy = 'inspect'")
	env := core.Environment(cfg.Agents["default"])
	for _, c := range []struct {
		argv          []string
		says, warning string
	}{
		{argv: []string{"rm", "a\"\n[[rule]]\u202e"}},
		{argv: []string{"bash", "-c", "true"}, warning: "It admits bash"},
		{argv: []string{"find", ".", "-delete"}, warning: "on purpose"},
		{argv: []string{"*", "x"}, says: "not the name of a program"},
		{argv: []string{"rm", redact.Mark}, says: "secret"},
		{argv: []string{"pwd"}, says: "denies none"},
	} {
		fix := FixFor(audit.Record{Agent: "default", Layer: audit.LayerPolicy, Stages: [][]string{c.argv}}, cfg)
		if !strings.Contains(fix.Advice, c.says) || !strings.Contains(strings.Join(fix.Warnings, ""), c.warning) || (fix.TOML == "") == (c.says == "") {
			t.Errorf("%q: got %+v", c.argv, fix)
		}
		if fix.TOML == "" {
			continue
		}
		fixed, err := loadBeside(cfg, fix.TOML)
		if err != nil || fixed.DecideArgv(c.argv, env).Decision == policy.Deny || fixed.DecideArgv(append(c.argv, "more"), env).Decision != policy.Deny {
			t.Errorf("%q: %v in %s", c.argv, err, fix.TOML)
		}
	}
}

func TestAFixOpensOnlyTheRequestThatWasRefused(t *testing.T) {
	cfg := parse(t, "/s", "[agents.default]")
	for _, c := range []struct{ rule, host, method, path, want string }{
		{"egress/host", "a.example", "", "", "a.example  "},
		{"egress/request", "a.example", "PUT", "/v1/x", "a.example PUT /v1/x"},
		{"egress/request", "a.example", "PUT", "/**", ""},
		{"egress/host", "*.example", "", "", ""},
		{"egress/host", "a\"]]", "", "", ""},
		{"egress/address", "inner.example", "", "", ""},
	} {
		fix := FixFor(audit.Record{
			Agent: "default", Layer: audit.LayerEgress, Rule: c.rule, Detail: map[string]string{"host": c.host, "port": "443", "method": c.method, "path": c.path},
		}, cfg)
		var got string
		for _, rule := range parse(t, "/s", "[agents.default] ; "+fix.TOML).Agents["default"].Egress {
			got += rule.Host + " " + strings.Join(rule.Methods, "") + " " + strings.Join(rule.Paths, "")
		}
		if got != c.want {
			t.Errorf("%+v: got %q from %+v", c, got, fix)
		}
	}
}
