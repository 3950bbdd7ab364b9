package openshell

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

const (
	// maxEntries bounds the endpoints and their rules, once for each port, since
	// each is compared with all.
	maxEntries  = 2000
	maxPrograms = 64
)

// A site is an endpoint on one port.
type site struct {
	*endpoint
	policy, where string
	port          int
	hosts         outline
	denials       []denial
}

// A denial holds all that a restriction could refuse. With no method, it has all.
type denial struct {
	method, why string
	paths       outline
}

func (d denial) refuses(method string) bool {
	return method == d.method || method == "HEAD" && d.method == "GET"
}

// A permit is one path of ours. With no methods, it has all.
type permit struct {
	methods []string
	path    string
}

// readsMessages reports whether an endpoint is of GraphQL, MCP, WebSocket or the like.
func (e *endpoint) readsMessages() bool {
	return !slices.Contains([]string{"", "tcp", "rest"}, e.Protocol)
}

// restricts reports whether an endpoint says anything about requests.
func (e *endpoint) restricts() bool {
	return e.Protocol != "" && e.Protocol != "tcp" || e.Access+e.Path != "" || e.Rules != nil || e.DenyRules != nil
}

// refusesEncodedSlash reports whether OpenShell does. It reads the requests even to an
// endpoint that says nothing of them, unless told to leave TLS alone.
func (s *site) refusesEncodedSlash() bool {
	if !s.restricts() {
		return s.Protocol != "tcp" && s.TLS != "skip"
	}
	// An alias has its anchor's tag, but its name for a value.
	return s.Protocol == "" || s.EncodedSlash.Kind != yaml.ScalarNode || s.EncodedSlash.ShortTag() != "!!bool" || s.EncodedSlash.Value != "true"
}

func readSites(doc *document) (sites []site, err error) {
	entries := 0
	for _, m := range doc.Middlewares {
		entries += len(m.Endpoints.Include) + len(m.Endpoints.Exclude)
	}
	for _, name := range slices.Sorted(maps.Keys(doc.Policies)) {
		for i := range doc.Policies[name].Endpoints {
			e := &doc.Policies[name].Endpoints[i]
			e.Protocol = strings.ToLower(e.Protocol)
			ports := e.Ports
			if len(ports) == 0 {
				ports = []number{e.Port}
			}
			if entries += len(ports) * (1 + len(e.Rules) + len(e.DenyRules)); entries > maxEntries {
				return nil, fault.Errorf("it has more than %d endpoints and rules, counted once for each port", maxEntries).Hint("split the policy")
			}
			for _, port := range ports {
				s := site{endpoint: e, policy: name, port: int(port), hosts: hostOutline(e.Host)}
				s.where = fmt.Sprintf("network_policies.%.64s, %.260s:%d", name, cmp.Or(e.Host, "any host"), port)
				s.denials = s.readDenials()
				sites = append(sites, s)
			}
		}
	}
	return sites, nil
}

// readDenials returns what an endpoint may take from any rule for its host and port.
func (s site) readDenials() (denials []denial) {
	if s.readsMessages() {
		return []denial{{"", fmt.Sprintf("a %.32s endpoint of %.64s judges that path", s.Protocol, s.policy), pathOutline(s.Path)}}
	}
	for _, m := range s.DenyRules {
		d := denial{strings.ToUpper(m.Method), fmt.Sprintf("%.64s denies %.32s %.200s, and a rule has no exceptions", s.policy, m.Method, m.Path), pathOutline(m.Path)}
		if m.readsBody() || !validMethod(d.method) {
			d.method = ""
		}
		denials = append(denials, d)
	}
	return denials
}

// validMethod leaves out the word that would open a WebSocket here, and no request there.
func validMethod(method string) bool {
	return method != "" && len(method) <= 32 && method != "CONNECT" && method != config.WebSocket && strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") == ""
}

func (r *Result) network(doc *document) error {
	sites, err := readSites(doc)
	if err != nil {
		return err
	}
	programs, filters := map[string][]string{}, readFilters(doc)
	for _, s := range sites {
		if _, read := programs[s.policy]; !read {
			programs[s.policy] = r.programs(s.policy, doc.Policies[s.policy])
		}
		// OpenShell also matches a program by its ancestors, so any two of its
		// policies may apply to one connection.
		var neighbours []*site
		for i := range sites {
			if sites[i].port == s.port && sites[i].hosts.meets(s.hosts) {
				neighbours = append(neighbours, &sites[i])
			}
		}
		host, why := narrowHost(s.Host)
		rule := config.Egress{Host: host, Port: s.port, Programs: programs[s.policy]}
		if rule.Programs != nil && len(rule.Programs) == 0 {
			why = "none of its binaries is carried over"
		}
		if why = cmp.Or(s.obstacle(neighbours), why, s.filtered(filters)); why != "" {
			r.omit(s.where, "%s", why)
		} else {
			r.add(s, rule, neighbours)
		}
	}
	return nil
}

// programs returns nil for all, and an empty list for none.
func (r *Result) programs(name string, p networkPolicy) []string {
	programs, where := []string{}, fmt.Sprintf("network_policies.%.64s", name)
	for _, binary := range p.Binaries {
		if binary.Path == "/**" || binary.Path == "**" {
			return nil
		}
	}
	for _, binary := range p.Binaries {
		switch {
		case slices.Contains(programs, binary.Path):
		case !fixedProgram(binary.Path):
			r.omit(where, "the binary %.200s: a rule takes whole paths, outside the writable folders", binary.Path)
		case len(programs) == maxPrograms:
			r.omit(where, "the binaries after the first %d", maxPrograms)
		default:
			programs = append(programs, binary.Path)
		}
	}
	return programs
}

// obstacle says why no rule can stand for a site, or nothing.
func (s site) obstacle(neighbours []*site) string {
	switch {
	case s.readsMessages():
		return fmt.Sprintf("protocol %.32s is judged by its messages, which the proxy does not read", s.Protocol)
	case s.port == 0:
		return "it has no port"
	case slices.Contains([]int{2379, 2380, 6443, 10250, 10255}, s.port):
		return "OpenShell blocks this port of Kubernetes"
	case len(s.AllowedIPs) > 0:
		return "a rule cannot hold a name to allowed_ips; a private host needs a rule with upstream"
	case s.Protocol == "tcp" && (s.restricts() || strings.Contains(s.Host, "*")):
		return "a tcp rule has one host, and says nothing of requests"
	case s.restricts() && (s.Access == "") == (len(s.Rules) == 0):
		return "it needs either access or rules"
	}
	for _, other := range neighbours {
		if len(other.AllowedIPs) > 0 || !s.restricts() && other.restricts() {
			return fmt.Sprintf("it would pass what %.64s restricts on the same host and port", other.policy)
		}
	}
	return ""
}

// A filter is some hosts whose requests a middleware may stop or rewrite.
type filter struct {
	hosts  outline
	except map[string]bool
}

func readFilters(doc *document) (filters []filter) {
	for _, m := range doc.Middlewares {
		except := map[string]bool{}
		for _, host := range m.Endpoints.Exclude {
			except[host] = true
		}
		for _, glob := range m.Endpoints.Include {
			filters = append(filters, filter{hostOutline(glob), except})
		}
	}
	return filters
}

func (s site) filtered(filters []filter) string {
	if slices.ContainsFunc(filters, func(f filter) bool { return f.hosts.meets(s.hosts) && !f.except[s.Host] }) {
		return "its requests pass a middleware"
	}
	return ""
}

// add gives a site one rule for each set of methods.
func (r *Result) add(s site, rule config.Egress, neighbours []*site) {
	if !s.Binding.IsZero() || s.Signing != "" || s.RewriteBody || s.RewriteSockets {
		r.omit(s.where, "its provider's key, with any signing or rewriting; add a [credentials] table")
	}
	if s.Protocol == "tcp" {
		rule.Protocol = "tcp"
	}
	if s.Protocol != "tcp" && slices.ContainsFunc(neighbours, (*site).refusesEncodedSlash) {
		if rule.EncodedSlash = "deny"; !s.refusesEncodedSlash() {
			r.omit(s.where, "paths with %%2F, which another endpoint on the same host and port refuses")
		}
	}
	if !s.restricts() {
		if rule.EncodedSlash != "" {
			rule.Paths = []string{"/**"}
		}
		r.rules = append(r.rules, namedRule{s.policy, rule})
		return
	}
	if s.Enforcement != "enforce" || s.Protocol == "" {
		r.omit(s.where, "requests outside its rules, which OpenShell lets pass without protocol and \"enforcement: enforce\"")
	}
	first := len(r.rules)
	for _, p := range r.permits(s) {
		p, left := r.subtract(s, p, neighbours)
		if !left {
			continue
		}
		i := slices.IndexFunc(r.rules[first:], func(known namedRule) bool { return slices.Equal(known.Methods, p.methods) })
		if i < 0 {
			rule.Methods = p.methods
			i, r.rules = len(r.rules)-first, append(r.rules, namedRule{s.policy, rule})
		}
		if known := &r.rules[first+i]; !slices.Contains(known.Paths, p.path) {
			known.Paths = append(known.Paths, p.path)
		}
	}
}

// permits returns what a site allows, before any denial.
func (r *Result) permits(s site) (permits []permit) {
	scope, wholeScope := narrowPath(cmp.Or(s.Path, "**"))
	allow := func(methods []string, what, glob string) {
		paths, whole := narrowPath(glob)
		paths, wholeShare := within(paths, scope)
		if len(paths) == 0 {
			r.omit(s.where, "%s: a rule's path has * only for a whole segment, and ** only at its end", what)
		} else if !whole || !wholeScope || !wholeShare {
			r.omit(s.where, "%s, other than %s", what, strings.Join(paths, " and "))
		}
		for _, path := range paths {
			permits = append(permits, permit{methods, path})
		}
	}
	presets := map[string][]string{"full": nil, "read-only": {"GET", "HEAD", "OPTIONS"}, "read-write": {"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH"}}
	if methods, known := presets[s.Access]; known {
		allow(methods, fmt.Sprintf("%s access to %.200s", s.Access, s.Path), "**")
	} else if s.Access != "" {
		r.omit(s.where, "access %.32s is not known", s.Access)
	}
	for _, entry := range s.Rules {
		m := entry.Allow
		switch what, method := fmt.Sprintf("%.32s %.200s", m.Method, m.Path), strings.ToUpper(m.Method); {
		case len(m.Query) > 0 || m.readsBody():
			r.omit(s.where, "%s: it depends on the query or body, which a rule does not judge", what)
		case method == "*":
			allow(nil, what, m.Path)
		case validMethod(method) && len(method) == len(m.Method):
			allow([]string{method}, what, m.Path)
		default:
			r.omit(s.where, "%s: a rule cannot have that method", what)
		}
	}
	return permits
}

// subtract takes from a permit each method that is denied anywhere on its path.
func (r *Result) subtract(s site, p permit, neighbours []*site) (_ permit, left bool) {
	paths := outlineOf(p.path)
	for _, other := range neighbours {
		for _, d := range other.denials {
			spared := d.method != "" && p.methods != nil && !slices.ContainsFunc(p.methods, d.refuses)
			if spared || !d.paths.meets(paths) {
				continue
			}
			if d.method == "" {
				r.omit(s.where, "%s %.200s: %s", cmp.Or(strings.Join(p.methods, ", "), "all of"), p.path, d.why)
				return p, false
			}
			if p.methods == nil {
				p.methods = []string{"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"}
			}
			r.omit(s.where, "%s %.200s: %s", d.method, p.path, d.why)
			if p.methods = slices.DeleteFunc(slices.Clone(p.methods), d.refuses); len(p.methods) == 0 {
				return p, false
			}
		}
	}
	return p, true
}
