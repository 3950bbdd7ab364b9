package config

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/pelletier/go-toml/v2"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

// ChannelMCP is recorded for `supervisor mcp`, which is a client of the socket.
const ChannelMCP = "mcp"

// maxPeople keeps their tokens within one message to the gateway.
const maxPeople = 4096

// Person is one [people.NAME] table, or what stands for a caller who has none.
type Person struct {
	UID      *int64 `toml:"uid"`
	Telegram int64  `toml:"telegram"`
	// TokenFile opens the HTTP and E2B channels, on which the sender is then the person's name.
	TokenFile string     `toml:"token_file"`
	Role      roles.Role `toml:"role"`
	Agents    []string   `toml:"agents"` // nil for all
	Quota     Quota      `toml:"quota"`

	Name string `toml:"-"`
	// Provisional is set while the person waits to be accepted, and has only what
	// their uid had with no [people].
	Provisional bool `toml:"-"`
}

// Quota bounds the sandboxes that a person has at once. Zero is no bound.
type Quota struct {
	Sessions int `toml:"sessions"`
	// Memory bounds the sum of their limits.memory.
	Memory Size `toml:"memory"`
}

// Has reports whether the person may use an agent, or a folder's that starts from it.
func (p Person) Has(agent string) bool {
	base, _ := SplitAgent(agent)
	return p.Agents == nil || slices.Contains(p.Agents, cmp.Or(base, DefaultAgent))
}

// Bound reports whether the person's --here keeps an agent's own policy and limits. A
// preset would let them out of the agents named for them.
func (p Person) Bound() bool {
	return p.Role != roles.Operator && p.Name != "" && p.Agents != nil
}

// Covers reports whether the person is the one from earlier, and has lost no right or agent.
func (p Person) Covers(earlier Person) bool {
	lostAgent := p.Agents != nil && (earlier.Agents == nil || slices.ContainsFunc(earlier.Agents, func(agent string) bool { return !p.Has(agent) }))
	return (earlier.Name == "" || earlier.Name == p.Name) && p.Role.Covers(earlier.Role) && !lostAgent
}

// IsServiceUser reports whether a sender on the socket is root or the service's own uid.
func IsServiceUser(sender string) bool { return sender == "0" || sender == strconv.Itoa(os.Getuid()) }

// PersonOf returns who is behind a caller's channel and sender. One whom the table does
// not name has no name, and on the socket no role unless it is root or the service's user.
func (c *Config) PersonOf(caller who.Caller) Person {
	local := caller.Channel == ChannelSocket || caller.Channel == ChannelMCP
	if c.People != nil {
		if person, named := c.named(caller, local); named {
			return person
		}
	}
	switch {
	case local && (c.People == nil || IsServiceUser(caller.Sender)):
		return Person{Role: roles.Operator}
	case local, caller.Channel == ChannelHTTP && caller.Sender != HTTPSender,
		caller.Channel == ChannelE2B && (c.Channels.E2B == nil || !c.Channels.E2B.has(caller.Sender)):
		return Person{}
	}
	return Person{Role: roles.Sender}
}

func (c *Config) named(caller who.Caller, local bool) (Person, bool) {
	if caller.Channel == ChannelHTTP || caller.Channel == ChannelE2B {
		return c.People[caller.Sender], c.hasToken(caller.Sender)
	}
	// One spelling of a number counts, as for a route's sender.
	if id, err := strconv.ParseInt(caller.Sender, 10, 64); err == nil && strconv.FormatInt(id, 10) == caller.Sender {
		for _, p := range c.People {
			if local && p.UID != nil && *p.UID == id || caller.Channel == ChannelTelegram && id != 0 && p.Telegram == id {
				return p, true
			}
		}
	}
	return Person{}, false
}

func (c *Config) hasToken(name string) bool { return c.People[name].TokenFile != "" }

// Serves is Channels.Serve, for the tokens of people too.
func (c *Config) Serves(o who.Caller) bool {
	return c.Channels.Serve(o) || o.Channel == ChannelE2B && c.Channels.On(o.Channel) && c.hasToken(o.Sender)
}

// Generates is Channels.Generates, for the tokens of people too.
func (c *Config) Generates(file string) bool {
	return c.Channels.Generates(file) || slices.Contains(slices.Collect(maps.Values(c.PeopleTokenFiles())), file)
}

// PeopleTokenFiles returns the file of each person who has a token.
func (c *Config) PeopleTokenFiles() map[string]string {
	files := map[string]string{}
	for name, person := range c.People {
		if person.TokenFile != "" {
			files[name] = person.TokenFile
		}
	}
	return files
}

// Permit refuses an action of package roles that the caller's role lacks. With no
// [people] it refuses nothing.
func (c *Config) Permit(caller who.Caller, action string) error {
	if c.People == nil {
		return nil
	}
	switch person := c.PersonOf(caller); {
	case person.Role.May(action):
		return nil
	case person.Role == "":
		return fault.Forbidden.Of(fault.Errorf("%.100s is none of this service's people", caller.From()).
			Hint("an operator can add you under [people] in the configuration"))
	case action == roles.Work:
		return fault.Forbidden.Of(fault.Errorf("%s has the role %s, which runs nothing", person.Name, person.Role).Hint("ask an operator for another role"))
	default:
		return fault.Forbidden.Of(fault.Errorf("%s has the role %s, which may not %.100s", cmp.Or(person.Name, caller.From()), person.Role, action).
			Hint("ask an operator to do it, or for another role"))
	}
}

// SamePerson reports whether two callers are one sender, or two of one person's.
func (c *Config) SamePerson(a, b who.Caller) bool {
	for _, caller := range []*who.Caller{&a, &b} {
		if caller.Channel == ChannelMCP {
			caller.Channel = ChannelSocket
		}
	}
	name := c.PersonOf(a).Name
	return a.From() == b.From() || name != "" && name == c.PersonOf(b).Name
}

// hasPeopleTable finds a table with nobody in it, for which the decoder makes no map.
func hasPeopleTable(document []byte) bool {
	var found struct {
		People *struct{} `toml:"people"`
	}
	return bytes.Contains(document, []byte("people")) && toml.Unmarshal(bytes.TrimPrefix(document, []byte("\ufeff")), &found) == nil && found.People != nil
}

func (c *Config) resolvePeople(l *loader) error {
	if len(c.People) > maxPeople {
		return fault.Errorf("there are %d people", len(c.People)).Hintf("name at most %d", maxPeople)
	}
	taken := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.People)) {
		person := c.People[name]
		person.Name = name
		if err := cmp.Or(validName(name), person.resolve(l, c)); err != nil {
			return fmt.Errorf("people.%s: %w", name, err)
		}
		for _, identity := range person.identities() {
			if taken[identity] != "" {
				return fault.Errorf("people.%s and people.%s have the same %s", taken[identity], name, identity).Hint("give it to one of them")
			}
			taken[identity] = name
		}
		c.People[name] = person
	}
	return nil
}

func (p Person) identities() (all []string) {
	if p.UID != nil {
		all = append(all, fmt.Sprint("uid, ", *p.UID))
	}
	if p.Telegram != 0 {
		all = append(all, fmt.Sprint("Telegram id, ", p.Telegram))
	}
	if p.TokenFile != "" {
		all = append(all, "token_file, "+p.TokenFile)
	}
	return all
}

func (p *Person) resolve(l *loader, c *Config) error {
	l.secret(&p.TokenFile)
	p.Role = cmp.Or(p.Role, roles.User)
	switch e2b := c.Channels.E2B; {
	case p.identities() == nil:
		return fault.New("nothing says who this is").Hint("give a uid, a telegram id or a token_file")
	case p.Telegram < 0:
		return fault.Errorf("%d is not a Telegram user's id", p.Telegram).Hint("`supervisor pairing list` shows their ids")
	case p.TokenFile != "" && (p.Name == HTTPSender || e2b != nil && e2b.has(p.Name)):
		return fault.Errorf("%q is already a sender that has a token", p.Name).Hint("choose another name, or remove that E2B client")
	}
	for _, agent := range p.Agents {
		if c.Agents[agent] == nil {
			_, err := c.Agent(cmp.Or(agent, `""`))
			return err
		}
	}
	return cmp.Or(
		oneOf("role", string(p.Role), string(roles.Operator), string(roles.Approver), string(roles.Auditor), string(roles.User)),
		within("uid", *cmp.Or(p.UID, new(int64)), 0, math.MaxUint32-1),
		within("quota.sessions", p.Quota.Sessions, 0, 65536),
	)
}
