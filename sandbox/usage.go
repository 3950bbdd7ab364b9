package sandbox

import (
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"

	"agent-supervisor/internal/fault"
)

// Usage is what a sandbox has taken so far, by its cgroup's account.
type Usage struct {
	CPU time.Duration
	// Memory is in bytes, and Cache is the part of it that holds files.
	Memory, Cache int64
	// Stage is the bytes of its staged changes.
	Stage int64
}

// Usage measures the sandbox. It fails without a cgroup.
func (s *Sandbox) Usage() (Usage, error) {
	var u Usage
	if dir := s.cgroups[""]; cgroups.IsCgroup2UnifiedMode() {
		u.CPU = time.Duration(readNumber(dir+"/cpu.stat", "usage_usec ")) * time.Microsecond
		u.Memory, u.Cache = readNumber(dir+"/memory.current", ""), readNumber(dir+"/memory.stat", "file ")
	} else {
		u.CPU = time.Duration(readNumber(s.cgroups["cpuacct"]+"/cpuacct.usage", ""))
		u.Memory, u.Cache = readNumber(s.cgroups["memory"]+"/memory.usage_in_bytes", ""), readNumber(s.cgroups["memory"]+"/memory.stat", "cache ")
	}
	switch {
	case s.killed():
		return Usage{}, ErrClosed
	case s.oomKills.file == nil:
		return Usage{}, fault.New("the sandbox has no cgroup to measure it by").Hint("supervisor doctor gives the fix")
	}
	for _, q := range s.quotas {
		if q.name != limitHome {
			q.mu.Lock()
			u.Stage += q.measure(0)
			q.mu.Unlock()
		}
	}
	return u, nil
}

// readNumber returns what follows key on the first line that starts with it, or 0.
func readNumber(path, key string) int64 {
	for line := range strings.Lines(readSetting(path)) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key); ok {
			number, _ := strconv.ParseInt(value, 10, 64) // the kernel wrote it
			return number
		}
	}
	return 0
}
