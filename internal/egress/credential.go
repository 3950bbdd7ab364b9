package egress

import (
	"encoding/base64"
	"net/http"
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
	// In a Basic header the key follows a name of any length, so there are three
	// encodings. The characters that it shares with its neighbours are left out.
	for offset := range 3 {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), c.Value...))
		c.forms = append(c.forms, []byte(encoded[(offset*8+5)/6:(offset+len(c.Value))*8/6]))
	}
	return c
}

// insert puts the key in the placeholder's place, in its one header, and reports
// whether the placeholder was there.
func (c *credential) insert(header http.Header) (bool, error) {
	values := header[c.Header]
	for i, text := range values {
		wrap := func(text string) string { return text }
		if scheme, token, _ := strings.Cut(text, " "); strings.EqualFold(scheme, "Basic") {
			if pair, err := base64.StdEncoding.DecodeString(token); err == nil {
				text = string(pair)
				wrap = func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
			}
		}
		if !strings.Contains(text, c.placeholder) {
			continue
		}
		if c.Value == "" {
			// The cause names a file of the host's, which is not for the sandbox.
			return false, refuse("egress/credential", fault.Errorf("the key of credential %q cannot be read", c.name).
				Hint("the operator can run: supervisor doctor"))
		}
		values[i] = wrap(strings.Replace(text, c.placeholder, c.Value, 1))
		return true, nil
	}
	return false, nil
}
