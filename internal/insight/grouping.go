package insight

import (
	"cmp"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
)

// Grouping asks for a summary.
type Grouping struct {
	Query
	// By is one of GroupKeys. Without it, denials are grouped by layer, rule and program.
	By string `json:"by,omitempty"`
}

// GroupKeys lists what a summary can group by. Each is a filter too.
func GroupKeys() []string { return []string{"agent", "person", "sender", "host", "task"} }

// Check reports what is wrong with the request.
func (g Grouping) Check() error {
	if keys := GroupKeys(); g.By != "" && !slices.Contains(keys, g.By) {
		return fault.Errorf("denials cannot be grouped by %.64q", g.By).Hintf("%s The keys are %s", didYouMean(g.By, keys), strings.Join(keys, ", "))
	}
	_, err := g.Filter()
	return err
}

// key has the one value that a group's denials share, if they have any.
type key struct {
	Agent  string `json:"agent,omitempty"`
	Person string `json:"person,omitempty"`
	Sender string `json:"sender,omitempty"`
	Host   string `json:"host,omitempty"`
	Task   string `json:"task,omitempty"`
}

func keyOf(by string, r audit.Record) (k key, value string) {
	const longest = 512
	switch by {
	case "agent":
		k.Agent = Shorten(r.Agent, longest)
	case "person":
		k.Person = Shorten(r.Person, longest)
	case "sender":
		k.Sender = Shorten(Origin(r), longest)
	case "host":
		k.Host = Shorten(r.Detail["host"], longest)
	case "task":
		k.Task = Shorten(r.Task, longest)
	}
	return k, cmp.Or(k.Agent, k.Person, k.Sender, k.Host, k.Task, none)
}

// groupBy returns the record's group, whose kind is that of its latest denial.
func groupBy(groups map[string]*Group, by string, r audit.Record) *Group {
	k, id := keyOf(by, r)
	if groups[id] == nil && len(groups) >= maxGroups {
		k, id = key{}, otherKinds
	}
	g := groups[id]
	if g == nil {
		g = &Group{ID: id, key: k, First: r.Time}
		groups[id] = g
	}
	g.kind = kind{r.Layer, Shorten(r.Rule, 128), strings.Clone(program(r))}
	return g
}
