package egress

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// A credential is a key and the placeholder that stands for it in a sandbox.
type credential struct {
	Key
	name, placeholder string
	// forms holds the key as it can appear in a request that the proxy sent.
	forms [][]byte
}

func newCredential(name string, key Key) *credential {
	c := &credential{Key: key, name: name, placeholder: "supervisor-" + name + "-placeholder"}
	if len(c.Value) < config.ShortestSecret {
		return c
	}
	c.forms = [][]byte{[]byte(c.Value)}
	if escaped := url.QueryEscape(c.Value); c.Query != "" && escaped != c.Value {
		c.forms = append(c.forms, []byte(escaped))
	}
	// In a Basic header the key follows a name of any length, so there are three
	// encodings. The characters that it shares with its neighbours are left out.
	for offset := range 3 {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), c.Value...))
		c.forms = append(c.forms, []byte(encoded[(offset*8+5)/6:(offset+len(c.Value))*8/6]))
	}
	return c
}

// insert puts the key in the placeholder's place, in its one header or parameter,
// and reports whether the placeholder was there.
func (c *credential) insert(r *http.Request) (found bool, _ error) {
	if c.Query != "" {
		r.URL.RawQuery, found = c.inQuery(r.URL.RawQuery)
	} else {
		found = c.inHeader(r.Header)
	}
	if found && c.Value == "" {
		// The cause names a file of the host's, which is not for the sandbox.
		return false, refuse("egress/credential", fault.Errorf("the key of credential %q cannot be read", c.name).
			Hint("the operator can run: supervisor doctor"))
	}
	return found, nil
}

// inQuery leaves the other parameters as they were written, and in their order.
func (c *credential) inQuery(query string) (string, bool) {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		if plain, _ := url.QueryUnescape(pair); plain == c.Query+"="+c.placeholder {
			pairs[i] = c.Query + "=" + url.QueryEscape(c.Value)
			return strings.Join(pairs, "&"), true
		}
	}
	return query, false
}

func (c *credential) inHeader(header http.Header) bool {
	values := header[c.Header]
	for i, text := range values {
		wrap := func(text string) string { return text }
		if scheme, token, _ := strings.Cut(text, " "); strings.EqualFold(scheme, "Basic") {
			if pair, err := base64.StdEncoding.DecodeString(token); err == nil {
				text = string(pair)
				wrap = func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
			}
		}
		if strings.Contains(text, c.placeholder) {
			values[i] = wrap(strings.Replace(text, c.placeholder, c.Value, 1))
			return true
		}
	}
	return false
}
