package runner

import (
	"os"
	"runtime/debug"
	"testing"
	"time"
)

func TestACheckedCommandLeavesNoDescriptor(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // the collector would close them
	box, err := served(t).Start(t.Context(), Plan{Spec: Spec{AnyExecutable: true, CheckExecs: true}})
	check(t, err)
	run := func(times int) {
		for range times {
			command := sh("/bin/true")
			command.Checker = &allButID{words: map[int][]string{}}
			_, err := box.Run(t.Context(), command)
			check(t, err)
		}
	}
	open := func() int {
		all, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(all)
	}
	run(1)
	before := open()
	run(10)
	for deadline := time.Now().Add(time.Minute); open() > before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("descriptors grew from %d to %d", before, open())
		}
	}
}
