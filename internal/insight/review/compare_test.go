package review

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// parse reads a configuration in which " ; " separates lines.
func parse(t *testing.T, stateDir, text string) *config.Config {
	t.Helper()
	cfg, err := config.Restore("/c/s.toml", map[string][]byte{
		"/c/s.toml":      fmt.Appendf(nil, "state_dir = %q\n%s", stateDir, strings.ReplaceAll(text, " ; ", "\n")),
		"/c/ls.toml":     []byte("version = 1\nextends = 'inspect'\nrule = [{id = 'ls', program = 'ls', decision = 'allow'}]"),
		"/c/no-cat.toml": []byte("version = 1\nextends = 'inspect'\nrule = [{id = 'cat', program = 'cat', decision = 'deny'}]"),
		"/c/swap.toml":   []byte("version = 1\nextends = 'no-cat.toml'\nrule = [{id = 'sh', program = 'sh', decision = 'ask'}]"),
	})
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestEveryKeyIsClassified(t *testing.T) {
	unused := classes()
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, typ.Kind()) {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct || typ.PkgPath() != "agent-supervisor/internal/config" || typ == reflect.TypeFor[config.Duration]() {
			return
		}
		for member := range typ.Fields() {
			key := typ.Name() + "." + keyOf(member)
			if _, ok := classes()[key]; !ok {
				t.Errorf("%s is not classified: say in classes whether a change to it widens", key)
			}
			delete(unused, key)
			visit(member.Type)
		}
	}
	visit(reflect.TypeFor[config.Config]())
	for key := range unused {
		t.Errorf("%s is classified but does not exist", key)
	}
}

const (
	agent    = "[agents.default] ; "
	telegram = "[channels.telegram] ; token_file = 't' ; "
	egress   = "[credentials.k] ; file = 'k' ; env = 'K' ; [[agents.default.egress]] ; "
)

// Each pair widens one way and only narrows the other.
func TestWideningsAndTheirReverse(t *testing.T) {
	for _, c := range [][3]string{
		{"", agent + "policy = 'ls.toml'", "ls: ask → allow"},
		{agent + "policy = 'no-cat.toml'", "", "cat: deny → ask"},
		{"", agent + "policy = 'develop'", "an interpreter"},
		{"", agent + "workspace = '/w'", "workspace: adds /w"},
		{agent + "workspace = '/w'", agent + "workspace = '/w' ; access = 'staged'", "read-only → staged"},
		{"", agent + "mounts = [{source = '/a', target = '/a'}]", "source = /a"},
		{"", agent + "reveal = ['*']", ".ssh"},
		{agent + "hide = ['*.pem']", "", "*.pem"},
		{"", agent + "gpus = ['nvidia.com/gpu=all']", "nvidia.com/gpu=all"},
		{"", agent + "limits.memory = '1GiB'", "512MiB → 1GiB"},
		{"", agent + "limits.timeout = '1m'", "10s → 1m"},
		{"", agent + "max_steps = 6", "max_steps"},
		{"", "[agents.b] ; workspace = '/w'", "agents.b.workspace"},
		{"require = ['cgroup']", "", "removes cgroup"},
		{"", "audit.retention = '1d'", "retention"},
		{"", "channels.socket.group = 'staff'", "staff"},
		{"", "[channels.http]", "channels.http: added"},
		{"[channels.http]", "[channels.http] ; rate = 100000", "channels.http.rate"},
		{"[channels.http] ; listen = '127.0.0.1:1' ; allowed_hosts = ['a']", "[channels.http] ; listen = '0.0.0.0:1' ; allowed_hosts = ['a']", "0.0.0.0"},
		{"", telegram + "[[routes]] ; when = {channel = 'telegram', group = true} ; tools = []", "channels.telegram"},
		{telegram + "allow = [1]", telegram + "allow = [1, 2]", "allow: adds 2"},
		{telegram, telegram + "owners = [1]", "owners: adds 1"},
		{telegram + "unknown = 'ignore'", telegram + "unknown = 'pair'", "ignore → pair"},
		{"", "[credentials.k] ; file = 'k' ; env = 'K'", "credentials.k"},
		{"", "[[agents.default.egress]] ; host = 'a.example'", "a.example"},
		{"", agent + "network = 'ask'", "rules → ask"},
		{egress + "host = 'a.example' ; decision = 'ask'", egress + "host = 'a.example' ; decision = 'allow'", "a.example"},
		{egress + "host = 'a.example' ; programs = ['git']", egress + "host = 'a.example'", "a.example"},
		{egress + "host = 'a.example' ; programs = ['git']", egress + "host = 'a.example' ; programs = ['git', 'curl']", "curl"},
		{egress + "host = 'a.example'", egress + "host = 'a.example' ; [[agents.default.egress]] ; host = 'a.example' ; protocol = 'tcp'", "protocol = tcp"},
		{egress + "host = 'a.example' ; paths = ['/**'] ; encoded_slash = 'deny'", egress + "host = 'a.example' ; paths = ['/**']", "a.example"},
		{egress + "host = 'a.b.example'", egress + "host = '*.b.example'", "*.b.example"},
		{egress + "host = 'a.example' ; methods = ['GET']", egress + "host = 'a.example'", "a.example"},
		{egress + "host = 'a.example' ; paths = ['/v1/a']", egress + "host = 'a.example' ; paths = ['/v1/**']", "/v1/**"},
		{egress + "host = 'a.example' ; paths = ['/a']", egress + "host = 'a.example' ; paths = ['/a'] ; credential = 'k'", "credential = k"},
		{"", "[[routes]] ; when.channel = 'http' ; tools = ['shell', 'list_files', 'read_file', 'remember']", "gains shell"},
		{"", "[[routes]] ; when.channel = 'telegram' ; approvals = 'owner'", "approvals by an owner"},
		{"[[routes]] ; when.channel = 'socket'", "", "host trust"},
		{telegram + "[[routes]] ; when = {channel = 'telegram', group = true} ; tools = []", telegram, "group = true } gains"},
	} {
		narrow, wide := parse(t, "/s", c[0]), parse(t, "/s", c[1])
		if got := Compare(narrow, wide).With(Widens); !strings.Contains(fmt.Sprint(got), c[2]) {
			t.Errorf("%q: got %v, want %q", c[1], got, c[2])
		}
		if got := Compare(wide, narrow); len(got.With(Widens)) > 0 || len(got.With(Narrows)) == 0 {
			t.Errorf("from %q to %q: got %+v", c[1], c[0], got)
		}
		if got := Compare(wide, wide); len(got) > 0 {
			t.Errorf("%q differs from itself: %v", c[1], got)
		}
		// Compare cannot see into a stricter policy; the property test below can.
		held := Stricter(narrow, wide)
		if got := Compare(narrow, held).With(Widens); len(got) > 0 && !strings.Contains(c[0]+c[1], "policy") {
			t.Errorf("%q: the stricter still widens: %v", c[1], got)
		}
		if !reflect.DeepEqual(wide, parse(t, "/s", c[1])) || !reflect.DeepEqual(narrow, parse(t, "/s", c[0])) {
			t.Errorf("%q: comparing changed a configuration", c[1])
		}
	}
}

func TestAHeldWebSocketIsNotInForce(t *testing.T) {
	const keyed = egress + "host = 'a.example' ; credential = 'k'"
	for methods, want := range map[string]string{"'GET', 'WEBSOCKET'": "[[GET]]", "'WEBSOCKET'": "[]"} {
		var got [][]string
		for _, rule := range Stricter(parse(t, "/s", keyed), parse(t, "/s", keyed+" ; methods = ["+methods+"]")).Agents["default"].Egress {
			got = append(got, rule.Methods)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("while %s waits, the methods in force are %v", methods, got)
		}
	}
}

func TestChangesThatWidenBothWays(t *testing.T) {
	const pinned = agent + "egress = [{host = 'a', paths = ['/**'], upstream = '127.0.0.1:%d'}, {host = 'a', paths = ['/**'], upstream = '127.0.0.1:%d'}]"
	for _, c := range [][2]string{
		{fmt.Sprintf(pinned, 1, 2), fmt.Sprintf(pinned, 2, 1)},
		{"", agent + "env = {LESSSECURE = '1'}"},
		{egress + "host = 'a.example'", egress + "host = 'a.example' ; credential = 'k'"},
		{"[agents.b] ; [[routes]] ; tools = []", "[agents.b] ; [[routes]] ; tools = [] ; agent = 'b'"},
	} {
		for i := range c {
			if len(Compare(parse(t, "/s", c[i]), parse(t, "/s", c[1-i])).With(Widens)) == 0 {
				t.Errorf("from %q to %q does not widen", c[i], c[1-i])
			}
		}
	}
}

func TestAReplacementHoldsNeitherVersion(t *testing.T) {
	const text = agent + `workspace = '/w%d' ; access = 'staged' ; ` + egress + `host = 'a.example' ; credential = 'k' ; [channels.http] ; token_file = 't%[1]d'`
	next := strings.Replace(fmt.Sprintf(text, 2), "file = 'k'", "file = 'other'", 1)
	both := Stricter(parse(t, "/s", fmt.Sprintf(text, 1)), parse(t, "/s", next))
	if a := both.Agents["default"]; a.Workspace != "" || a.Access != config.ReadOnly || len(a.Egress) > 0 || len(both.Credentials) > 0 || both.Channels.HTTP != nil {
		t.Errorf("got %+v with %+v", both, a)
	}
}

func pick(rng *rand.Rand, from ...string) string { return from[rng.IntN(len(from))] }

func randomConfig(rng *rand.Rand) string {
	text := "[channels.http] ; " + telegram + agent + "policy = '" + pick(rng, "inspect", "inspect", "ls.toml", "no-cat.toml", "swap.toml") + "' ; " + pick(rng, "", "[agents.b] ; ")
	for range rng.IntN(3) {
		const sender, group, path = "when.sender = '1'", "when.group = true", "when.path = '/v1/ask'"
		text += "[[routes]] ; " + pick(rng, pick(rng, "", sender, group, path), "when.channel = 'http' ; "+pick(rng, "", path),
			"when.channel = 'telegram' ; "+pick(rng, "", sender, group), "when.channel = 'socket' ; "+pick(rng, "", sender, path),
			"when.channel = 'socket' ; trust = 'host' ; "+pick(rng, "", sender, path)) +
			" ; " + pick(rng, "", "tools = []", "tools = ['shell']", "tools = ['read_file']") + " ; " + pick(rng, "", "", "approvals = 'owner'") + " ; "
		if strings.Contains(text, "[agents.b]") {
			text += pick(rng, "", "agent = 'b' ; ")
		}
	}
	return text
}

// exceeds returns something that cfg permits and base does not, or "".
func exceeds(cfg, base *config.Config) string {
	for _, line := range []string{"ls", "cat x", "sh", "df"} {
		decide := func(c *config.Config) policy.Decision {
			return c.Agents["default"].Policy.DecideLine(line, policy.Environment{}).Decision
		}
		if decide(cfg) > decide(base) {
			return line
		}
	}
	for i := range 3 * 2 * 2 * 2 {
		o := who.Caller{Channel: channelNames()[i/8], Sender: fmt.Sprint(i & 1), Group: i&2 > 0, Path: []string{"/v1/ask", "/v1/exec"}[i>>2&1]}
		has, had := cfg.Grant(o), base.Grant(o)
		if has.Trust > had.Trust || has.Owners && !had.Owners || cfg.Agents[has.Agent] == nil || !has.Refused && !had.Reaches(has.Agent) ||
			slices.ContainsFunc(has.Tools, func(tool string) bool { return !had.Has(tool) }) {
			return fmt.Sprintf("%+v gets %+v, not %+v", o, has, had)
		}
	}
	return ""
}

func TestNoWideningMeansNothingMoreAndTheStricterIsWithinBoth(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	narrowings := 0
	for range 500 {
		a, b := randomConfig(rng), randomConfig(rng)
		old, next := parse(t, "/s", a), parse(t, "/s", b)
		changes, both := compare(old, next)
		if len(changes.With(Widens)) == 0 {
			narrowings++
			both = next
		}
		if more := exceeds(both, old) + exceeds(both, next); more != "" {
			t.Fatalf("%s\nold: %s\nnext: %s\n%v", more, a, b, changes)
		}
	}
	if narrowings < 25 {
		t.Errorf("only %d changes were narrowings", narrowings)
	}
}
