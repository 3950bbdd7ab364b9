// Package gpu works out what a sandbox needs in order to use devices that the
// host's CDI specs describe. It runs none of their hooks.
package gpu

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/specs-go"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// Regenerate is the command that writes the spec of an NVIDIA driver.
const Regenerate = "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"

// Needs is what to add to a sandbox.
type Needs struct {
	Devices, Mounts []config.Mount
	Env             []string
}

// Resolve looks up device names, such as nvidia.com/gpu=all, in the specs
// under dirs.
func Resolve(dirs, names []string) (Needs, error) {
	edits, err := lookUp(dirs, names)
	if err != nil {
		return Needs{}, err
	}
	needs := Needs{Env: edits.Env}
	devices, files := sources{}, sources{}
	for _, node := range edits.DeviceNodes {
		devices[path.Clean(node.Path)] = cmp.Or(node.HostPath, node.Path)
	}
	for _, mount := range edits.Mounts {
		if wanted(mount) {
			files[path.Clean(mount.ContainerPath)] = mount.HostPath
		}
	}
	files.addLinks(hookValues(edits.Hooks, "create-symlinks", "--link"))
	needs.Devices, needs.Mounts = devices.list(), files.list()
	// The host's ld.so.cache, which every sandbox has, knows nothing of these.
	folders := slices.DeleteFunc(hookValues(edits.Hooks, "update-ldcache", "--folder"), func(folder string) bool {
		return !slices.ContainsFunc(needs.Mounts, func(m config.Mount) bool { return path.Dir(m.Target) == path.Clean(folder) })
	})
	if len(folders) > 0 {
		needs.Env = append(needs.Env, "LD_LIBRARY_PATH="+strings.Join(folders, ":"))
	}
	return needs, nil
}

// lookUp joins the edits of each device and, once, of the spec that holds it.
func lookUp(dirs, names []string) (*cdi.ContainerEdits, error) {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	edits := &cdi.ContainerEdits{ContainerEdits: &specs.ContainerEdits{}}
	seen := map[*cdi.Spec]bool{}
	for _, name := range names {
		device := cache.GetDevice(name)
		if device == nil {
			return nil, unknown(cache, dirs, name)
		}
		if spec := device.GetSpec(); !seen[spec] {
			seen[spec] = true
			edits.Append(&cdi.ContainerEdits{ContainerEdits: &spec.ContainerEdits})
		}
		edits.Append(&cdi.ContainerEdits{ContainerEdits: &device.ContainerEdits})
	}
	return edits, nil
}

func unknown(cache *cdi.Cache, dirs []string, name string) error {
	problem := fmt.Sprintf("no CDI spec in %s describes %q", strings.Join(dirs, " or "), name)
	broken := cache.GetErrors()
	for _, file := range slices.Sorted(maps.Keys(broken)) {
		problem += fmt.Sprintf("; %v", broken[file][0])
	}
	if known := cache.ListDevices(); len(known) > 0 {
		return fault.Errorf("%s", problem).Hintf("gpus can hold %s", strings.Join(known, ", "))
	}
	return fault.Errorf("%s", problem).Hintf("%s", Regenerate)
}

// wanted leaves out new file systems, and sockets such as nvidia-persistenced's:
// a sandbox never talks to a host process. A socket comes and goes with its
// daemon, so a missing one is left out too.
func wanted(mount *specs.Mount) bool {
	if !path.IsAbs(mount.HostPath) {
		return false
	}
	info, err := os.Stat(mount.HostPath)
	if err != nil {
		return !config.Inside(mount.HostPath, "/run") && !config.Inside(mount.HostPath, "/var/run")
	}
	return info.Mode()&(fs.ModeSocket|fs.ModeNamedPipe) == 0
}

// hookValues returns the values of one option of a hook's subcommand.
func hookValues(hooks []*specs.Hook, subcommand, option string) (values []string) {
	for _, hook := range hooks {
		if !slices.Contains(hook.Args, subcommand) {
			continue
		}
		for i, arg := range hook.Args[1:] {
			if hook.Args[i] == option {
				values = append(values, arg)
			}
		}
	}
	return values
}

// sources holds host paths by their place in the sandbox.
type sources map[string]string

// addLinks shows a file a second time in place of each link to it, given as
// TARGET::LINK. A link may lead to another that is listed after it.
func (s sources) addLinks(links []string) {
	for known := -1; known < len(s); {
		known = len(s)
		for _, pair := range links {
			target, link, _ := strings.Cut(pair, "::")
			if !path.IsAbs(target) {
				target = path.Join(path.Dir(link), target)
			}
			if source, ok := s[target]; ok && s[path.Clean(link)] == "" {
				s[path.Clean(link)] = source
			}
		}
	}
}

// list returns, in order, all that a sandbox does not show anyway.
func (s sources) list() (mounts []config.Mount) {
	for _, target := range slices.Sorted(maps.Keys(s)) {
		if !shownAnyway(s[target], target) {
			mounts = append(mounts, config.Mount{Source: s[target], Target: target})
		}
	}
	return mounts
}

// shownAnyway is true of a driver that is installed in the system folders.
func shownAnyway(source, target string) bool {
	if !slices.ContainsFunc([]string{"/usr", "/lib", "/lib64", "/bin", "/sbin"}, func(dir string) bool { return config.Inside(target, dir) }) {
		return false
	}
	want, wantErr := os.Stat(source)
	have, haveErr := os.Stat(target)
	return wantErr == nil && haveErr == nil && os.SameFile(want, have)
}
