package isolation

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// Races are the ways in which the probe turns an allowed exec into a denied one:
// another thread rewrites its words or its path, or a link is swapped under the
// kernel or under the ELF loader.
var Races = []string{"words", "path", "file", "loader"}

// PerRace is how many execs to race in each way: a share of the variable RACED, and no fewer than least.
func PerRace(t testing.TB, least int) int {
	t.Helper()
	count, err := strconv.Atoi(cmp.Or(os.Getenv("RACED"), "0"))
	harness.Check(t, err)
	return max(count/len(Races), least)
}

// Raced counts how raced execs ended. Through is those that ran what is denied.
type Raced struct{ Allowed, Through, Refused, Killed int }

// Plus adds two counts.
func (r Raced) Plus(more Raced) Raced {
	return Raced{r.Allowed + more.Allowed, r.Through + more.Through, r.Refused + more.Refused, r.Killed + more.Killed}
}

// Race makes count raced execs under a policy that checks children.
func Race(t testing.TB, in *harness.Install, how string, count int) (r Raced) {
	t.Helper()
	InstallProbe(t, in)
	in.Write("race.toml", `version = 1
children = "checked"
unlisted_children = "allow"
rule = [
	{ program = "env", decision = "allow" },
	{ program = "false", decision = "deny" },
	{ program = "test", args = ["b"], decision = "deny" },
]
`)
	in.Configure(strings.Replace(Agent, "allow-all", "race", 1) + fmt.Sprintf("limits = { timeout = %q }\n", harness.Scale(50*time.Second)))
	const batch = 250 // well within the timeout
	for left := count; left > 0; left -= batch {
		var part Raced
		result := Exec(in, fmt.Sprint("race ", how, " ", min(left, batch)))
		if _, err := fmt.Sscanf(result.Stdout, "%d %d %d %d ok", &part.Allowed, &part.Through, &part.Refused, &part.Killed); err != nil {
			t.Fatalf("%v: %+v", err, result)
		}
		r = r.Plus(part)
	}
	if r.Allowed+r.Through+r.Refused+r.Killed != count {
		t.Fatalf("of %d execs raced by %s, some ended otherwise: %+v", count, how, r)
	}
	return r
}
