//go:build layers

package layers

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

// RACED sets another number.
func TestTenThousandRacedExecs(t *testing.T) {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("RACED"), "10000"))
	harness.Check(t, err)
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		for _, how := range isolation.Races {
			t.Run(how, func(t *testing.T) {
				r := isolation.Race(t, in.For(t), how, count/len(isolation.Races))
				if t.Logf("%+v", r); r.Through > 0 || r.Allowed == 0 || r.Killed == 0 {
					t.Error("a denied program ran, or there was no race")
				}
			})
		}
	})
}

func TestRacesAreWonWithoutTheProof(t *testing.T) {
	weak := harness.Build(t, "agent-supervisor/cmd/supervisor", "-tags", "weaken")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Binary, in.Env = weak, append(in.Env, "SUPERVISOR_WEAKEN=proof")
		for _, how := range isolation.Races {
			r := isolation.Race(t, in, how, 100)
			if t.Logf("%s: %+v", how, r); r.Through == 0 {
				t.Errorf("%s: no denied program ran", how)
			}
		}
	})
}
