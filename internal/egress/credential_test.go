package egress

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
)

func TestTheKeyGoesInOneHeaderOfOneRule(t *testing.T) {
	w := newWorld(t, inspected+`, {host = "api.example.com", paths = ["/open"], ca_file = "ca.pem"}`, nil)
	seen := w.want("egress/1", "GET", "https://api.example.com/v1/a?"+placeholder, "Authorization: Bearer "+placeholder, "X-Other: "+placeholder)
	if seen.Header.Get("Authorization") != "Bearer "+testKey || seen.Header.Get("X-Other") != placeholder || seen.URL.RawQuery != placeholder {
		t.Errorf("the server saw %v %v", seen.URL, seen.Header)
	}
	basic := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+placeholder))
	if _, password, _ := w.want("egress/1", "GET", "https://api.example.com/v1/a", basic).BasicAuth(); password != testKey {
		t.Errorf("the password was %q", password)
	}
	if got := w.want("egress/2", "GET", "https://api.example.com/open", "Authorization: "+placeholder).Header.Get("Authorization"); got != placeholder {
		t.Errorf("another rule sent %q", got)
	}
	w.with(func() {
		if text := fmt.Sprint(w.records); strings.Contains(text, testKey) {
			t.Error(text)
		}
	})
}

func TestEchoesAreRedacted(t *testing.T) {
	w := newWorld(t, inspected, func(rw http.ResponseWriter, r *http.Request) {
		echo := "<" + r.Header.Get("Authorization") + "> sk-ca"
		switch r.URL.Path {
		case "/v1/header":
			rw.Header().Set("X-Echo", echo)
			rw.Header().Set("X-"+testKey, "name")
		case "/v1/trailer":
			_ = http.NewResponseController(rw).Flush()
			rw.Header().Set(http.TrailerPrefix+"X-Echo", echo)
		case "/v1/chunks":
			for i := range len(echo) {
				_, _ = io.WriteString(rw, echo[i:i+1])
				_ = http.NewResponseController(rw).Flush()
			}
		case "/v1/gzip":
			rw.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(rw)
			_, _ = io.WriteString(zipped, echo)
			_ = zipped.Close()
		case "/v1/unknown":
			rw.Header().Set("Content-Encoding", "br")
			fallthrough
		default:
			_, _ = io.WriteString(rw, echo)
		}
	})
	for _, path := range []string{"body", "header", "trailer", "chunks", "gzip"} {
		got := w.do("GET", "https://api.example.com/v1/"+path, "Authorization: "+placeholder)
		if !strings.Contains(got, "<[redacted]****************> sk-ca") || strings.Contains(strings.ToLower(got), testKey) {
			t.Errorf("%s: %s", path, got)
		}
	}
	for _, user := range []string{"a:", "ab:", "abc:"} {
		got := w.do("GET", "https://api.example.com/v1/body", "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(user+placeholder)))
		if !strings.Contains(got, "[redacted]") {
			t.Errorf("%s %s", user, got)
		}
	}
	if got := w.do("GET", "https://api.example.com/v1/unknown", "Authorization: "+placeholder); !strings.HasPrefix(got, "403") {
		t.Error(got)
	}
}

func TestWhatIsHeldBackSaysNothingOfTheKey(t *testing.T) {
	r := secrets{[]byte(testKey)}
	for text, want := range map[string]int{"x sk-ca": 5, "x sk-cb": 5, "x 12345": 5, "data: sk-ca\n": 0, `{"a":"sk-ca"}`: 0, strings.Repeat("s", 99): len(testKey) - 1} {
		if got := r.undecided([]byte(text)); got != want {
			t.Errorf("%q: %d bytes are held back, want %d", text, got, want)
		}
	}
}

func TestABareRuleDoesNotLetAKeyBeRedirected(t *testing.T) {
	w := newWorld(t, `{host = "api.example.com", ca_file = "ca.pem"}, `+strings.Replace(inspected, "api.", "*.", 1), nil)
	seen := w.want("egress/1", "GET", "https://api.example.com/v1/a", "Authorization: "+placeholder, "X-HTTP-Method-Override: DELETE")
	if seen.Header.Get("Authorization") != testKey || seen.Header.Get("X-Http-Method-Override") != "" {
		t.Errorf("the server saw %v", seen.Header)
	}
}

func TestAKeyInTheQuery(t *testing.T) {
	const key, escaped = "canary+0123/456789=abcdef", "canary%2B0123%2F456789%3Dabcdef"
	w := newWorld(t, inspected, func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Link", r.RequestURI)
		_, _ = io.WriteString(rw, r.URL.Query().Get("key"))
	})
	w.write("key", key)
	cfg, err := config.Load(w.write("supervisor.toml",
		"state_dir = 'state'\n[credentials.key]\nfile = 'key'\nenv = 'KEY'\nquery = 'key'\n[agents.default]\negress = ["+inspected+"]\n"))
	check(t, err)
	w.policy.Store(ReadSettings(cfg).policy("default"))
	const address = "https://api.example.com/v1/a?q=" + placeholder + "&key=" + placeholder + "&a=%20"
	seen := w.want("egress/1", "GET", address, "Authorization: "+placeholder)
	if seen.URL.RawQuery != "q="+placeholder+"&key="+escaped+"&a=%20" || seen.Header.Get("Authorization") != placeholder {
		t.Errorf("the server saw %v %v", seen.URL, seen.Header)
	}
	got := w.do("GET", address)
	w.with(func() {
		if text := got + fmt.Sprint(w.records); strings.Contains(text, "canary") || strings.Count(got, "[redacted]") != 2 {
			t.Error(text)
		}
	})
}
