package review

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
)

func TestWideningsOfPeople(t *testing.T) {
	const ana = "[agents.b] ; [people.ana] ; uid = 70001 ; "
	for _, c := range [][3]string{
		{ana, ana + "[people.bob] ; uid = 70002", "people.bob: added"},
		{ana, ana + "role = 'approver'", "user → approver"},
		{ana + "role = 'auditor'", ana + "role = 'operator'", "auditor → operator"},
		{ana, ana + "telegram = 5", "telegram: adds 5"},
		{ana, ana + "token_file = 't'", "token_file: adds"},
		{ana + "agents = ['b']", ana, "[b] → all"},
		{ana + "agents = []", ana + "agents = ['b']", "agents: adds b"},
		{ana + "quota.sessions = 2", ana, "2 → unset"},
		{ana + "quota.memory = '1GiB'", ana + "quota.memory = '2GiB'", "1GiB → 2GiB"},
		{"[people]", "", "makes an operator of every uid"},
		{"[[routes]] ; approvals = 'other'", "[[routes]] ; approvals = 'owner'", "approving their own requests"},
	} {
		narrow, wide := parse(t, "/s", c[0]), parse(t, "/s", c[1])
		if got := Compare(narrow, wide).With(Widens); !strings.Contains(fmt.Sprint(got), c[2]) {
			t.Errorf("%q: got %v, want %q", c[1], got, c[2])
		}
		if got := Compare(wide, narrow); len(got.With(Widens)) > 0 || len(got.With(Narrows)) == 0 {
			t.Errorf("from %q to %q: got %+v", c[1], c[0], got)
		}
	}
}

func randomPeople(rng *rand.Rand) string {
	text := "[agents.b] ; [channels.http] ; " + telegram + "allow = [5] ; [[routes]] ; when.channel = 'socket' ; " +
		pick(rng, "", "trust = 'host' ; ") + pick(rng, "", "approvals = 'owner' ; ", "approvals = 'other' ; ")
	uids := rng.Perm(3)
	for i, name := range []string{"ana", "bob"}[:rng.IntN(3)] {
		text += fmt.Sprintf("[people.%s] ; uid = %d ; role = '%s' ; ", name, uids[i]*70000, pick(rng, "user", "approver", "auditor", "operator")) +
			pick(rng, "", fmt.Sprintf("telegram = %d ; ", 5+i)) + pick(rng, "", fmt.Sprintf("token_file = '%s' ; ", name)) +
			pick(rng, "", "agents = ['b'] ; ", "agents = ['default'] ; ") + pick(rng, "", "quota.sessions = 1 ; ", "quota.sessions = 2 ; ")
	}
	return text
}

// gains returns what some sender has under cfg and not under base, or "". One who
// was let in with no person under old stays as they were until they get one.
func gains(cfg, base, old *config.Config) string {
	for _, from := range []string{"socket:0", "socket:70000", "socket:140000", "telegram:5", "telegram:6", "http:ana", "http:bob"} {
		var c who.Caller
		c.Channel, c.Sender, _ = strings.Cut(from, ":")
		has, had := cfg.PersonOf(c), base.PersonOf(c)
		if has.Role == "" || from == "telegram:6" && has.Name == "" { // it is not let in
			continue
		} else if base != old && old.PersonOf(c).Name == "" && has.Name == "" {
			continue
		}
		had.Name, has.Name = "", ""
		if !had.Covers(has) || had.Quota.Sessions > 0 && (has.Quota.Sessions == 0 || has.Quota.Sessions > had.Quota.Sessions) ||
			cfg.Grant(c).SelfApproves() && !base.Grant(c).SelfApproves() {
			return fmt.Sprintf("%s is %+v, and not %+v", from, has, had)
		}
	}
	return ""
}

func TestWhileAChangeOfPeopleIsHeldNobodyGains(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		a, b := randomPeople(rng), randomPeople(rng)
		old, next := parse(t, "/s", a), parse(t, "/s", b)
		changes, both := compare(old, next)
		if len(changes.With(Widens)) == 0 {
			both = next
		}
		if more := gains(both, old, old) + gains(both, next, old); more != "" {
			t.Fatalf("%s\nold: %s\nnext: %s\n%v", more, a, b, changes)
		}
	}
}
