package review

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
)

// routes compares what each origin is granted, since the order of routes and
// the defaults matter as much as any one route. Origins that take the same old
// route and the same next one are alike, so each such pair is looked at once,
// and becomes one route of the stricter configuration.
func (c *comparer) routes(f field) {
	if f.same() && !slices.ContainsFunc(c.next.Routes, func(r config.Route) bool { return c.both.Agents[r.Agent] == nil }) {
		return
	}
	old, next := conditions(c.old), conditions(c.next)
	var both []config.Route
	for i, n := range next {
		for j, o := range old {
			when, ok := intersect(n, o)
			if !ok {
				continue
			}
			origin, ok := witness(when, func(origin who.Caller) bool { return firstMatch(next, origin) == i && firstMatch(old, origin) == j })
			if !ok {
				continue
			}
			// Taking a channel away together with its routes grants nothing.
			if i < len(c.next.Routes) || c.next.Channels.On(when.Channel) || !c.old.Channels.On(when.Channel) {
				c.noteGrants(f, when, c.old.Grant(origin), c.next.Grant(origin))
			}
			both = append(both, c.stricterRoute(when, c.old.Grant(origin), c.next.Grant(origin)))
		}
	}
	c.both.Routes = both
}

func channelNames() []string {
	return []string{config.ChannelSocket, config.ChannelHTTP, config.ChannelTelegram, config.ChannelWebhook, config.ChannelE2B}
}

// conditions lists those of the routes, and then one for each channel's default.
func conditions(cfg *config.Config) []config.When {
	var all []config.When
	for _, route := range cfg.Routes {
		all = append(all, route.When)
	}
	for _, channel := range channelNames() {
		all = append(all, config.When{Channel: channel})
	}
	return all
}

func intersect(a, b config.When) (config.When, bool) {
	agree := func(x, y string) bool { return x == "" || y == "" || x == y }
	return config.When{
			Channel: cmp.Or(a.Channel, b.Channel), Path: cmp.Or(a.Path, b.Path),
			Sender: cmp.Or(a.Sender, b.Sender), Group: cmp.Or(a.Group, b.Group),
		}, agree(a.Channel, b.Channel) && agree(a.Path, b.Path) && agree(a.Sender, b.Sender) &&
			(a.Group == nil || b.Group == nil || *a.Group == *b.Group)
}

func firstMatch(all []config.When, o who.Caller) int {
	return slices.IndexFunc(all, func(w config.When) bool {
		return (w.Channel == "" || w.Channel == o.Channel) && (w.Path == "" || w.Path == o.Path) &&
			(w.Sender == "" || w.Sender == o.Sender) && (w.Group == nil || *w.Group == o.Group)
	})
}

// witness finds an origin that meets when and passes test. A path or sender left
// empty is one that no route names.
func witness(when config.When, test func(who.Caller) bool) (who.Caller, bool) {
	for _, channel := range channelNames() {
		for _, group := range []bool{false, true} {
			origin := who.Caller{Channel: channel, Path: when.Path, Sender: when.Sender, Group: group}
			if firstMatch([]config.When{when}, origin) == 0 && test(origin) {
				return origin, true
			}
		}
	}
	return who.Caller{}, false
}

func (c *comparer) noteGrants(f field, when config.When, old, next config.Grant) {
	who := "everyone else"
	if when != (config.When{}) {
		who = show(reflect.ValueOf(when))
	}
	for _, side := range []struct {
		effect   Effect
		verb     string
		has, not config.Grant
	}{{Widens, "gains", next, old}, {Narrows, "loses", old, next}} {
		rights := slices.DeleteFunc(slices.Clone(side.has.Tools), side.not.Has)
		if side.has.Trust > side.not.Trust {
			rights = append(rights, "host trust")
		}
		if side.has.Owners && !side.not.Owners {
			rights = append(rights, "approvals by an owner")
		}
		if side.has.SelfApproves() && side.not.Other {
			rights = append(rights, "approving their own requests")
		}
		if !side.has.Refused && !side.not.Reaches(side.has.Agent) {
			rights = append(rights, "the agent "+side.has.Agent)
		}
		if len(rights) > 0 {
			c.note(side.effect, f, "%s %s %s", who, side.verb, strings.Join(rights, ", "))
		}
	}
}

func (c *comparer) stricterRoute(when config.When, old, next config.Grant) config.Route {
	route := config.Route{When: when, Agent: next.Agent, Trust: min(old.Trust, next.Trust).String(), Approvals: "none", Tools: []string{}}
	switch owners := old.Owners && next.Owners; {
	case (old.Other || next.Other) && (owners || min(old.Trust, next.Trust) == who.HostTrust):
		route.Approvals, route.NoOwners = "other", !owners
	case owners:
		route.Approvals = "owner"
	}
	if !old.Reaches(next.Agent) || c.both.Agents[next.Agent] == nil {
		route.Agent = old.Agent
	}
	if c.both.Agents[route.Agent] == nil {
		route.Agent = config.DefaultAgent
	}
	// Between one agent and another, an origin has neither: even without tools
	// an agent tells what it remembers.
	if route.Refused = !old.Reaches(route.Agent) || !next.Reaches(route.Agent); !route.Refused {
		route.Tools = append(route.Tools, slices.DeleteFunc(slices.Clone(next.Tools), func(tool string) bool { return !old.Has(tool) })...)
	}
	return route
}
