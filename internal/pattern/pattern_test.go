package pattern

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func TestPaths(t *testing.T) {
	for _, c := range []struct {
		rule, path string
		admitted   bool
	}{
		{"/v1/**", "/v1/a/b", true}, {"/v1/**", "/v1/", true}, {"/v1/**", "/v1", false}, {"/v1/**", "/v10/a", false},
		{"/v1/**", "//v1/./a", true}, {"/v1/**", "/%761/a", true}, {"/v1/**", "/v1/a%2Fb", true}, {"/v1/**", "/V1/a", false},
		{"/v1/**", "/v1/../a", false}, {"/v1/**", "/v1/%2E%2e/a", false}, {"/v1/**", "/v1/%252e%252e/a", false},
		{"/v1/**", "/v1/..;/a", false}, {"/v1/**", "/v1/..%5ca", false}, {"/v1/**", "/v1/a%00", false}, {"/v1/**", "/v1/%c0%ae", false},
		{"/r/*/issues", "/r/a/issues", true}, {"/r/*/issues", "/r/a/b/issues", false}, {"/r/*/issues", "/r/a%2fb/issues", false},
		{"/@s%2f*", "/@s%2fx", true}, {"/@s%2F*", "/%40s%2fx", true}, {"/@s%2f*/**", "/@s%2Fx/1.0.0", true}, {"/@s/**", "/@s%2fx", false},
		{"/@s%2f*", "/@t%2fx", false}, {"/@s%2f*", "/@s%2f", false}, {"/@s%2f*", "/@s%2f..", false}, {"/@s%2f*", "/@s%2f..%2f@t%2fx", false},
		{"/@s%2f*", "/@s%2fx%2fy", false}, {"/@s%2f*", "/@s%2fx%252fy", false}, {"/@s%2f*", "/@s%2fx%5cy", false}, {"/@s%2f*", "/@s/x", false},
		{"/a", "/a", true}, {"/a", "/a/", false}, {"/a", "/a%", false},
	} {
		if p, _ := CleanPath(c.path); p.Matches(c.rule) != c.admitted {
			t.Errorf("%s on %s: want %v", c.rule, c.path, c.admitted)
		}
	}
}

func TestScopesInRules(t *testing.T) {
	for rule, valid := range map[string]bool{"/@s%2f*": true, "/@s%2f*/**": true, "/@s*": false, "/*%2f*": false, "/@s%2f**": false} {
		if err := CheckPath(rule); (err == nil) != valid {
			t.Errorf("%s: %v", rule, err)
		}
	}
	for narrow, covered := range map[string]bool{"/@s%2fx": true, "/@s%2F*": true, "/@s%2fx%2f*": false, "/@s/x": false, "/*": false} {
		if PathCovers("/@s%2f*", narrow) != covered {
			t.Errorf("%s: want %v", narrow, covered)
		}
	}
}

func FuzzCleanPath(f *testing.F) {
	for _, seed := range []string{"/v1/a", "/v1/%2e%2e/x", "/v1/..%2f", "/v1//a/./", `/v1/a\..`, "/v1/%25%32%65", "/v1/%%32e"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := CleanPath(text)
		if err != nil {
			return
		}
		if again, err := CleanPath(p.Escaped); err != nil || again.Escaped != p.Escaped {
			t.Fatalf("%q is sent as %q, which reads as %q, %v", text, p.Escaped, again.Escaped, err)
		}
		// A server that decodes first and then resolves dots must stay beneath /v1.
		decoded, err := url.PathUnescape(p.Escaped)
		seen := path.Clean(strings.ReplaceAll(decoded, `\`, "/")) + "/"
		if p.Matches("/v1/**") && (err != nil || !strings.HasPrefix(seen, "/v1/")) {
			t.Fatalf("%q is admitted, and a server may read %q, %v", text, seen, err)
		}
	})
}

func TestHosts(t *testing.T) {
	for host, want := range map[string]string{
		"API.Example.com.": "api.example.com", "*.example.com": "*.example.com", "[::FFFF:1.2.3.4]": "1.2.3.4",
		"": "", "*": "", "a.*.com": "", "a..com": "", "a.com/x": "", "a.com:1": "", "u@a.com": "", "*.1.2.3.4": "", "\u212a.com": "", "fe80::1%lo": "",
	} {
		if got, err := Host(host); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", host, got, err)
		}
	}
}
