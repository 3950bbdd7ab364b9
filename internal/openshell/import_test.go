package openshell

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
)

const anyBinary = "binaries: [{path: '/**'}]"

// policyOf puts endpoints in flow style into a file.
func policyOf(endpoints string) string {
	return "version: 1\nnetwork_policies:\n  p: {" + anyBinary + ", endpoints: [" + endpoints + "]}\n"
}

// load checks that a result is a configuration, and safe in a terminal.
func load(t *testing.T, r *Result) *config.Config {
	t.Helper()
	cfg, err := config.Restore("/c/s.toml", map[string][]byte{"/c/s.toml": []byte("state_dir = '/s'\n" + r.Config)})
	if err != nil || len(cfg.Agents) != 1 || len(cfg.Agents["default"].Egress) != r.Rules || escape.Text(r.Config) != r.Config {
		t.Fatalf("%v in:\n%s", err, r.Config)
	}
	return cfg
}

func imported(t *testing.T, text string) *Result {
	t.Helper()
	r, err := Import([]byte(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return r
}

func TestEndpoints(t *testing.T) {
	const (
		at   = "{host: a.example, port: 443, "
		rest = at + "protocol: rest, enforcement: enforce, "
	)
	for _, c := range [][3]string{
		{"{host: A.Example, port: 1, ports: [80, 0443]}", "a.example:80 /**; a.example:443 /**; ", ""},
		{"{host: '**.a.example', port: 443}", "*.a.example:443 /**; ", ""},
		{at + "tls: skip}", "a.example:443; ", ""},
		{at + "protocol: tcp}", "a.example:443 tcp; ", ""},
		{rest + "access: full}", "a.example:443 /**; ", ""},
		{rest + "access: read-only, path: /v1/**}", "a.example:443 GET HEAD OPTIONS /v1/**; ", ""},
		{rest + "rules: [allow: {method: get, path: /a/*}, allow: {method: GET, path: /b}]}", "a.example:443 GET /a/* /b; ", ""},
		{rest + "rules: [allow: {method: GET, path: '/**/info/refs*'}]}", "a.example:443 GET /*/info/refs /*/*/info/refs; ", "other than"},
		{at + "protocol: rest, access: read-only}", "a.example:443 GET HEAD OPTIONS /**; ", "enforcement: enforce"},
		{rest + "access: read-write, deny_rules: [{method: GET, path: /admin/**}]}", "a.example:443 OPTIONS POST PUT PATCH /**; ", "denies GET /admin/**"},
		{rest + "rules: [allow: {method: '*', path: /pub/**}], deny_rules: [{method: '*', path: /admin/**}]}", "a.example:443 /pub/**; ", ""},
		{rest + "access: full, credential_binding: {provider: x}}", "a.example:443 /**; ", "provider's key"},
		{rest + "access: read-only}, " + at + "}", "a.example:443 GET HEAD OPTIONS /**; ", "it would pass what p restricts"},
		{rest + "access: full}, " + at + "protocol: graphql, path: /graphql, access: read-only}", "", "judges that path"},
		{rest + "rules: [allow: {method: GET, path: /a, query: {k: v}}]}", "", "query or body"},
		{rest + "rules: [allow: {method: GET, path: '/a/*.json'}]}", "", "whole segment"},
		{rest + "rules: [allow: {method: GET}]}", "", "whole segment"},
		{rest + "rules: [allow: {method: websocket, path: /a}]}", "", "that method"},
		{rest + "}", "", "either access or rules"},
		{rest + "access: all}", "", "not known"},
		{at + "protocol: websocket, access: full}", "", "its messages"},
		{at + "allowed_ips: [10.0.0.0/8]}", "", "allowed_ips"},
		{"{host: '*.a.example', port: 443}", "", "one label"},
		{"{host: '**.com', port: 443}", "", "no host"},
		{"{host: 10.0.0.1, port: 443}", "", "upstream"},
		{"{host: a.example}", "", "no port"},
		{"{host: a.example, port: 6443}", "", "Kubernetes"},
	} {
		r, got := imported(t, policyOf(c[0])), ""
		for _, e := range load(t, r).Agents["default"].Egress {
			got += strings.Join(strings.Fields(fmt.Sprintf("%s:%d %s %s %s", e.Host, e.Port, e.Protocol, strings.Join(e.Methods, " "), strings.Join(e.Paths, " "))), " ") + "; "
		}
		if got != c[1] || !strings.Contains(r.Config, c[2]) || (c[2] == "") != (len(r.LeftOut) == 0) {
			t.Errorf("%s: got %q, and left out %v", c[0], got, r.LeftOut)
		}
	}
}

func TestEncodedSlash(t *testing.T) {
	const (
		at   = "{host: a.example, port: 443, "
		rest = at + "protocol: rest, access: full, "
	)
	for endpoints, want := range map[string]bool{
		rest + "allow_encoded_slash: true}":  true,
		rest + "allow_encoded_slash: false}": false,
		"{host: b.example, port: 443, protocol: rest, access: full, allow_encoded_slash: &true false}, " + rest + "allow_encoded_slash: *true}": false,
		rest + "allow_encoded_slash: yes}": false,
		rest + "}":                         false,
		at + "tls: skip}":                  true,
		at + "allow_encoded_slash: true}":  false,
		at + "}":                           false,
		rest + "allow_encoded_slash: true}, " + rest + "path: /a/**}": false,
	} {
		rules := load(t, imported(t, policyOf(endpoints))).Agents["default"].Egress
		for path, want := range map[string]bool{"/a/b%2Fc": want, "/a/b%2fc": want, "/a/b/c": true} {
			if got := slices.ContainsFunc(rules, func(e config.Egress) bool { return admits(e, request{"a.example", "GET", path, nil}) }); got != want {
				t.Errorf("%s admits %s: %v", endpoints, path, got)
			}
		}
	}
}

const whole = `version: 1
filesystem_policy: {include_workdir: true, read_only: [/usr, /var/log], read_write: [/tmp, /data]}
landlock: {compatibility: hard_requirement}
process: {run_as_user: 1500}
network_middlewares:
  guard: {middleware: x/y, endpoints: {include: ["*.guarded.example"], exclude: [open.guarded.example]}}
network_policies:
  "tools\n[agents.evil]\e[2J\u202e":
    endpoints: &hosts
      - {host: a.guarded.example, port: 443}
      - {host: open.guarded.example, port: 443}
      - {host: "x\"\nport = 1", port: 443}
    binaries:
      - path: /usr/bin/curl
      - path: /opt/**
      - path: /tmp/tool
      - path: "/a\"]\nx = [\""
  nobody:
    endpoints: *hosts
`

func TestAWholeFile(t *testing.T) {
	r := imported(t, whole)
	cfg := load(t, r)
	agent := cfg.Agents["default"]
	if got := fmt.Sprint(cfg.Require, agent.Access, agent.Mounts, r.Rules, agent.Egress[0].Host, agent.Egress[0].Programs); got != "[landlock]scratch[] 1open.guarded.example[/usr/bin/curl]" {
		t.Errorf("got %s from:\n%s", got, r.Config)
	}
	for _, part := range []string{"/var/log", "/data", "run_as_user", "middleware", "/opt/**", "/tmp/tool", "none of its binaries"} {
		if !strings.Contains(fmt.Sprint(r.LeftOut), part) || !strings.Contains(r.Config, part) {
			t.Errorf("%s is not listed in:\n%s", part, r.Config)
		}
	}
	if saved := imported(t, "\ufeff"+strings.ReplaceAll(whole, "\n", "\r\n")); saved.Config != r.Config {
		t.Errorf("with a BOM and CRLF:\n%s", saved.Config)
	}
}

func TestRefusals(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 9 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	for text, want := range map[string]string{
		"":                                     "empty",
		"version: 2":                           "version: 1",
		"version: 1\n---\nversion: 1":          "more than one",
		"version: 1\nversion: 1":               "repeated",
		"version: 1\nnetwork_policies: {~: 1}": "no plain name",
		"version: 1\nprocess: [":               "line 2",
		"version: 1\nprocess: 5":               "line 2: the schema has no place",
		policyOf("{deny: [a]}"):                "line 3: field deny is not known",
		policyOf("{port: 443.5}"):              "not a number",
		policyOf("{port: 65536}"):              "not a number",
		"a: " + strings.Repeat("a", maxText+1): "8 KiB",
		"a: &a [*a]":                           "nested",
		"a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40): "nested",
		laughs:                       "with its aliases",
		strings.Repeat("#", 1<<20+1): "1 MiB",
		policyOf("{ports: [" + strings.Repeat("1, ", maxEntries+1) + "]}"):          "once for each port",
		policyOf("{host: a.example, ports: [" + strings.Repeat("1, ", 1001) + "]}"): "1000 rules",
	} {
		if _, err := Import([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "hint: ") {
			t.Errorf("%.60q: want %q, got %v", text, want, err)
		}
	}
}

func FuzzImport(f *testing.F) {
	f.Add(whole)
	f.Add(policyOf("{host: '**.a.example', ports: [443], protocol: rest, path: /a/**, rules: [allow: {method: GET, path: /**/b*}], deny_rules: [{method: PUT, path: '/a/{b,c}'}]}"))
	f.Add(policyOf("{host: a.example, port: 22, protocol: tcp}"))
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := Import([]byte(text)); err == nil {
			load(t, r)
		}
	})
}
