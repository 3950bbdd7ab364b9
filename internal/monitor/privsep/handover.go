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
	"agent-supervisor/internal/links"
)

// A handover takes from the runner's user what is the monitor's. It gives away nothing
// that a third user owns, and no link of the runner's leads it to such a file.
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

// planted returns a link of the runner's on the route, or "".
func (h *handover) planted(route links.Route) string {
	for _, link := range route.Links {
		if info, err := os.Lstat(link); h.runner.uid != h.monitor.uid && (err != nil || uidOf(info) == h.runner.uid) {
			return link
		}
	}
	return ""
}

func (h *handover) state(dir string) error {
	if link := h.planted(links.Toward(dir)); link != "" {
		return fault.Errorf("%s is a link that belongs to the user of commands", escape.Line(link)).
			Hint("name the real folder as state_dir or, if you made the link, give it to root with chown -h")
	}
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
		if err := h.runnerFolder(root, name); err != nil {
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

// runnerFolder makes one of the runner's folders. Whoever had the state folder could
// have given that name to anything in it, by a rename or a hard link.
func (h *handover) runnerFolder(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = root.Mkdir(name, 0o700)
	case err != nil:
	case uidOf(info) == h.runner.uid, info.IsDir() && uidOf(info) == h.monitor.uid:
	case info.IsDir() && root.Remove(name) == nil: // an empty one, as a crash here leaves
		err = root.Mkdir(name, 0o700)
	default:
		err = fault.Errorf("%s is not a folder of the service's users", filepath.Join(root.Name(), name)).
			Hintf("move it away, or give it to the uid %d with chown -R", h.runner.uid)
	}
	if err != nil {
		return err
	}
	return root.Lchown(name, h.runner.uid, h.runner.gid)
}

// path hands over a file, and the folders above it in which it could be replaced.
func (h *handover) path(file string) error {
	if !filepath.IsAbs(file) {
		return nil
	}
	var errs []error
	for path := file; path != "/"; path = filepath.Dir(path) {
		route, ok := links.Follow(path)
		if !ok {
			continue
		}
		shown := slices.ContainsFunc(h.shown, func(dir string) bool { return config.Inside(dir, route.Real) || config.Inside(route.Real, dir) })
		errs = append(errs, h.take(route.Real, shown, h.planted(route) != ""))
	}
	return errors.Join(errs...)
}

func (h *handover) take(path string, shown, planted bool) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	pinned := fmt.Sprint("/proc/self/fd/", file.Fd())
	if uidOf(info) != h.runner.uid && !planted {
		return h.takeGrant(pinned, path, shown || info.IsDir())
	} else if uidOf(info) != h.runner.uid || shown {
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
