package config

import (
	"cmp"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Limits bounds one sandbox, and for Timeout and Output one command.
type Limits struct {
	Timeout Duration `toml:"timeout"`
	Memory  Size     `toml:"memory"`
	Pids    int      `toml:"pids"`
	CPUs    float64  `toml:"cpus"`
	Output  Size     `toml:"output"`
	Tmp     Size     `toml:"tmp"`
	Stage   Size     `toml:"stage"`
	Home    Size     `toml:"home"`
}

// buildLimits returns limits that real builds fit in. Half of the memory is left
// for the model and the person.
func buildLimits() Limits {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // the least below then applies
	half := Size(machine.Totalram*uint64(machine.Unit)/2) &^ (1<<30 - 1)
	return Limits{
		Timeout: Duration{time.Hour}, Memory: max(half, 4<<30), Pids: 8192, CPUs: float64(runtime.NumCPU()),
		Output: 256 << 20, Stage: 32 << 30, Home: 32 << 30,
	}
}

func (l *Limits) resolve() error {
	l.Timeout = cmp.Or(l.Timeout, Duration{10 * time.Second})
	l.Memory = cmp.Or(l.Memory, 512<<20)
	l.Pids = cmp.Or(l.Pids, 128)
	l.CPUs = cmp.Or(l.CPUs, 2)
	l.Output = cmp.Or(l.Output, 8<<20)
	// Files in /tmp count as memory, so a full /tmp must leave room to run.
	l.Tmp = cmp.Or(l.Tmp, l.Memory/2)
	l.Stage = cmp.Or(l.Stage, 2<<30)
	l.Home = cmp.Or(l.Home, 10<<30)
	return cmp.Or(
		within("limits.memory", l.Memory, 16<<20, 1<<50),
		within("limits.pids", l.Pids, 1, 1<<21),
		within("limits.cpus", l.CPUs, 0.01, 4096),
		within("limits.output", l.Output, 1, 1<<50),
		within("limits.tmp", l.Tmp, 4096, 1<<50),
		within("limits.stage", l.Stage, 1, 1<<50),
		within("limits.home", l.Home, 1, 1<<50),
	)
}
