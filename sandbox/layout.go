package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/system"
	"agent-supervisor/sandbox/internal/wire"
)

const (
	maxMounts = 200
	minMemory = 16 << 20
	inbox     = "/inbox"
)

// withDefaults returns the limits with each zero field filled in.
func (l Limits) withDefaults() Limits {
	l.Memory = cmp.Or(l.Memory, 512<<20)
	l.Pids = cmp.Or(l.Pids, 128)
	l.CPUs = cmp.Or(l.CPUs, 2)
	l.Tmp = cmp.Or(l.Tmp, l.Memory/2)
	l.Stage = cmp.Or(l.Stage, 1<<30)
	l.Home = cmp.Or(l.Home, 10<<30)
	return l
}

// check refuses a spec that cannot be built as it is written.
func (spec *Spec) check() error {
	switch l := spec.Limits; {
	case l.Memory < minMemory:
		return fault.New("the memory limit is too low for a sandbox").Hint("allow at least 16MiB")
	case l.Pids < 0 || l.CPUs < 0 || math.IsNaN(l.CPUs) || l.Tmp < 0 || l.Stage < 0 || l.Home < 0:
		return fault.New("a sandbox limit is negative").Hint("leave a limit out to get its default")
	case len(spec.Mounts) > maxMounts:
		return fault.Errorf("more than %d mounts", maxMounts).Hint("mount a folder that holds several of them")
	case spec.User != "" && (spec.SamePath || spec.Home != "" || strings.Trim(spec.User, "abcdefghijklmnopqrstuvwxyz") != ""):
		return fmt.Errorf("the user %q is not a name in small letters, or has a second home", spec.User)
	case spec.ListenPort != 0 && (spec.ListenPort < 1024 || spec.ListenPort > math.MaxUint16):
		return fault.Errorf("cannot listen on port %d in a sandbox", spec.ListenPort).Hint("use one from 1024 to 65535")
	}
	for _, pair := range spec.Env {
		if name, _, ok := strings.Cut(pair, "="); !ok || name == "" || strings.ContainsRune(pair, 0) {
			return fault.Errorf("the environment variable %q is malformed", name).Hint("it needs a name and a value without NUL")
		}
	}
	for _, pattern := range spec.Hide {
		if _, err := filepath.Match(pattern, ""); err != nil {
			return fault.Errorf("cannot hide %q: %w", pattern, err).Hint("put a backslash before a literal [")
		}
	}
	for path := range spec.Files {
		if !strings.HasPrefix(filepath.Clean(path), "/etc/") {
			return fmt.Errorf("the extra file %q is not under /etc", path)
		}
	}
	for _, path := range spec.Etc {
		if err := checkEtc(path); err != nil {
			return fault.Errorf("cannot show %s: %w", path, err).
				Hint("name a file or folder under /etc that every user can read, and that holds no account, host name or key")
		}
	}
	for _, device := range spec.Devices {
		if info, err := os.Stat(device.Source); err != nil || info.Mode()&os.ModeDevice == 0 {
			return fault.Errorf("%s is not a device on this host", device.Source).Hint("check that its driver is loaded")
		}
		if target := cmp.Or(device.Target, device.Source); !strings.HasPrefix(filepath.Clean(target), "/dev/") {
			return fmt.Errorf("the device %q is not under /dev", target)
		}
	}
	return nil
}

func checkEtc(path string) error {
	real, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if filepath.Clean(path) != path || system.Withheld(path) || system.Withheld(real) && !beneath(real, "/usr") {
		return errors.New("it is withheld from every sandbox")
	}
	for part := real; part != "/"; part = filepath.Dir(part) {
		if !worldReadable(part) {
			return fmt.Errorf("not every user can read %s", part)
		}
	}
	return nil
}

// layout checks the spec's host paths and orders them for mounting.
func (spec *Spec) layout() (*wire.Layout, error) {
	layout := &wire.Layout{Workdir: wire.Workspace, User: spec.User, Etc: spec.Etc, Files: spec.Files, TmpSize: spec.Limits.Tmp}
	switch {
	case spec.Workspace == "" && spec.Stage != "", spec.Repository == "" && spec.RepositoryStage != "":
		return nil, fault.New("a staged sandbox has no workspace").Hint("name the folder that its changes are meant for")
	case spec.User != "":
		layout.Workdir = "/home/" + spec.User
	case spec.Workspace != "" && spec.SamePath:
		layout.Workdir, _ = filepath.Abs(spec.Workspace) // checkSource reports a failure of either
		if real, err := filepath.EvalSymlinks(layout.Workdir); err == nil {
			layout.Workdir = real
		}
	}
	wanted := []wire.Source{
		{Path: spec.Workspace, Target: layout.Workdir, Stage: spec.Stage, Folder: true},
		{Path: spec.Repository, Target: filepath.Clean(spec.Repository), Stage: spec.RepositoryStage, Folder: true},
		{Path: spec.Inbox, Target: inbox},
	}
	wanted = slices.DeleteFunc(wanted, func(source wire.Source) bool { return source.Path == "" })
	for _, mount := range spec.Mounts {
		wanted = append(wanted, wire.Source{Path: mount.Source, Target: filepath.Clean(mount.Target)})
	}
	for i, source := range wanted {
		isWorkspace := i == 0 && spec.Workspace != ""
		if reservedTarget(source.Target) || !isWorkspace && source.Target == layout.Workdir ||
			layout.Workdir != wire.Workspace && beneath(source.Target, wire.Workspace) ||
			spec.Home != "" && (beneath(source.Target, wire.Home) || beneath(wire.Home, source.Target)) {
			return nil, fault.Errorf("cannot mount anything at %q", source.Target).Hint("choose an absolute target of its own, such as /data")
		}
		if err := checkSource(&source); err != nil {
			return nil, err
		}
		layout.Sources = append(layout.Sources, source)
	}
	slices.SortStableFunc(layout.Sources, func(a, b wire.Source) int { return strings.Compare(a.Target, b.Target) })
	return layout, nil
}

// beneath reports whether a clean path is dir or lies in it.
func beneath(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }

func reservedTarget(target string) bool {
	return !filepath.IsAbs(target) ||
		slices.Contains([]string{"/", "/etc", "/tmp"}, target) || slices.Contains(system.Folders(), target) ||
		slices.ContainsFunc([]string{"/proc", "/dev", "/sys"}, func(dir string) bool { return beneath(target, dir) })
}

// checkSource completes a source. Its Folder says beforehand that it must be one.
func checkSource(source *wire.Source) (err error) {
	if source.Path, err = filepath.Abs(source.Path); err != nil {
		return err
	}
	info, err := os.Stat(source.Path)
	if err != nil {
		return fault.Errorf("cannot show %s in the sandbox: %w", source.Path, errors.Unwrap(err)).
			Hint("create it, or correct the agent's workspace or mounts")
	}
	if !info.IsDir() && (source.Folder || !info.Mode().IsRegular()) {
		return fault.Errorf("%s is not a folder", source.Path).Hint("a workspace is a folder, and a mount is a folder or an ordinary file")
	}
	source.Folder = info.IsDir()
	return nil
}

// confinement is what init applies to itself: mostly the same paths again, for
// Landlock.
func (spec *Spec) confinement(layout *wire.Layout, plan cgroupPlan) *wire.Confinement {
	c := &wire.Confinement{
		Env:        wire.Bytes(spec.environment()),
		Read:       append(system.Folders(), "/etc", "/proc", "/sys", "/var/cache/fontconfig", wire.Workspace),
		Use:        []string{"/dev"},
		Write:      []string{"/tmp", "/dev/shm"},
		Exec:       spec.Executables,
		ListenPort: spec.ListenPort,
		CheckExecs: spec.CheckExecs,
	}
	for _, source := range layout.Sources {
		c.Read = append(c.Read, source.Target)
		if source.Stage != "" {
			c.Write, c.MovesFolders = append(c.Write, source.Target), true
			// A stage is measured only now and then. This bounds what a single
			// call can take, and leaves room to be seen past the limit.
			c.MaxFileSize = uint64(max(spec.Limits.Stage, spec.Limits.Tmp)) + 1<<20
		}
	}
	if spec.AnyExecutable {
		c.Exec = []string{"/"}
	}
	if spec.Home != "" {
		c.Write = append(c.Write, wire.Home)
		c.MaxFileSize = max(c.MaxFileSize, uint64(max(spec.Limits.Home, spec.Limits.Tmp))+1<<20)
	}
	if len(spec.Devices) > 0 || spec.Debug {
		// CUDA names its threads through /proc/self/task/*/comm, and gdb sets
		// breakpoints through /proc/PID/mem.
		c.Use = append(c.Use, "/proc")
	}
	if !plan.pids {
		// The kernel counts this per user namespace, and so per sandbox.
		c.MaxProcesses = uint64(spec.Limits.Pids + wire.InitThreads)
	}
	return c
}

// environment returns the fixed variables, with the spec's added or replacing.
func (spec *Spec) environment() []string {
	env := []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp", "TMPDIR=/tmp", "LANG=C.UTF-8"}
	if spec.Home != "" {
		env[1] = "HOME=" + wire.Home
	} else if spec.User != "" {
		env[1] = "HOME=/home/" + spec.User
		env = append(env, "USER="+spec.User, "LOGNAME="+spec.User)
	}
	if cpus := int(math.Ceil(spec.Limits.CPUs)); cpus < runtime.NumCPU() {
		// For nproc, OpenMP, BLAS libraries and Python, which do not read the cgroup.
		env = append(env, fmt.Sprint("OMP_NUM_THREADS=", cpus), fmt.Sprint("PYTHON_CPU_COUNT=", cpus))
	}
	for _, pair := range spec.Env {
		name, _, _ := strings.Cut(pair, "=")
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), pair)
	}
	return env
}
