package openshell

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/pattern"
)

// A request is made by a program, which another has started.
type request struct {
	host, method, path string
	programs           []string
}

// A model decides as OpenShell's source does, sharing nothing with the importer
// but the schema. With crossing, * in a path passes a slash, as its reference says.
type model struct {
	crossing bool
	compiled map[string]*regexp.Regexp
}

func (m model) glob(glob, separator, text string) bool {
	if m.compiled[separator+glob] == nil {
		one := "[^" + separator + "]"
		if m.crossing && separator == "/" {
			one = "."
		}
		expression := strings.NewReplacer(`/\*\*/`, "/(.*/)?", `\*\*`, ".*", `\*`, one+"*", `\?`, one).Replace(regexp.QuoteMeta(glob))
		m.compiled[separator+glob] = regexp.MustCompile("^" + expression + "$")
	}
	return m.compiled[separator+glob].MatchString(text)
}

func (m model) matches(rule matcher, r request) bool {
	return (rule.Method == "*" || rule.Method == r.method || rule.Method == http.MethodGet && r.method == http.MethodHead) && m.glob(rule.Path, "/", r.path)
}

func (m model) admits(doc *document, r request) bool {
	var reached, inspected, allowed, denied bool
	for _, p := range doc.Policies {
		if binary := p.Binaries[0].Path; !m.glob(binary, "/", r.programs[0]) && !m.glob(binary, "/", r.programs[1]) {
			continue
		}
		for _, e := range p.Endpoints {
			if !m.glob(e.Host, ".", r.host) {
				continue
			}
			reached, inspected = true, inspected || e.Protocol != ""
			if e.Path != "" && !m.glob(e.Path, "/", r.path) {
				continue
			}
			if strings.Contains(r.path, "%2F") && e.TLS != "skip" && (e.Protocol == "" || e.EncodedSlash.Value != "true") {
				return false
			}
			denied = denied || e.Protocol == "graphql" || slices.ContainsFunc(e.DenyRules, func(d matcher) bool { return m.matches(d, r) })
			allowed = allowed || e.Access == "full" || e.Access == "read-only" && (r.method == "GET" || r.method == "HEAD")
			for _, rule := range e.Rules {
				allowed = allowed || rule.Allow.Query == nil && m.matches(rule.Allow, r)
			}
		}
	}
	return reached && (!inspected || allowed && !denied)
}

func admits(e config.Egress, r request) bool {
	path, _ := pattern.CleanPath(r.path)
	return pattern.HostCovers(e.Host, r.host) && (e.Methods == nil || slices.Contains(e.Methods, r.method)) &&
		e.AdmitsPath(path) &&
		(e.Programs == nil || slices.Contains(r.programs, e.Programs[0]))
}

func TestNeverWider(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(words string) string {
		list := strings.Split(words, "|")
		return list[rng.IntN(len(list))]
	}
	path := func(segments string) (text string) {
		for range 1 + rng.IntN(3) {
			text += "/" + pick(segments)
		}
		return text
	}
	glob := func() string { return "'" + path("a|a|b|ab|*|*|**|**|a*|*b|?") + "'" }
	rule := func() string {
		return "{method: " + pick("GET|HEAD|POST|'*'") + ", path: " + glob() + pick("||||, query: {k: v}") + "}"
	}
	models := []model{{false, map[string]*regexp.Regexp{}}, {true, map[string]*regexp.Regexp{}}}
	admitted := 0
	for range 600 {
		text := "version: 1\nnetwork_policies:\n"
		for i := range 1 + rng.IntN(3) {
			requests := pick("access: full|access: read-only|rules: [allow: " + rule() + ", allow: " + rule() + "]")
			rest := "protocol: rest, " + requests + pick("||, path: "+glob()) + pick("|, deny_rules: ["+rule()+"]") + pick("|, allow_encoded_slash: true")
			text += fmt.Sprintf("  p%d: {binaries: [path: '%s'], endpoints: [{host: '%s', port: 443, %s}]}\n", i, pick("/**|/bin/a|/bin/b|/bin/*"),
				pick("a.x.test|a.x.test|b.x.test|*.x.test|**.x.test|a*.x.test"), []string{rest, rest, rest, pick("|tls: skip"), "protocol: graphql, access: full, path: " + glob()}[rng.IntN(5)])
		}
		doc, _ := parse([]byte(text))
		result := imported(t, text)
		rules := load(t, result).Agents["default"].Egress
		for range 150 {
			r := request{pick("a.x.test|a.x.test|b.x.test|a.b.x.test|x.test"), pick("GET|HEAD|POST|DELETE"), path("a|a|a|b|b|b|ab|ab|ab|a%2Fb") + pick("|||/"), []string{pick("/bin/a|/bin/b|/c"), pick("/bin/a|/c")}}
			if !slices.ContainsFunc(rules, func(e config.Egress) bool { return admits(e, r) }) {
				continue
			}
			if admitted++; !models[0].admits(doc, r) || !models[1].admits(doc, r) {
				t.Fatalf("%+v is admitted by\n%s\nand not by\n%s", r, result.Config, text)
			}
		}
	}
	if admitted < 3000 {
		t.Errorf("only %d requests were admitted", admitted)
	}
}
