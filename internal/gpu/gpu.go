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

// Regenerate is the remedy for an NVIDIA driver's spec that is missing or out of date.
const Regenerate = "sudo systemctl restart nvidia-cdi-refresh; a toolkit too old for that needs: sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"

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
	links := hookValues(edits.Hooks, "create-symlinks", "--link")
	cached := hookValues(edits.Hooks, "update-ldcache", "--folder")
	files.addLinks(append(links, files.sonameLinks(cached)...), systemFile)
	devices.addLinks(links, func(string) bool { return false })
	needs.Devices, needs.Mounts = devices.list(), files.list()
	if folders := files.searchPath(cached); len(folders) > 0 {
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
