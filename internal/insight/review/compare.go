// Package review says what a change of configuration widens and narrows, tries
// it on the audit log, and keeps account of what a person has accepted.
package review

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/internal/config"
)

// Effect is what a change does to what agents and senders can do.
type Effect string

// The effects. What cannot be shown to narrow, or to be neutral, widens.
const (
	Widens  Effect = "widens"
	Narrows Effect = "narrows"
	Neutral Effect = "neutral"
)

// Change is one difference between two configurations.
type Change struct {
	Effect Effect `json:"effect"`
	// Key is the setting, such as "agents.default.mounts".
	Key  string `json:"key"`
	What string `json:"what"`
}

func (c Change) String() string { return c.Key + ": " + c.What }

// Changes is a comparison's outcome.
type Changes []Change

// With returns the changes that have an effect.
func (all Changes) With(effect Effect) Changes {
	return slices.DeleteFunc(append(Changes{}, all...), func(c Change) bool { return c.Effect != effect })
}

// Compare lists how next differs from old.
func Compare(old, next *config.Config) Changes {
	changes, _ := compare(old, next)
	return changes
}

// Stricter returns a configuration that permits only what both permit, and is
// like next in all else.
func Stricter(old, next *config.Config) *config.Config {
	_, both := compare(old, next)
	return both
}

// compare finds the changes and the stricter configuration in one walk, so that
// what is reported as held is what is held.
func compare(old, next *config.Config) (Changes, *config.Config) {
	c := &comparer{changes: Changes{}, old: old, next: next, both: &config.Config{}, classes: classes()}
	c.table(field{old: reflect.ValueOf(old).Elem(), next: reflect.ValueOf(next).Elem(), both: reflect.ValueOf(c.both).Elem()})
	for _, agent := range c.both.Agents {
		if agent.Workspace == "" {
			if agent.SamePath = false; agent.Access == config.Staged {
				agent.Access = config.ReadOnly
			}
		}
		agent.Egress = slices.DeleteFunc(slices.Clone(agent.Egress), func(e config.Egress) bool {
			_, kept := c.both.Credentials[e.Credential]
			return e.Credential != "" && !kept
		})
	}
	if channels := c.both.Channels; channels.Webhook != nil && channels.Telegram == nil {
		for name, hook := range channels.Webhook.Hooks {
			hook.ReplyChat = 0
			channels.Webhook.Hooks[name] = hook
		}
	}
	return c.changes, c.both
}

type comparer struct {
	old, next, both *config.Config
	classes         map[string]class
	changes         Changes
	// replaced says that the optional table being walked has become another
	// thing, so that neither version of it is in both configurations.
	replaced bool
}

// A field is one key in the old configuration, the next, and the stricter one,
// where it starts as a shallow copy of the next.
type field struct {
	key             string
	old, next, both reflect.Value
	parent          *field
}

// A class knows how to compare one kind of key.
type class func(*comparer, field)

func (c *comparer) note(effect Effect, f field, format string, args ...any) {
	change := Change{effect, f.key, fmt.Sprintf(format, args...)}
	if !slices.Contains(c.changes, change) {
		c.changes = append(c.changes, change)
	}
}

func (f field) same() bool { return reflect.DeepEqual(f.old.Interface(), f.next.Interface()) }

func (f field) arrow() string { return show(f.old) + " → " + show(f.next) }

func (f field) child(name string) string { return strings.TrimPrefix(f.key+"."+name, ".") }

// keyOf returns a field's TOML key, or its Go name if it has none.
func keyOf(f reflect.StructField) string {
	if key, _, _ := strings.Cut(f.Tag.Get("toml"), ","); key != "" && key != "-" {
		return key
	}
	return f.Name
}

func (c *comparer) table(f field) {
	f.both.Set(f.next)
	for i := range f.next.NumField() {
		member := f.next.Type().Field(i)
		if !member.IsExported() {
			continue
		}
		compare, ok := c.classes[f.next.Type().Name()+"."+keyOf(member)]
		if !ok {
			compare = (*comparer).opaque
		}
		key := f.key
		if !member.Anonymous {
			key = f.child(keyOf(member))
		}
		compare(c, field{key, f.old.Field(i), f.next.Field(i), f.both.Field(i), &f})
	}
}

// optional is a table, or a pointer to one, whose presence grants something.
func (c *comparer) optional(f field) {
	f.both.SetZero()
	switch had, has := f.old.IsValid() && !f.old.IsZero(), f.next.IsValid() && !f.next.IsZero(); {
	case had && has:
		both := reflect.New(reflect.Indirect(f.next).Type())
		outer := c.replaced
		c.replaced = false
		c.table(field{f.key, reflect.Indirect(f.old), reflect.Indirect(f.next), both.Elem(), f.parent})
		if f.both.Kind() != reflect.Pointer {
			both = both.Elem()
		}
		if !c.replaced {
			f.both.Set(both)
		}
		c.replaced = outer
	case had:
		c.note(Narrows, f, "removed")
	case has:
		if agent, ok := reflect.TypeAssert[*config.Agent](f.next); ok {
			c.newAgent(f, agent)
		} else {
			c.note(Widens, f, "added: %s", show(f.next))
		}
	}
}

// named is a map of optional tables.
func (c *comparer) named(f field) {
	names := map[string]reflect.Value{}
	for _, name := range slices.Concat(f.old.MapKeys(), f.next.MapKeys()) {
		names[name.String()] = name
	}
	f.both.Set(reflect.MakeMap(f.both.Type()))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		both := reflect.New(f.both.Type().Elem()).Elem()
		c.optional(field{f.child(name), f.old.MapIndex(names[name]), f.next.MapIndex(names[name]), both, &f})
		if !both.IsZero() {
			f.both.SetMapIndex(names[name], both)
		}
	}
}

// derived is no key of its own, or is compared together with another.
func (*comparer) derived(field) {}

// neutral grants nothing.
func (c *comparer) neutral(f field) {
	if !f.same() {
		c.note(Neutral, f, "%s", f.arrow())
	}
}

// opaque widens with any change, and keeps its old value meanwhile.
func (c *comparer) opaque(f field) {
	if !f.same() {
		c.note(Widens, f, "%s", f.arrow())
		f.both.Set(f.old)
	}
}

// identity says what its optional table is. A change revokes the old table and
// grants a new one.
func (c *comparer) identity(f field) {
	if !f.same() {
		c.note(Widens, f, "%s", f.arrow())
		c.note(Narrows, *f.parent, "off until its change is accepted")
		c.replaced = true
	}
}

// grant is a value that grants something, where unset grants nothing.
func (c *comparer) grant(f field) {
	if f.same() {
		return
	}
	if !f.next.IsZero() {
		c.note(Widens, f, "adds %s", show(f.next))
	}
	if !f.old.IsZero() {
		c.note(Narrows, f, "removes %s", show(f.old))
	}
	f.both.SetZero()
}

// grants is a list, each member of which grants something.
func (c *comparer) grants(f field) {
	added, removed := without(f.next, f.old), without(f.old, f.next)
	c.noteEach(Widens, f, "adds", added)
	c.noteEach(Narrows, f, "removes", removed)
	f.both.Set(without(f.next, added))
}

// restrictions is a list, each member of which takes something away.
func (c *comparer) restrictions(f field) {
	added, removed := without(f.next, f.old), without(f.old, f.next)
	c.noteEach(Widens, f, "removes", removed)
	c.noteEach(Narrows, f, "adds", added)
	f.both.Set(reflect.AppendSlice(removed, f.next))
}

func (c *comparer) noteEach(effect Effect, f field, verb string, list reflect.Value) {
	for _, member := range list.Seq2() {
		c.note(effect, f, "%s %s", verb, show(member))
	}
}

// without returns a new list of the members of list that others lacks.
func without(list, others reflect.Value) reflect.Value {
	rest := reflect.Zero(list.Type())
	for _, member := range list.Seq2() {
		found := false
		for i := 0; i < others.Len() && !found; i++ {
			found = reflect.DeepEqual(member.Interface(), others.Index(i).Interface())
		}
		if !found {
			rest = reflect.Append(rest, member)
		}
	}
	return rest
}

// ordered compares values by how much they permit.
func ordered(rank func(reflect.Value) float64) class {
	return func(c *comparer, f field) {
		switch cmp.Compare(rank(f.next), rank(f.old)) {
		case 1:
			c.opaque(f)
		case -1:
			c.note(Narrows, f, "%s", f.arrow())
		}
	}
}

// amount ranks a limit, with its default filled in.
func amount(v reflect.Value) float64 {
	if d, ok := reflect.TypeAssert[config.Duration](v); ok {
		return float64(d.Duration)
	}
	return reflect.Indirect(v).Convert(reflect.TypeFor[float64]()).Float()
}

// choice is one of some words, listed from the narrowest.
func choice(words ...string) class {
	return ordered(func(v reflect.Value) float64 { return float64(slices.Index(words, v.String())) })
}

func show(v reflect.Value) string {
	if v.IsZero() {
		return "unset"
	}
	v = reflect.Indirect(v)
	if s, ok := reflect.TypeAssert[fmt.Stringer](v); ok {
		return s.String()
	}
	if v.Kind() != reflect.Struct {
		return fmt.Sprint(v)
	}
	var pairs []string
	for member, value := range v.Fields() {
		if member.Anonymous {
			pairs = append(pairs, strings.Trim(show(value), "{ }"))
		} else if member.IsExported() && member.Tag.Get("toml") != "-" && !value.IsZero() {
			pairs = append(pairs, keyOf(member)+" = "+show(value))
		}
	}
	return "{ " + strings.Join(pairs, ", ") + " }"
}
