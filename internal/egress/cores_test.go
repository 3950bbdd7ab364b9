package egress

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCoresFollowTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wide atomic.Bool
		c := &cores{spread: wide.Store}
		want := func(after time.Duration, all bool, what string) {
			t.Helper()
			time.Sleep(after)
			if wide.Load() != all {
				t.Fatalf("%s: all cores is %v", what, !all)
			}
		}
		defer c.take(light)()
		want(0, false, "one request")
		second := c.take(light)
		want(0, true, "two requests")
		second()
		want(calmAfter/2, true, "just after the second")
		tunnel := c.take(heavy)
		want(2*calmAfter, true, "a tunnel")
		tunnel()
		want(2*calmAfter, false, "one request again")
	})
}
