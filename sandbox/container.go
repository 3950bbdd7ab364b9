package sandbox

import (
	"cmp"
	"fmt"

	devices "github.com/opencontainers/cgroups/devices/config"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/rootfs"
)

// containerConfig is what libcontainer does on top of package rootfs.
func containerConfig(name string, spec *Spec, plan cgroupPlan) *configs.Config {
	id, cgroup := hostOwner(), plan.config(name, spec.Limits)
	// Init needs this to map uid 0 into its inner user namespace. It has no
	// capability left by the time that it takes requests.
	setfcap := []string{"CAP_SETFCAP"}
	config := &configs.Config{
		Rootfs:          rootfs.Root,
		Readonlyfs:      true,
		RootPropagation: unix.MS_PRIVATE | unix.MS_REC,
		Hostname:        rootfs.Hostname,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWUSER}, {Type: configs.NEWNS}, {Type: configs.NEWPID}, {Type: configs.NEWNET},
			{Type: configs.NEWIPC}, {Type: configs.NEWUTS}, {Type: configs.NEWCGROUP},
		},
		UIDMappings:     []configs.IDMap{{HostID: int64(id.uid), Size: 1}},
		GIDMappings:     []configs.IDMap{{HostID: int64(id.gid), Size: 1}},
		RootlessEUID:    !isRoot(),
		RootlessCgroups: cgroup.Rootless,
		Cgroups:         cgroup,
		Capabilities:    &configs.Capabilities{Bounding: setfcap, Effective: setfcap, Permitted: setfcap},
		NoNewPrivileges: true,
		// A keyring each would use up the user's quota at 200 sandboxes.
		// Seccomp refuses the calls that reach keyrings.
		NoNewKeyring:  true,
		Networks:      []*configs.Network{{Type: "loopback"}},
		Mounts:        kernelMounts(spec, plan),
		ReadonlyPaths: []string{"/proc/sys"},
		MaskPaths:     []string{"/proc/keys", "/proc/key-users", "/proc/cmdline", "/proc/timer_list", "/sys/firmware"},
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		config.Devices = append(config.Devices, &devices.Device{Path: "/dev/" + name})
	}
	return config
}

func kernelMounts(spec *Spec, plan cgroupPlan) []*configs.Mount {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_NODEV
	mounts := []*configs.Mount{
		// hidepid shows only the processes that a command could trace: not init.
		{Source: "proc", Device: "proc", Destination: "/proc", Flags: inert, Data: "hidepid=ptraceable"},
		{Source: "tmpfs", Device: "tmpfs", Destination: "/dev", Flags: inert | unix.MS_RDONLY, Data: "mode=755,size=64k"},
		{Source: "devpts", Device: "devpts", Destination: "/dev/pts", Flags: inert &^ unix.MS_NODEV, Data: "newinstance,ptmxmode=0666,mode=0620,max=64"},
		{Source: "shm", Device: "tmpfs", Destination: "/dev/shm", Flags: inert, Data: fmt.Sprintf("mode=1777,size=%d", spec.Limits.Tmp)},
	}
	for _, device := range spec.Devices {
		// Read-only guards the node's mode and owner; the device stays writable.
		mounts = append(mounts, &configs.Mount{
			Source: device.Source, Device: "bind", Destination: cmp.Or(device.Target, device.Source),
			Flags: unix.MS_BIND | unix.MS_NOSUID | unix.MS_NOEXEC | unix.MS_RDONLY,
		})
	}
	if len(spec.Devices) > 0 { // drivers' libraries find their hardware here
		mounts = append(mounts, &configs.Mount{Source: "sysfs", Device: "sysfs", Destination: "/sys", Flags: inert | unix.MS_RDONLY})
	}
	// Runtimes size their heaps and pools by these files. A sandbox without a
	// cgroup of its own would see the supervisor's.
	if plan.complete() {
		mounts = append(mounts, &configs.Mount{Source: "cgroup", Device: "cgroup", Destination: cgroupRoot, Flags: inert | unix.MS_RDONLY})
	}
	return mounts
}
