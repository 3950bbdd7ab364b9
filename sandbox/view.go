package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/system"
	"agent-supervisor/sandbox/internal/resident"
	"agent-supervisor/sandbox/internal/wire"
)

// view is a host folder that the sandbox sees through an overlay.
type view struct {
	pin      pin
	overlay  int // its configuration descriptor
	writable bool
	mask     *mask
}

// views are all of a sandbox's.
type views struct {
	list    []*view
	handles []int
}

// newViews takes ownership of the descriptors that package rootfs sent.
func newViews(layout *wire.Layout, spec *Spec, handles []int) (views, error) {
	vs := views{handles: handles}
	for i, source := range layout.Sources {
		if !source.Folder {
			continue
		}
		if len(handles) < len(vs.list)+2 {
			return vs, errProtocol
		}
		v := &view{
			pin:      newPin(source.Path),
			overlay:  handles[len(vs.list)+1],
			writable: source.Stage != "",
			mask:     newMask(spec, layout, i, handles[0]),
		}
		vs.list = append(vs.list, v)
	}
	return vs, nil
}

// refresh makes the next lookups see the host as it is now. Unless the caller
// is alone in the sandbox, nothing that is hidden may show even for a moment.
func (vs views) refresh(alone bool) error {
	for _, v := range vs.list {
		if v.pin.moved() {
			return fault.Errorf("%s was removed or replaced while a sandbox showed it", v.pin.path).Hint("check that it exists, and try again")
		}
		if err := errors.Join(v.mask.update(alone), v.forgetLookups()); err != nil {
			return fmt.Errorf("cannot refresh the sandbox's view of %s: %w", v.pin.path, err)
		}
	}
	return nil
}

// forgetLookups empties the overlay's cache of names, which would go on showing
// files that the host has replaced. Reconfiguring a file system does that, even
// when nothing changes. The supervisor may, as the owner of the user namespace.
func (v *view) forgetLookups() error {
	if !v.writable {
		if err := unix.FsconfigSetFlag(v.overlay, "ro"); err != nil {
			return err
		}
	}
	return unix.FsconfigReconfigure(v.overlay)
}

func (vs views) close() { wire.Close(vs.handles...) }

// pin is a host file that a mount or a Landlock rule holds by its inode, and
// so does not follow when the host puts another in its place.
type pin struct {
	path string
	info fs.FileInfo // nil if there was no such file
}

func newPin(path string) pin {
	info, _ := os.Stat(path)
	return pin{path, info}
}

func (p pin) moved() bool {
	now, err := os.Stat(p.path)
	if err != nil || p.info == nil {
		return (err != nil) != (p.info == nil)
	}
	return !os.SameFile(p.info, now)
}

func pinFiles(spec *Spec, layout *wire.Layout) (pins []pin) {
	for _, source := range layout.Sources {
		pins = append(pins, newPin(source.Path))
	}
	if layout.Home != "" {
		pins = append(pins, newPin(layout.Home))
	}
	if spec.AnyExecutable {
		return pins
	}
	for _, path := range resident.WithInterpreters(onHost(spec.Executables, layout), spec.environment()) {
		pins = append(pins, newPin(path))
	}
	return pins
}

// onHost returns the host's paths behind those of the sandbox that have one.
func onHost(paths []string, layout *wire.Layout) (found []string) {
	for _, path := range paths {
		if rest, ok := strings.CutPrefix(path, wire.Workspace+"/"); ok {
			path = layout.Workdir + "/" + rest
		}
		for _, folder := range system.Folders() {
			if strings.HasPrefix(path, folder+"/") {
				found = append(found, path)
			}
		}
		for _, source := range layout.Sources {
			if rest, ok := strings.CutPrefix(path, source.Target+"/"); ok {
				found = append(found, source.Path+"/"+rest)
			}
		}
	}
	return found
}
