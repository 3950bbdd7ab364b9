package rootfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// Limits on the copy of the configured parts of /etc.
const (
	maxEtcBytes = 8 << 20
	maxEtcNames = 2000
)

func inventEtc(layout *wire.Layout) error {
	user, home := "sandbox", "/tmp"
	if layout.Home != "" {
		home = wire.Home // Java takes it from here, and not from HOME
	} else if layout.User != "" {
		user, home = layout.User, layout.Workdir
	}
	hosts := "files"
	if layout.Files["/etc/resolv.conf"] != nil {
		hosts = "files dns"
	}
	for name, text := range map[string]string{
		"passwd": "root:x:0:0:root:/root:/usr/sbin/nologin\n" + user + ":x:1000:1000:" + user + ":" + home + ":/bin/sh\n" +
			"nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
		"group":         "root:x:0:\n" + user + ":x:1000:\nnogroup:x:65534:\n",
		"hosts":         "127.0.0.1 localhost " + Hostname + "\n::1 localhost\n",
		"hostname":      Hostname + "\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: " + hosts + "\nservices: files\nprotocols: files\n",
	} {
		if err := os.WriteFile(Root+"/etc/"+name, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return errors.Join(
		os.Symlink("../proc/self/mounts", Root+"/etc/mtab"),
		os.Symlink("../usr/lib/os-release", Root+"/etc/os-release"))
}

// public reports whether every user of the host can read a file or folder.
func public(info fs.FileInfo) bool {
	if info.IsDir() {
		return info.Mode()&0o005 == 0o005
	}
	return info.Mode()&0o004 != 0
}

// copyEtc copies what everyone can read beneath the paths. A bind would also
// show what the supervisor's own user can read there, now or later, and sockets.
func copyEtc(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	root, err := os.OpenRoot(Root)
	if err != nil {
		return err
	}
	defer root.Close()
	c := copier{to: root, bytes: maxEtcBytes, names: maxEtcNames}
	for _, path := range paths {
		err := root.MkdirAll(filepath.Dir(path[1:]), 0o755)
		if err == nil {
			err = c.copy(path, 0)
		}
		if err != nil {
			return fault.Errorf("cannot show %s: %w", path, err).
				Hintf("name less of it in the agent's etc, which takes %d files and %d MiB", maxEtcNames, maxEtcBytes>>20)
		}
	}
	return nil
}

type copier struct {
	to           *os.Root
	bytes, names int64 // what is left
}

var errEtcTooLarge = errors.New("it is too large")

// copy follows a link only at the top, where flags lacks O_NOFOLLOW.
func (c *copier) copy(path string, flags int) error {
	if c.names--; c.names < 0 {
		return errEtcTooLarge
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|flags, 0)
	if errors.Is(err, unix.ELOOP) {
		link, err := os.Readlink(path)
		if err == nil {
			err = c.to.Symlink(link, path[1:])
		}
		return unlessThere(err)
	} else if err != nil {
		return nil //nolint:nilerr // not everyone can read it, then
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil || !public(info):
		return err
	case info.IsDir():
		names, err := file.Readdirnames(0)
		err = errors.Join(err, unlessThere(c.to.Mkdir(path[1:], 0o755)))
		for i := 0; err == nil && i < len(names); i++ {
			err = c.copy(path+"/"+names[i], unix.O_NOFOLLOW)
		}
		return err
	case !info.Mode().IsRegular():
		return nil
	}
	if c.bytes -= info.Size(); c.bytes < 0 {
		return errEtcTooLarge
	}
	copied, err := c.to.OpenFile(path[1:], os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return unlessThere(err)
	}
	_, err = io.Copy(copied, io.LimitReader(file, info.Size()))
	return errors.Join(err, copied.Close())
}

// unlessThere lets two configured paths overlap.
func unlessThere(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
