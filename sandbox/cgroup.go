package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	systemdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups"
	cgroupv1 "github.com/opencontainers/cgroups/fs"
	"github.com/opencontainers/cgroups/manager"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	cpuPeriod  = 100_000 // microseconds
)

// cgroupPlan says how this process can limit its sandboxes. Their cgroups are
// always named relative to its own, so they stay within what it was given.
type cgroupPlan struct {
	memory, pids, cpu bool
	swap              bool
	maxQuota          int64 // cgroup v1 refuses more than the parent has; 0 is no bound
	scope             bool  // systemd makes each cgroup, as a scope
}

func (p cgroupPlan) complete() bool { return p.memory && p.pids && p.cpu }

func planCgroups() cgroupPlan {
	if !cgroups.IsCgroup2UnifiedMode() {
		return planV1()
	}
	groups, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return cgroupPlan{}
	}
	own := enterSubgroup(filepath.Join(cgroupRoot, groups[""]))
	parent := filepath.Dir(own)
	if own == cgroupRoot {
		parent = own
	}
	// Under systemd, only the inside of a unit is ours to arrange. The system
	// service gives its runner a part of that.
	if !systemd.IsRunningSystemd() || isUnit(strings.TrimSuffix(parent, "/runner")) && writable(parent) {
		return planV2(parent)
	}
	return planScope()
}

func planV1() cgroupPlan {
	primeV1()
	own := func(controller string) (string, bool) {
		dir, err := cgroups.GetOwnCgroupPath(controller)
		return dir, err == nil && writable(dir)
	}
	memoryDir, memory := own("memory")
	cpuDir, cpu := own("cpu")
	pidsDir, pids := own("pids")
	if pids {
		go warmUp(pidsDir)
	}
	plan := cgroupPlan{memory: memory, pids: pids, cpu: cpu}
	plan.swap = cgroups.PathExists(memoryDir + "/memory.memsw.limit_in_bytes")
	quota, _ := strconv.ParseInt(readSetting(cpuDir+"/cpu.cfs_quota_us"), 10, 64)
	period, _ := strconv.ParseInt(readSetting(cpuDir+"/cpu.cfs_period_us"), 10, 64)
	if quota > 0 && period > 0 {
		plan.maxQuota = quota * cpuPeriod / period
	}
	return plan
}

// primeV1 sets no limit on no cgroup. The library fills a global the first time,
// with no lock, and two sandboxes that start together would race for it.
var primeV1 = sync.OnceFunc(func() {
	none := &cgroups.Resources{SkipDevices: true}
	if m, err := cgroupv1.NewManager(&cgroups.Cgroup{Resources: none}, map[string]string{}); err == nil {
		_ = m.Set(none) // it has no file to write
	}
})

// warmUp moves this process to where it already is. The first move between
// version 1 cgroups waits some 10 ms for the kernel, and those soon after do not,
// so that wait can pass while the first sandbox is prepared.
func warmUp(own string) {
	if pids, _ := cgroups.GetPids(own); slices.Contains(pids, os.Getpid()) {
		_ = cgroups.WriteFile(own, "cgroup.procs", strconv.Itoa(os.Getpid())) // it only saves time
	}
}

// planV2 places sandboxes beside this process, in parent.
func planV2(parent string) cgroupPlan {
	if !writable(parent) || !writable(parent+"/cgroup.procs") {
		return cgroupPlan{}
	}
	// The kernel refuses memory if parent has processes of its own. It would
	// still take the other two, but no sandbox could then enter a child.
	if cgroups.WriteFile(parent, "cgroup.subtree_control", "+memory") != nil {
		return cgroupPlan{}
	}
	for _, controller := range []string{"+pids", "+cpu"} {
		_ = cgroups.WriteFile(parent, "cgroup.subtree_control", controller) // read back below
	}
	return planFrom(parent + "/cgroup.subtree_control")
}

// planScope asks systemd for each cgroup, as a login session must.
func planScope() cgroupPlan {
	dir, bus := cgroupRoot, "/run/dbus/system_bus_socket"
	if uid := os.Geteuid(); uid != 0 {
		dir = fmt.Sprintf("%s/user.slice/user-%d.slice/user@%d.service", cgroupRoot, uid, uid)
		bus = filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "bus")
	} else if !cgroups.PathExists(bus) {
		bus = "/run/systemd/private"
	}
	if !filepath.IsAbs(bus) || !writable(bus) {
		return cgroupPlan{}
	}
	plan := planFrom(dir + "/cgroup.controllers")
	plan.scope = plan.memory || plan.pids
	plan.cpu = plan.cpu && plan.scope
	return plan
}

func planFrom(controllerList string) cgroupPlan {
	list := strings.Fields(readSetting(controllerList))
	return cgroupPlan{
		memory: slices.Contains(list, "memory"), pids: slices.Contains(list, "pids"), cpu: slices.Contains(list, "cpu"),
		swap: true,
	}
}

// enterSubgroup does what DelegateSubgroup= does from systemd 254 on: it moves
// the only process of a delegated unit one level down, since a cgroup cannot
// have both processes and limited children. It returns the process's cgroup.
func enterSubgroup(own string) string {
	pid := strconv.Itoa(os.Getpid())
	if _, err := unix.Getxattr(own, "user.delegate", nil); err != nil || !isUnit(own) || readSetting(own+"/cgroup.procs") != pid {
		return own
	}
	subgroup := filepath.Join(own, "supervisor")
	if os.MkdirAll(subgroup, 0o755) != nil || cgroups.WriteFile(subgroup, "cgroup.procs", pid) != nil {
		return own
	}
	return subgroup
}

func isUnit(dir string) bool {
	return strings.HasSuffix(dir, ".service") || strings.HasSuffix(dir, ".scope")
}

func writable(path string) bool { return unix.Access(path, unix.W_OK) == nil }

// config returns the cgroup of the named sandbox.
func (p cgroupPlan) config(name string, limits Limits) *cgroups.Cgroup {
	// Rootless lets libcontainer pass over the controllers that it may not
	// join. It still fails if it cannot set a limit that is asked for.
	c := &cgroups.Cgroup{Name: name, Rootless: true, Resources: &cgroups.Resources{}}
	if p.memory {
		c.Memory = limits.Memory
		if p.swap {
			c.MemorySwap = limits.Memory // memory and swap together
		}
	}
	if p.pids {
		c.PidsLimit = new(int64(limits.Pids + wire.InitThreads))
	}
	if p.cpu {
		c.CpuPeriod, c.CpuQuota = cpuPeriod, max(int64(limits.CPUs*cpuPeriod), 1000)
		if p.maxQuota > 0 {
			c.CpuQuota = min(c.CpuQuota, p.maxQuota)
		}
	}
	if p.scope {
		c.Systemd, c.Rootless, c.ScopePrefix = true, !isRoot(), "sandbox"
		c.SystemdProps = []systemdbus.Property{{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")}}
		if p.memory {
			// Otherwise systemd stops the scope when one command runs out of memory.
			c.Unified = map[string]string{"memory.oom.group": "0"}
			// libcontainer only writes this to the cgroup, where systemd's next
			// daemon-reload would lift it.
			c.SystemdProps = append(c.SystemdProps, systemdbus.Property{Name: "MemorySwapMax", Value: dbus.MakeVariant(uint64(0))})
		}
	}
	return c
}

// parents returns the folders in which sandboxes' cgroups appear. systemd
// removes scopes by itself.
func (p cgroupPlan) parents() (dirs []string) {
	if p.scope {
		return nil
	}
	probe, err := manager.New(p.config(namePrefix, Limits{}))
	if err != nil {
		return nil // and no sandbox will start
	}
	for _, path := range probe.GetPaths() {
		dirs = append(dirs, filepath.Dir(path))
	}
	return dirs
}

// counter follows one number in a cgroup's file of events.
type counter struct {
	file *os.File
	key  string
	seen *atomic.Int64 // the latest reading
}

// openCounters returns the counts of OOM kills and of refused forks.
func (p cgroupPlan) openCounters(paths map[string]string) (oom, forks counter, err error) {
	oomPath, forksPath := paths["memory"]+"/memory.oom_control", paths["pids"]+"/pids.events"
	if cgroups.IsCgroup2UnifiedMode() {
		oomPath, forksPath = paths[""]+"/memory.events", paths[""]+"/pids.events"
	}
	oom, forks = counter{key: "oom_kill ", seen: new(atomic.Int64)}, counter{key: "max ", seen: new(atomic.Int64)}
	if p.memory {
		oom.file, err = openBlocking(oomPath)
	}
	if p.pids && err == nil {
		forks.file, err = openBlocking(forksPath)
	}
	return oom, forks, err
}

// openBlocking keeps the file out of Go's poller, which each event would wake.
func openBlocking(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// mark returns the number at a command's start. In a sandbox that was idle, it
// is still what the last command left.
func (c counter) mark(alone bool) int64 {
	if alone && c.file != nil {
		return c.seen.Load()
	}
	return c.read()
}

func (c counter) read() int64 {
	if c.file == nil {
		return 0
	}
	var buf [256]byte
	n, _ := unix.Pread(int(c.file.Fd()), buf[:], 0) // fails once the cgroup is gone
	for line := range strings.Lines(string(buf[:max(n, 0)])) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), c.key); ok {
			count, _ := strconv.ParseInt(value, 10, 64) // the kernel wrote it
			c.seen.Store(count)
		}
	}
	return c.seen.Load()
}
