package review

import (
	"cmp"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/roles"
)

// people compares the table as a whole, since without it every uid that reaches the
// socket is an operator.
func (c *comparer) people(f field) {
	old, next, both := values[map[string]config.Person](&f)
	switch {
	case *old == nil && *next == nil:
		return
	case *old == nil:
		c.note(Narrows, f, "a uid that it does not name is refused")
	case *next == nil:
		c.note(Widens, f, "removed, which makes an operator of every uid that reaches the socket")
	}
	*both = map[string]config.Person{}
	names := slices.AppendSeq(slices.Collect(maps.Keys(*old)), maps.Keys(*next))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		was, had := (*old)[name]
		now, has := (*next)[name]
		at := field{key: f.child(name)}
		var kept config.Person
		switch {
		case had && has:
			kept = c.changedPerson(at, was, now)
		case had:
			c.note(Narrows, at, "removed")
			kept = config.Person{Name: name}
		default:
			kept = c.newPerson(at, now, *old == nil)
		}
		c.keepOut(at, was, now, &kept)
		if kept.UID != nil || kept.Telegram != 0 || kept.TokenFile != "" || had && has {
			(*both)[name] = kept
		}
	}
}

// newPerson keeps, while it is held, the uid of one who comes with the first table.
// That uid was an operator's, and whoever is to accept the change may need it.
func (c *comparer) newPerson(f field, now config.Person, first bool) config.Person {
	c.note(Widens, f, "added: %s", show(reflect.ValueOf(now)))
	kept := config.Person{Name: now.Name, Role: now.Role, Agents: now.Agents, Quota: now.Quota, Provisional: true}
	if first {
		kept.UID = now.UID
	}
	return kept
}

func (c *comparer) changedPerson(f field, was, now config.Person) config.Person {
	kept := now
	kept.Provisional = was.Provisional || now.Provisional
	if was.Provisional && !now.Provisional {
		c.note(Widens, f, "added: %s", show(reflect.ValueOf(now)))
	}
	c.grant(member(f, "uid", &was.UID, &now.UID, &kept.UID))
	c.grant(member(f, "telegram", &was.Telegram, &now.Telegram, &kept.Telegram))
	c.grant(member(f, "token_file", &was.TokenFile, &now.TokenFile, &kept.TokenFile))

	role := member(f, "role", &was.Role, &now.Role, &kept.Role)
	if !now.Role.Covers(was.Role) {
		c.note(Narrows, role, "%s", role.arrow())
	}
	if !was.Role.Covers(now.Role) {
		if c.opaque(role); !now.Role.Covers(was.Role) {
			kept.Role = "" // they have nothing in common
		}
	}

	switch agents := member(f, "agents", &was.Agents, &now.Agents, &kept.Agents); {
	case was.Agents == nil && now.Agents != nil:
		c.note(Narrows, agents, "all → %v", now.Agents)
	case was.Agents != nil && now.Agents == nil:
		c.note(Widens, agents, "%v → all", was.Agents)
		kept.Agents = was.Agents
	case was.Agents != nil:
		c.grants(agents)
		kept.Agents = append([]string{}, kept.Agents...) // nil would be all
	}

	bound := ordered(func(v reflect.Value) float64 { return cmp.Or(amount(v), math.Inf(1)) })
	bound(c, member(f, "quota.sessions", &was.Quota.Sessions, &now.Quota.Sessions, &kept.Quota.Sessions))
	bound(c, member(f, "quota.memory", &was.Quota.Memory, &now.Quota.Memory, &kept.Quota.Memory))
	return kept
}

// keepOut covers an identity that is let in without a person too, and so is free of
// the role, agents and quota once it leaves them. Meanwhile it has no role.
func (c *comparer) keepOut(f field, was, now config.Person, kept *config.Person) {
	if was.Role == roles.Operator && was.Agents == nil && was.Quota == (config.Quota{}) {
		return
	}
	if was.UID != nil && !reflect.DeepEqual(was.UID, now.UID) && config.IsServiceUser(strconv.FormatInt(*was.UID, 10)) {
		c.note(Widens, f, "uid %d is an operator when no person has it", *was.UID)
		kept.UID, kept.Role = was.UID, ""
	}
	if bot := c.next.Channels.Telegram; bot != nil && was.Telegram != now.Telegram && slices.Contains(slices.Concat(bot.Allow, bot.Owners), was.Telegram) {
		c.note(Widens, f, "%d is still in channels.telegram, where no role then binds it", was.Telegram)
		kept.Telegram, kept.Role = was.Telegram, ""
	}
}

// member returns one key of a table whose three versions are at hand.
func member[T any](table field, key string, old, next, both *T) field {
	return field{table.child(key), reflect.ValueOf(old).Elem(), reflect.ValueOf(next).Elem(), reflect.ValueOf(both).Elem(), &table}
}
