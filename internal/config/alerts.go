package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
)

const (
	maxAlerts     = 100
	maxAlertCount = 1_000_000
	// smallestMaxSize has room for the log's keys and a few commands.
	smallestMaxSize = 64 << 10
)

// An Alert tells of a burst: Count records that match When, within a time.
type Alert struct {
	When   Records  `toml:"when"`
	Count  int64    `toml:"count"`
	Within Duration `toml:"within"`
	// Webhook and Telegram, a user's id, are told beside the log and the journal.
	Webhook  string `toml:"webhook"`
	Telegram int64  `toml:"telegram"`
}

// Records selects records, as the audit verbs' flags of the same names do.
type Records struct {
	Denials bool   `toml:"denials"`
	Event   string `toml:"event"`
	Layer   string `toml:"layer"`
	Rule    string `toml:"rule"`
	Agent   string `toml:"agent"`
	Channel string `toml:"channel"`
	Sender  string `toml:"sender"`
	Person  string `toml:"person"`
	Session string `toml:"session"`
	Host    string `toml:"host"`
	Program string `toml:"program"`
	Search  string `toml:"search"`
	ID      string `toml:"id"`
	Task    string `toml:"task"`
}

func (r Records) String() string {
	var pairs []string
	if r.Denials {
		pairs = append(pairs, "denials = true")
	}
	for _, key := range [][2]string{
		{"event", r.Event}, {"layer", r.Layer}, {"rule", r.Rule}, {"agent", r.Agent}, {"channel", r.Channel}, {"sender", r.Sender}, {"person", r.Person},
		{"session", r.Session}, {"host", r.Host}, {"program", r.Program}, {"search", r.Search}, {"id", r.ID}, {"task", r.Task},
	} {
		if key[1] != "" {
			pairs = append(pairs, fmt.Sprintf("%s = %q", key[0], key[1]))
		}
	}
	return "{ " + strings.Join(pairs, ", ") + " }"
}

// WebhookHost is all that may be shown of the webhook, whose path is often its secret.
func (a Alert) WebhookHost() string {
	u, err := url.Parse(a.Webhook)
	if err != nil {
		return ""
	}
	return u.Host
}

func (a Alert) String() string {
	text := fmt.Sprintf("%d of %v within %v", a.Count, a.When, a.Within)
	if a.Webhook != "" {
		text += ", to a webhook at " + a.WebhookHost()
	}
	if a.Telegram != 0 {
		text += fmt.Sprint(", to telegram:", a.Telegram)
	}
	return text
}

func (c *Config) resolveAlerts() error {
	if size := c.Audit.MaxSize; size != 0 && size < smallestMaxSize {
		return fault.Errorf("audit.max_size cannot be %v", size).Hintf("give %v or more, such as \"10GiB\"", Size(smallestMaxSize))
	}
	if len(c.Alerts) > maxAlerts {
		return fault.Errorf("there are %d alerts, and the limit is %d", len(c.Alerts), maxAlerts).Hint("merge some, with a wider `when`")
	}
	for i := range c.Alerts {
		err := c.Alerts[i].resolve(c)
		if err == nil && slices.Contains(c.Alerts[:i], c.Alerts[i]) {
			err = fault.New("it repeats an earlier one").Hint("remove it")
		}
		if err != nil {
			return fmt.Errorf("alert %d: %w", i+1, err)
		}
	}
	return nil
}

func (a *Alert) resolve(c *Config) error {
	a.Count = cmp.Or(a.Count, 1)
	switch u, err := url.Parse(a.Webhook); {
	case a.When == Records{}:
		return fault.New("it has no `when`").Hint(`give audit filters, as when = { layer = "policy" } or { denials = true }`)
	case a.Within.Duration == 0:
		return fault.New("it has no `within`").Hint(`give the time in which count records make a burst, as within = "5m"`)
	case a.Webhook != "" && (err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https"):
		return fault.New("webhook is not an http or https URL").Hint(`write it as "https://hooks.example.com/ops"`)
	case a.Telegram < 0:
		return fault.Errorf("%d is not a user's id", a.Telegram).Hint("an alert goes to a person, and not to a group; `supervisor pairing list` shows their ids")
	case a.Telegram != 0 && c.Channels.Telegram == nil:
		return fault.New("it has telegram, and that channel is off").Hint("add [channels.telegram], or remove telegram")
	}
	return cmp.Or(within("count", int(a.Count), 1, maxAlertCount), a.When.check(c))
}

// check refuses a value that no record can have, since the alert would never come.
func (r Records) check(c *Config) error {
	base, _ := SplitAgent(r.Agent)
	events := slices.DeleteFunc(names(audit.Events()), func(e string) bool { return e == string(audit.EventAlert) })
	people := slices.Sorted(maps.Keys(c.People))
	if r.Person != "" && r.Person != "-" && len(people) == 0 {
		return fault.New("when.person is set, and there are no [people]").Hint("use sender")
	}
	for _, key := range []struct {
		name, value string
		valid       []string
	}{
		{"event", r.Event, events},
		{"layer", r.Layer, names(audit.Layers())},
		{"agent", base, c.AgentNames()},
		{"person", r.Person, people},
		{"channel", r.Channel, []string{ChannelSocket, ChannelMCP, ChannelHTTP, ChannelTelegram, ChannelWebhook, ChannelE2B, "gateway"}},
	} {
		// A dash selects the records that lack the field, and all have an event.
		if key.value != "" && (key.value != "-" || key.name == "event") {
			if err := oneOf("when."+key.name, key.value, key.valid...); err != nil {
				return err
			}
		}
	}
	return nil
}

func names[T ~string](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, string(value))
	}
	return texts
}
