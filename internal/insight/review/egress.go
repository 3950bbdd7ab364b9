package review

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/pattern"
)

func (c *comparer) egress(f field) {
	old, next, both := values[[]config.Egress](&f)
	*both = nil
	for i, rule := range *next {
		if slices.ContainsFunc((*next)[i+1:], func(later config.Egress) bool { return overtakes(rule, later, *old) }) {
			c.note(Widens, f, "puts %s before a rule that sends the same host elsewhere", show(reflect.ValueOf(rule)))
			continue
		}
		if unread(rule, *old, *next) {
			c.note(Widens, f, "lets TLS to %s pass unread", rule.Host)
			rule.Paths = []string{"/**"}
		}
		if covered(rule, *old) {
			*both = append(*both, rule)
			continue
		}
		c.note(Widens, f, "adds %s", show(reflect.ValueOf(rule)))
		for _, earlier := range *old {
			if shared, ok := meet(rule, earlier); ok {
				*both = append(*both, shared)
			}
		}
	}
	for _, rule := range *old {
		if !covered(rule, *next) {
			c.note(Narrows, f, "removes some or all of %s", show(reflect.ValueOf(rule)))
		}
	}
}

// overtakes reports whether a rule used to come after another that takes another
// way to the same host. Of two such rules, the first that matches is followed.
func overtakes(rule, other config.Egress, old []config.Egress) bool {
	place := func(r config.Egress) int {
		return slices.IndexFunc(old, func(was config.Egress) bool { return covered(r, []config.Egress{was}) })
	}
	return rule.Host == other.Host && rule.Port == other.Port && (rule.Upstream != other.Upstream || rule.CA != other.CA) &&
		place(other) >= 0 && place(other) < place(rule)
}

// unread reports whether a rule becomes a tunnel to a host whose requests the
// proxy has read so far, and whose Host header it has checked.
func unread(rule config.Egress, old, next []config.Egress) bool {
	reads := func(r config.Egress, host string) bool {
		return r.Inspects() && r.Port == rule.Port && pattern.HostCovers(r.Host, host)
	}
	return slices.ContainsFunc(old, func(was config.Egress) bool {
		hosts, overlap := common([]string{rule.Host}, []string{was.Host}, pattern.HostCovers)
		return overlap && reads(was, hosts[0]) && !slices.ContainsFunc(next, func(now config.Egress) bool { return reads(now, hosts[0]) })
	})
}

// covered reports whether one of rules lets through all that rule does.
func covered(rule config.Egress, rules []config.Egress) bool {
	return slices.ContainsFunc(rules, func(other config.Egress) bool {
		shared, ok := meet(rule, other)
		return ok && shared.Host == rule.Host && shared.Credential == rule.Credential && (other.NamesWebSocket() || !rule.NamesWebSocket()) && shared.Decision == rule.Decision &&
			shared.EncodedSlash == rule.EncodedSlash && within(rule.Programs, other.Programs, equal) &&
			within(rule.Methods, other.Methods, strings.EqualFold) && within(rule.Paths, other.Paths, pattern.PathCovers)
	})
}

// meet returns a rule for requests that both let through.
func meet(a, b config.Egress) (config.Egress, bool) {
	hosts, hostsMeet := common([]string{a.Host}, []string{b.Host}, pattern.HostCovers)
	methods, methodsMeet := common(a.Methods, b.Methods, strings.EqualFold)
	if a.NamesWebSocket() != b.NamesWebSocket() { // "all methods" gives none a credential
		methods = slices.DeleteFunc(methods, func(method string) bool { return method == config.WebSocket })
		methodsMeet = len(methods) > 0
	}
	paths, pathsMeet := common(a.Paths, b.Paths, pattern.PathCovers)
	programs, programsMeet := common(a.Programs, b.Programs, equal)
	if !hostsMeet || !methodsMeet || !pathsMeet || !programsMeet || a.Protocol != b.Protocol || a.Port != b.Port || a.Upstream != b.Upstream || a.CA != b.CA {
		return a, false
	}
	a.Host, a.Methods, a.Paths, a.Programs, a.Decision = hosts[0], methods, paths, programs, cmp.Or(a.Decision, b.Decision)
	a.EncodedSlash = cmp.Or(a.EncodedSlash, b.EncodedSlash)
	if a.Credential != b.Credential {
		a.Credential = ""
	}
	return a, true
}

func equal(a, b string) bool { return a == b }

// within and common work on lists in which none means all.
func within(narrow, wide []string, covers func(wide, narrow string) bool) bool {
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, func(n string) bool {
		return !slices.ContainsFunc(wide, func(w string) bool { return covers(w, n) })
	})
}

func common(a, b []string, covers func(wide, narrow string) bool) ([]string, bool) {
	var shared []string
	for _, member := range slices.Concat(a, b) {
		if one := []string{member}; within(one, a, covers) && within(one, b, covers) && !slices.Contains(shared, member) {
			shared = append(shared, member)
		}
	}
	return shared, len(shared) > 0 || len(a)+len(b) == 0
}
