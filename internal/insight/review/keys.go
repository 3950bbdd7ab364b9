package review

import (
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/policy"
)

// classes says what a change does to each key, named "GoType.toml_key". A test
// fails on a key that is not here; until then, any change to it widens.
func classes() map[string]class {
	all := map[string]class{}
	for _, group := range []struct {
		class class
		keys  string
	}{
		{(*comparer).table, `Config.channels Config.service Config.audit Config.console Agent.limits Channels.socket
			HTTP.Listener HTTP.Gates Telegram.Gates Webhook.Listener Webhook.Gates E2B.Listener E2B.Gates`},
		{(*comparer).optional, "Channels.http Channels.telegram Channels.webhook Channels.e2b"},
		{(*comparer).named, "Config.agents Config.credentials Webhook.hooks E2B.clients"},
		{(*comparer).identity, `Credential.file Credential.env Credential.header Credential.query HTTP.token_file Telegram.token_file
			Telegram.api_url Hook.path Hook.secret_file E2B.token_file E2BClient.token_file`},
		{(*comparer).opaque, "Config.cdi_dirs Console.listen Model.url"},
		{(*comparer).grant, "Agent.workspace Agent.same_path Agent.debug Socket.group Model.api_key_file Hook.reply_chat"},
		{(*comparer).grants, "Config.host_tools Agent.mounts Agent.etc Agent.gpus Listener.allowed_hosts Telegram.allow Telegram.owners E2B.variables"},
		{(*comparer).restrictions, "Config.require"},
		{choice(config.ReadOnly, config.Scratch, config.Staged), "Agent.access"},
		{choice(config.NetworkRules, config.NetworkAsk), "Agent.network"},
		{choice(config.SessionHome, config.KeptHome), "Agent.home"},
		{choice(config.UnknownIgnore, config.UnknownPair), "Telegram.unknown"},
		{(*comparer).listen, "Listener.listen"},
		{ordered(amount), `Limits.timeout Limits.memory Limits.pids Limits.cpus Limits.output Limits.tmp Limits.stage
			Limits.home Agent.max_steps Service.max_sessions Service.max_queue Gates.rate Gates.max_chars`},
		{ordered(forgetfulness), "Audit.retention"},
		{ordered(func(v reflect.Value) float64 { return -amount(v) }), "Audit.keep_output"},
		{ordered(discretion), "Audit.keep_prompts"},
		// These steer a model or tune the service. What a model then proposes is
		// checked as before.
		{(*comparer).neutral, `Model.name Model.protocol Model.max_tokens Model.context Model.timeout Model.reasoning_effort
			Model.load_timeout Model.temperature Model.top_p Model.seed
			Agent.instructions_file Agent.max_tool_output Service.approval_timeout Service.idle_timeout
			Service.scratch_timeout Service.drain_timeout Service.pool Audit.segment_size Socket.path Telegram.pairing_timeout`},
		{(*comparer).instructions, "Agent.instructions"},
		{(*comparer).processTimeout, "Agent.ProcessTimeout"},
		{(*comparer).stateDir, "Config.state_dir"},
		{(*comparer).model, "Config.model Agent.model"},
		{(*comparer).policy, "Agent.policy"},
		{(*comparer).env, "Agent.env"},
		{(*comparer).hidden, "Agent.hide"},
		{(*comparer).egress, "Agent.egress"},
		{(*comparer).proxy, "Config.proxy"},
		{(*comparer).opaque, "Proxy.url Proxy.no_proxy"},
		{(*comparer).grant, "Proxy.login_file HTTP.metrics_token_file"},
		{(*comparer).neutral, "Proxy.ca_file"},
		{(*comparer).authorities, "Proxy.CA"},
		{(*comparer).routes, "Config.routes"},
		{(*comparer).people, "Config.people"},
		{(*comparer).neutral, "Audit.max_size"}, // nothing runs unrecorded, whatever it is
		{(*comparer).alerts, "Config.alerts"},
		{(*comparer).derived, `Alert.when Alert.count Alert.within Alert.webhook Alert.telegram Records.denials Records.event
			Records.layer Records.rule Records.agent Records.channel Records.sender Records.person Records.session Records.host
			Records.program Records.search Records.id Records.task`},
		{(*comparer).derived, `Person.uid Person.telegram Person.token_file Person.role Person.agents Person.quota Person.Name
			Person.Provisional Quota.sessions Quota.memory`},
		// Only --here reads this, for a user who could run as much without the service.
		{(*comparer).derived, "Agent.written"},
		{(*comparer).derived, `Config.Path Config.Sources Agent.Name Agent.User Agent.Policy Agent.reveal Mount.source Mount.target Mount.toolchain
			Egress.host Egress.port Egress.methods Egress.paths Egress.credential Egress.upstream Egress.ca_file Egress.CA
			Egress.programs Egress.decision Egress.protocol Egress.encoded_slash
			Route.when Route.agent Route.trust Route.tools Route.approvals Route.Refused Route.NoOwners When.channel When.path When.sender When.group`},
	} {
		for key := range strings.FieldsSeq(group.keys) {
			all[key] = group.class
		}
	}
	return all
}

// values returns a field's three values by their addresses.
func values[T any](f *field) (old, next, both *T) {
	address := func(v reflect.Value) *T {
		pointer, _ := reflect.TypeAssert[*T](v.Addr())
		return pointer
	}
	return address(f.old), address(f.next), address(f.both)
}

// forgetfulness ranks a retention: the sooner records go, the more can be hidden.
func forgetfulness(v reflect.Value) float64 {
	if v.IsZero() {
		return 0
	}
	return 1 / amount(v)
}

// discretion ranks a switch that has more recorded.
func discretion(v reflect.Value) float64 {
	if v.Bool() {
		return 0
	}
	return 1
}

func (c *comparer) listen(f field) {
	// Loading has checked both addresses.
	oldHost, oldPort, _ := net.SplitHostPort(f.old.String())
	nextHost, nextPort, _ := net.SplitHostPort(f.next.String())
	switch {
	case f.same() || config.Loopback(oldHost):
		c.opaque(f)
	case (oldHost == "" || net.ParseIP(oldHost).IsUnspecified()) && config.Loopback(nextHost) && oldPort == nextPort:
		c.note(Narrows, f, "%s", f.arrow())
	default: // Leaving an address that others can reach must not wait.
		c.identity(f)
	}
}

func (c *comparer) instructions(f field) {
	if !f.same() {
		c.note(Neutral, f, "the text changes")
	}
}

// processTimeout follows limits.timeout, except that leaving that out lifts it.
func (c *comparer) processTimeout(f field) {
	old, next, both := values[config.Duration](&f)
	switch {
	case old.Duration == 0:
	case next.Duration > old.Duration:
		*both = *old
	case next.Duration == 0 && c.next.Channels.E2B != nil:
		*both, f.key = *old, f.parent.key+".limits.timeout"
		c.note(Widens, f, "%v → none for the commands of E2B clients", old)
	}
}

// stateDir cannot be held, because what was accepted is kept in there.
func (c *comparer) stateDir(f field) {
	if !f.same() {
		c.note(Widens, f, "%s, which starts a new log and accepts whatever is configured", f.arrow())
	}
}

func (c *comparer) model(f field) {
	old, next, both := values[config.Model](&f)
	if *old == c.old.Model && *next == c.next.Model {
		f.key = "model" // What agents inherit is reported once.
	}
	c.table(f)
	if old.URL != next.URL {
		// The new name and settings are meant for the new server.
		key := both.APIKeyFile
		*both = *old
		both.APIKeyFile = key
	}
}

// newAgent lists all that an agent has.
func (c *comparer) newAgent(f field, agent *config.Agent) {
	c.note(Widens, f, "new agent with policy %s and limits %s", agent.Policy.Name(), show(reflect.ValueOf(agent.Limits)))
	bare := &config.Agent{
		Policy: &policy.Policy{}, Access: config.ReadOnly, Home: config.SessionHome, Model: c.next.Model, Limits: agent.Limits, MaxSteps: agent.MaxSteps,
	}
	details := &comparer{old: c.next, next: c.next, classes: c.classes}
	details.table(field{f.key, reflect.ValueOf(bare).Elem(), f.next.Elem(), reflect.New(f.next.Type().Elem()).Elem(), f.parent})
	for _, change := range details.changes.With(Widens) {
		if !slices.Contains(c.changes, change) {
			c.changes = append(c.changes, change)
		}
	}
}

func (c *comparer) policy(f field) {
	old, next, both := values[config.Agent](f.parent)
	wider, narrower := next.Policy.Beyond(old.Policy), old.Policy.Beyond(next.Policy)
	c.notePolicy(Widens, f, wider)
	c.notePolicy(Narrows, f, narrower)
	if len(wider) > 0 {
		both.Policy = policy.Stricter(next.Policy, old.Policy)
	}
}

// notePolicy puts the subjects that change alike on one line.
func (c *comparer) notePolicy(effect Effect, f field, differences []policy.Difference) {
	subjects := map[string][]string{}
	for _, d := range differences {
		how := d.Loose + " → " + d.Strict
		if effect == Widens {
			how = d.Strict + " → " + d.Loose
			if d.Risk != "" {
				how += " (" + strings.TrimPrefix(d.Risk, "which ") + ")"
			}
		}
		subjects[how] = append(subjects[how], d.Subject)
	}
	for _, how := range slices.Sorted(maps.Keys(subjects)) {
		c.note(effect, f, "%s: %s", strings.Join(subjects[how], ", "), how)
	}
}

// env leaves the values out of its notes, since those are recorded.
func (c *comparer) env(f field) {
	old, next, both := values[map[string]string](&f)
	*both = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(*next)) {
		was, had := (*old)[name]
		switch {
		case !had:
			c.note(Widens, f, "sets %s", name)
			continue
		case was != (*next)[name]:
			c.note(Widens, f, "changes %s", name)
		}
		(*both)[name] = was
	}
	for _, name := range slices.Sorted(maps.Keys(*old)) {
		if _, has := (*next)[name]; !has {
			c.note(Widens, f, "unsets %s", name) // it may be a guard, as LESSSECURE is
			(*both)[name] = (*old)[name]
		}
	}
}

func (c *comparer) hidden(f field) {
	old, next, both := values[config.Agent](f.parent)
	was, now := old.Hidden(), next.Hidden()
	revealed := slices.DeleteFunc(slices.Clone(was), func(name string) bool { return slices.Contains(now, name) })
	if len(revealed) > 0 {
		c.note(Widens, f, "reveals %s", strings.Join(revealed, ", "))
		both.Hide = slices.Concat(next.Hide, revealed)
	}
	if covered := slices.DeleteFunc(now, func(name string) bool { return slices.Contains(was, name) }); len(covered) > 0 {
		c.note(Narrows, f, "hides %s", strings.Join(covered, ", "))
	}
}
