// Package egress is the proxy through which a sandbox reaches the hosts that its
// agent's rules name, with keys that the sandbox never holds.
//
// It runs as a process of its own, [Role], which has a proxy for each sandbox.
// Package keeper is the monitor's side, and protocol.go all that passes between them.
package egress

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/outward"
	"agent-supervisor/internal/pattern"
)

// A Policy is one agent's rules and keys under one configuration.
type Policy struct {
	agent string
	// rules has the most particular first, so that their order in the file
	// matters as little as it can.
	rules []rule
	// ownPorts are those on which the configuration has the supervisor listen.
	ownPorts []string
	company  *outward.Proxy
	// asks says that a person may admit what no rule does.
	asks bool

	// These are set on a copy of base for one connection.
	base *Policy
	has  clearance
}

type rule struct {
	config.Egress
	name string
	key  *credential
}

func (s *Settings) policy(agent string) *Policy {
	p := &Policy{agent: agent, ownPorts: s.OwnPorts, company: s.Company, asks: slices.Contains(s.Asking, agent)}
	keys := map[string]*credential{}
	for i, e := range s.Rules[agent] {
		if e.Credential != "" && keys[e.Credential] == nil {
			keys[e.Credential] = newCredential(e.Credential, s.Keys[e.Credential])
		}
		p.rules = append(p.rules, rule{e, "egress/" + strconv.Itoa(i+1), keys[e.Credential]})
	}
	slices.SortStableFunc(p.rules, func(a, b rule) int {
		return cmp.Or(
			cmp.Compare(len(strings.TrimPrefix(b.Host, "*")), len(strings.TrimPrefix(a.Host, "*"))),
			cmp.Compare(min(len(b.Credential), 1), min(len(a.Credential), 1)),
		)
	})
	return p
}

// A target is a clean host and a port.
type target struct {
	host string
	port int
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(t.port)) }

func parseTarget(authority string, defaultPort int) (target, error) {
	t := target{authority, defaultPort}
	if host, port, err := net.SplitHostPort(authority); err == nil {
		number, _ := strconv.ParseUint(port, 10, 32) // 0 if it is no number
		t = target{host, int(number)}
	}
	host, err := pattern.CleanHost(t.host)
	if err != nil {
		return t, refuse("egress/malformed", fmt.Errorf("%.100q cannot be a host: %w", t.host, err))
	}
	if t.port < 1 || t.port > 65535 {
		return t, refuse("egress/malformed", fmt.Errorf("%.100q names no port from 1 to 65535", authority))
	}
	return target{host, t.port}, nil
}

// A refusal is the proxy's no. Its text is shown to the sandbox.
type refusal struct {
	rule string
	error
}

func refuse(rule string, why error) error { return &refusal{rule, why} }

// rulesFor returns the rules that name a target, and refuses if there are none.
func (p *Policy) rulesFor(t target) ([]*rule, error) {
	found := p.usable(t)
	if len(found) == 0 {
		return nil, refuse("egress/host", fault.Errorf("no egress rule allows %s", t).
			Hintf("the operator can add [[agents.%s.egress]] with host = %q and port = %d", p.agent, t.host, t.port))
	}
	return found, nil
}

// tunnelRule returns the rule under which TLS to a target passes unread, or nil
// if its requests must be judged one by one.
func (p *Policy) tunnelRule(t target) (*rule, error) {
	rules, err := p.rulesFor(t)
	if err != nil || slices.ContainsFunc(rules, (*rule).Inspects) {
		return nil, err
	}
	return rules[0], nil
}

// A request is as much of one as the rules judge.
type request struct {
	target
	secure       bool
	method, path string
	upgrade      bool
}

// A grant says how an admitted request is sent.
type grant struct {
	*rule
	path string
	// keys may be put into the request.
	keys []*credential
	// secrets must not come back. A server may repeat a key on any of its
	// paths, so they are those of all of the target's rules.
	secrets [][]byte
}

func (p *Policy) judge(req request) (grant, error) {
	rules, err := p.rulesFor(req.target)
	if err != nil {
		return grant{}, err
	}
	path, pathErr := pattern.CleanPath(req.path)
	g := grant{path: req.path}
	socket := req.upgrade && req.method == http.MethodGet && slices.ContainsFunc(rules, func(r *rule) bool {
		return r.NamesWebSocket() && r.AdmitsPath(path)
	})
	if socket {
		req.method = config.WebSocket
	}
	var seen []*credential
	for _, r := range rules {
		if r.key != nil && !slices.Contains(seen, r.key) {
			seen, g.secrets = append(seen, r.key), append(g.secrets, r.key.forms...)
		}
		if (len(r.Methods) > 0 || socket) && !slices.Contains(r.Methods, req.method) || !r.AdmitsPath(path) {
			continue
		}
		g.rule = cmp.Or(g.rule, r)
		if len(r.Paths) > 0 {
			g.path = path.Escaped
		}
		// A key goes only the way that its own rule gives.
		if r.key != nil && r.Upstream == g.Upstream && r.CA == g.CA && !slices.Contains(g.keys, r.key) {
			g.keys = append(g.keys, r.key)
		}
	}
	switch {
	case g.rule == nil && pathErr != nil:
		return g, refuse("egress/malformed", fmt.Errorf("the path %.200q cannot be judged: %w", req.path, pathErr))
	case g.rule == nil && pattern.HasEncodedSlash(path.Escaped) && slices.ContainsFunc(rules, func(r *rule) bool { return r.EncodedSlash != "" }):
		return g, refuse("egress/request", fault.Errorf("no egress rule allows %.20s %.200s on %s, which has an encoded slash", req.method, path.Escaped, req.target).
			Hintf("the operator can add a rule for it, without encoded_slash, in [[agents.%s.egress]]", p.agent))
	case g.rule == nil:
		return g, refuse("egress/request", fault.Errorf("no egress rule allows %.20s %.200s on %s", req.method, path.Escaped, req.target).
			Hintf("the operator can add it to methods and paths in [[agents.%s.egress]]", p.agent))
	case len(g.keys) > 0 && !req.secure && (g.Upstream == "" || req.port == 443):
		return g, refuse("egress/plain", fault.Errorf("%s has a credential, which is not sent without TLS", req.target).Hint("use https://"))
	case req.upgrade && !socket && (len(g.Methods) > 0 || len(g.secrets) > 0):
		return g, refuse("egress/upgrade", fault.Errorf("a WebSocket to %s would escape its rule's methods, or carry its credential", req.target).
			Hintf("the operator can add %q to methods in [[agents.%s.egress]]", config.WebSocket, p.agent))
	}
	return g, nil
}

// hasKeys reports whether all of the named credentials may be sent.
func (g grant) hasKeys(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		return !slices.ContainsFunc(g.keys, func(key *credential) bool { return key.name == name })
	})
}

// confine removes the headers with which a client can have a server act on
// another request than the one judged.
func (g grant) confine(header http.Header) {
	if !g.Inspects() && len(g.keys) == 0 {
		return
	}
	for name := range header {
		// CGI servers read _ as -.
		switch strings.ToLower(strings.ReplaceAll(name, "_", "-")) {
		case "x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url", "x-forwarded-host", "x-host":
			delete(header, name)
		}
	}
}
