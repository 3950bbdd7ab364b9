package review

import (
	"slices"
	"strings"

	"agent-supervisor/internal/config"
)

// proxy widens by coming, since it then resolves names and may read keys, and by
// going, since traffic then escapes its filter. The same holds for each host in no_proxy.
func (c *comparer) proxy(f field) {
	if old, next, _ := values[config.Proxy](&f); old.URL != next.URL {
		c.opaque(f) // the other keys are meant for the new proxy
		return
	}
	c.table(f)
}

// authorities compares the certificates in a PEM text, each of which can vouch for any host.
func (c *comparer) authorities(f field) {
	const end = "-----END CERTIFICATE-----\n"
	old, next, both := values[string](&f)
	was, now := strings.SplitAfter(*old, end), strings.SplitAfter(*next, end)
	kept := slices.DeleteFunc(slices.Clone(now), func(certificate string) bool { return !slices.Contains(was, certificate) })
	*both, f.key = strings.Join(kept, ""), f.parent.child("ca_file")
	if len(kept) < len(now) {
		c.note(Widens, f, "trusts another authority")
	}
	if slices.ContainsFunc(was, func(certificate string) bool { return !slices.Contains(now, certificate) }) {
		c.note(Narrows, f, "no longer trusts an authority")
	}
}
