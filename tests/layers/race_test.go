//go:build layers

package layers

import (
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

// raceUntil races in batches until it has seen enough. A busy machine may take more of them.
func raceUntil(t *testing.T, in *harness.Install, how string, batch int, enough func(isolation.Raced) bool) (r isolation.Raced) {
	for range 100 {
		if r = r.Plus(isolation.Race(t, in, how, batch)); enough(r) {
			t.Logf("%+v", r)
			return r
		}
	}
	t.Fatalf("there was no race: %+v", r)
	return r
}

// RACED sets the least number for each user.
func TestNoRacedExecGetsThrough(t *testing.T) {
	count := isolation.PerRace(t, 25)
	programs(t)
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		for _, how := range isolation.Races {
			t.Run(how, func(t *testing.T) {
				raced := func(r isolation.Raced) bool { return r.Through > 0 || r.Allowed > 0 && r.Killed > 0 }
				if raceUntil(t, in.For(t), how, count, raced).Through > 0 {
					t.Error("a denied program ran")
				}
			})
		}
	})
}

func TestEachRaceIsWonWithoutTheSecondCheck(t *testing.T) {
	t.Parallel()
	in := harness.NewUser(t)
	in.Binary = weakened(t, "supervisor", "", secondCheck)
	for _, how := range isolation.Races {
		t.Run(how, func(t *testing.T) {
			raceUntil(t, in.For(t), how, 25, func(r isolation.Raced) bool { return r.Through > 0 })
		})
	}
}
