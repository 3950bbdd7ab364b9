package workspace

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// An Unpacker makes what a [Packer] wrote, in a folder that nobody else can enter. It
// trusts nothing in the stream: it follows no link, replaces nothing, and makes no
// device and no setuid file. Only root gives files to the owners that the headers name.
type Unpacker struct {
	open   []level // from the top down to the last folder
	buffer []byte
}

// A level is a folder that gets its owner, mode and time once it is filled.
type level struct {
	*folder
	path   Path
	header *tar.Header
}

// ErrMalformed means that no Packer wrote an entry.
var ErrMalformed = errors.New("it is out of place")

// NewUnpacker fills a folder, which the stream knows by a name.
func NewUnpacker(dir string, name Path) (*Unpacker, error) {
	root, err := openFolder(dir, true)
	if err != nil {
		return nil, err
	}
	return &Unpacker{open: []level{{folder: root, path: name}}, buffer: make([]byte, 64<<10)}, nil
}

// Add makes the next entry.
func (u *Unpacker) Add(h *tar.Header, content io.Reader) error {
	p := Path(strings.TrimSuffix(h.Name, "/"))
	above := slices.IndexFunc(u.open, func(l level) bool { return l.path == p.parent() })
	err := ErrMalformed
	if above >= 0 && above <= maxPackDepth+2 && path.Clean(string(p)) == string(p) {
		if err = u.leave(above + 1); err == nil {
			err = u.make(u.open[above].folder, p, h, content)
		}
	}
	if err != nil {
		return fmt.Errorf("%.300v: %w", p.String(), err)
	}
	return nil
}

// Finish completes the folders that are still open.
func (u *Unpacker) Finish() error { return cmp.Or(u.leave(1), unix.Syncfs(u.open[0].fd)) }

// Close releases the folders.
func (u *Unpacker) Close() {
	for _, l := range u.open {
		l.close()
	}
}

func (u *Unpacker) leave(keep int) (err error) {
	for n := len(u.open) - 1; err == nil && n >= keep; n-- {
		last := u.open[n]
		err = setAttributes(last.fd, last.header)
		last.close()
		if u.open = u.open[:n]; err == nil {
			err = adopt(u.open[n-1].folder, last.path.name(), Folder, last.header)
		}
	}
	return err
}

func (u *Unpacker) make(dir *folder, p Path, h *tar.Header, content io.Reader) (err error) {
	name, kind := p.name(), Special
	switch h.Typeflag {
	case tar.TypeDir:
		if err := unix.Mkdirat(dir.fd, name, ownerAll); err != nil {
			return err
		}
		made, err := dir.sub(name)
		if made == nil {
			return cmp.Or(err, errMoving)
		}
		u.open = append(u.open, level{made, p, h})
		return nil
	case tar.TypeLink:
		return u.link(dir, name, Path(h.Linkname))
	case tar.TypeReg:
		kind, err = File, u.file(dir, name, h, content)
	case tar.TypeSymlink:
		kind, err = Link, unix.Symlinkat(h.Linkname, dir.fd, name)
	case tar.TypeChar:
		if h.Devmajor != 0 || h.Devminor != 0 {
			return ErrMalformed
		}
		kind, err = whiteout, unix.Mknodat(dir.fd, name, unix.S_IFCHR, 0)
	case tar.TypeFifo:
		mode := uint32(unix.S_IFIFO)
		if h.PAXRecords[socketKey] != "" {
			mode = unix.S_IFSOCK
		}
		err = unix.Mknodat(dir.fd, name, mode, 0)
	default:
		return ErrMalformed
	}
	if err != nil {
		return err
	}
	return adopt(dir, name, kind, h)
}

// link makes a second name for a file, within one of the top's folders.
func (u *Unpacker) link(dir *folder, name string, first Path) error {
	if len(u.open) < 2 {
		return ErrMalformed
	}
	inside, ok := first.beneath(u.open[1].path)
	if !ok || path.Clean(string(first)) != string(first) || strings.Count(string(first), "/") > maxPackDepth+2 {
		return ErrMalformed
	}
	return u.open[1].at(inside, func(from *folder, old string) error {
		if s, err := from.stat(old); err != nil || s.Type != File {
			return cmp.Or(err, ErrMalformed)
		}
		return unix.Linkat(from.fd, old, dir.fd, name, 0)
	})
}

func (u *Unpacker) file(dir *folder, name string, h *tar.Header, content io.Reader) error {
	fd, err := unix.Openat(dir.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	if err = readContent(file, h, content, u.buffer); err == nil {
		err = setAttributes(fd, h)
	}
	return cmp.Or(err, file.Close())
}

// setAttributes sets the access lists last, since they may take away the leave to write the others.
func setAttributes(fd int, h *tar.Header) error {
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(h.PAXRecords))) {
		escaped, ok := strings.CutPrefix(key, attributePrefix)
		if !ok {
			continue
		}
		name, err := url.QueryUnescape(escaped)
		if err != nil || !keptAttribute(name) {
			return ErrMalformed
		}
		if err := unix.Fsetxattr(fd, name, []byte(h.PAXRecords[key]), 0); err != nil {
			return fmt.Errorf("cannot set the attribute %q: %w", name, err)
		}
	}
	return nil
}

// adopt gives a name the owner, mode and time of its header.
func adopt(dir *folder, name string, kind Type, h *tar.Header) error {
	if os.Geteuid() == 0 {
		if err := unix.Fchownat(dir.fd, name, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return fmt.Errorf("cannot give it to %d:%d: %w", h.Uid, h.Gid, err)
		}
	}
	mode := uint32(h.Mode) & (permissions | specialBits)
	if kind != Folder {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	return setModeAndTime(dir, name, kind, mode, h.ModTime.UnixNano())
}
