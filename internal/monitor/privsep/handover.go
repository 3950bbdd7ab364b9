package privsep

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// A handover takes from the runner's user what is the monitor's. It changes nothing
// that a third user owns, so no link can turn it against the rest of the machine.
type handover struct {
	monitor, runner account
	// shown holds the real paths of the agents' folders, which stay as they are.
	shown  []string
	report io.Writer
}

// HandOver prepares the state folder for the two users, and gives the monitor's the
// state, keys and policies that a service of one user had. It needs root and a stopped
// service, and may be repeated. It reports each change outside the state folder.
func HandOver(cfg *config.Config, monitorName string, report io.Writer) (err error) {
	h := handover{report: report}
	if h.monitor, err = lookUp(monitorName); err != nil {
		return fault.Wrap(err).Hint("create the service's users with: sudo systemd-sysusers")
	}
	if h.runner = h.monitor; os.Getenv(Variable) != "" {
		if h.runner, err = lookUp(os.Getenv(Variable)); err != nil {
			return fault.Wrap(err).Hint("create the service's users with: sudo systemd-sysusers")
		}
	}
	if err := h.state(cfg.StateDir); err != nil {
		return fmt.Errorf("cannot prepare the state folder: %w", err)
	}
	if h.runner.uid == h.monitor.uid {
		return nil
	}
	for _, agent := range cfg.Agents {
		for _, m := range append([]config.Mount{{Source: agent.Workspace}}, agent.Mounts...) {
			if dir, err := filepath.EvalSymlinks(m.Source); err == nil && m.Source != "" {
				h.shown = append(h.shown, dir)
			}
		}
	}
	socket := cfg.Channels.Socket.Path
	for _, path := range slices.Concat(cfg.SecretFiles(), slices.Collect(maps.Keys(cfg.Sources)), []string{socket, socket + ".lock"}) {
		if err := h.path(path); err != nil {
			// The service may do without it, and doctor tells of it too.
			fmt.Fprintf(report, "cannot give %s to %s: %s\n", escape.Line(path), monitorName, escape.Line(err.Error()))
		}
	}
	return nil
}

func uidOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func (h *handover) state(dir string) error {
	if err := os.Mkdir(dir, 0o700); err == nil {
		if err := os.Lchown(dir, h.monitor.uid, h.monitor.gid); err != nil {
			return err
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	top, err := root.Stat(".")
	switch {
	case err != nil:
		return err
	case uidOf(top) != h.monitor.uid && uidOf(top) != h.runner.uid:
		return fault.Errorf("%s belongs to neither of the service's users", dir).Hintf("give it to the uid %d with chown -R", h.runner.uid)
	case h.runner.uid == h.monitor.uid:
		return nil
	}
	// The runner's group may pass through, and no more.
	if err := errors.Join(root.Chown(".", h.monitor.uid, h.runner.gid), root.Chmod(".", top.Mode().Perm()&0o705|0o010)); err != nil {
		return err
	}
	for _, name := range runner.Folders() {
		if err := root.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := root.Lchown(name, h.runner.uid, h.runner.gid); err != nil {
			return err
		}
	}
	kept := append(runner.Folders(), "workspaces")
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if slices.Contains(kept, name) && entry.IsDir() {
			return fs.SkipDir
		}
		info, err := root.Lstat(name)
		if err != nil || uidOf(info) != h.runner.uid || slices.Contains(kept, name) {
			return err
		}
		return root.Lchown(name, h.monitor.uid, h.monitor.gid)
	})
}

// path hands over a file, and the folders above it in which it could be replaced.
func (h *handover) path(file string) error {
	if !filepath.IsAbs(file) {
		return nil
	}
	var errs []error
	for path := file; path != "/"; path = filepath.Dir(path) {
		resolved, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue
		}
		shown := slices.ContainsFunc(h.shown, func(dir string) bool { return config.Inside(dir, resolved) || config.Inside(resolved, dir) })
		errs = append(errs, h.take(resolved, shown))
	}
	return errors.Join(errs...)
}

func (h *handover) take(path string, shown bool) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	pinned := fmt.Sprint("/proc/self/fd/", file.Fd())
	if uidOf(info) != h.runner.uid {
		return h.takeGrant(pinned, path, shown || info.IsDir())
	} else if shown {
		return nil
	}
	fmt.Fprintf(h.report, "%s now belongs to the monitor's user\n", escape.Line(path))
	return unix.Fchownat(int(file.Fd()), "", h.monitor.uid, -1, unix.AT_EMPTY_PATH)
}

// takeGrant gives the monitor what an ACL grants the runner by name, apart from
// writing. The runner keeps its own only if it is shared.
func (h *handover) takeGrant(pinned, path string, shared bool) error {
	// After a version of four bytes, each entry is a tag, permissions and an id (acl(5)).
	const attribute, header, size, namedUser, write = "system.posix_acl_access", 4, 8, 2, 2
	acl := make([]byte, 64<<10)
	n, err := unix.Getxattr(pinned, attribute, acl)
	if err != nil || n < header {
		return nil // it has none
	}
	entries := slices.Collect(slices.Chunk(acl[header:n], size))
	find := func(a account) int {
		return slices.IndexFunc(entries, func(e []byte) bool {
			return binary.LittleEndian.Uint16(e) == namedUser && binary.LittleEndian.Uint32(e[4:]) == uint32(a.uid)
		})
	}
	i := find(h.runner)
	if i < 0 || find(h.monitor) >= 0 {
		return nil
	}
	grant := binary.LittleEndian.AppendUint32([]byte{namedUser, 0, entries[i][2] &^ write, 0}, uint32(h.monitor.uid))
	if shared {
		entries = slices.Insert(entries, i, grant)
	} else {
		entries[i] = grant
	}
	fmt.Fprintf(h.report, "the ACL of %s now names the monitor's user\n", escape.Line(path))
	return unix.Setxattr(pinned, attribute, slices.Concat(acl[:header], slices.Concat(entries...)), 0)
}
