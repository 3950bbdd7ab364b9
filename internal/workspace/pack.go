package workspace

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// What a header says beyond plain tar. docs/formats.md describes the format.
const (
	attributePrefix = "SCHILY.xattr."
	sparseKey       = "SUPERVISOR.sparse"
	socketKey       = "SUPERVISOR.socket"
)

const (
	// maxPackDepth leaves room for the folders above a stage's changes.
	maxPackDepth = maxDepth + 16
	// maxAttributes keeps a header below the 1 MiB that package tar reads.
	maxAttributes = 512 << 10
	// MaxLeftOut is how many of the names that were left out are listed.
	MaxLeftOut = 100
)

// A Packing says what a folder is, and so how it is copied.
type Packing int

// The packings.
const (
	// PackPlain takes only files and folders, and fails on one that cannot be read.
	PackPlain Packing = iota
	// PackReal is for a real workspace, whose modes are never lifted.
	PackReal
	// PackWritten is for what sandboxes write.
	PackWritten
	// PackStages and PackShelves are PackWritten, and hold each stage or shelf still.
	PackStages
	PackShelves
)

// Packed is what a copy could not do in full.
type Packed struct {
	// Live names the stages in which a process ran while they were copied.
	Live []Path `json:"live,omitempty"`
	// LeftOut has the first of the Missing names.
	LeftOut []Skipped `json:"left_out,omitempty"`
	Missing int       `json:"missing,omitempty"`
}

// A Packer writes folders to a tar stream, depth first, so that an [Unpacker] can make
// them again as overlayfs left them.
type Packer struct {
	Packed
	ctx     context.Context
	to      *tar.Writer
	packing Packing
	linked  map[uint64]original
	budget  // of linked
	buffer  []byte
}

// NewPacker returns a Packer that gives up when ctx ends.
func NewPacker(ctx context.Context, to *tar.Writer) *Packer {
	return &Packer{ctx: ctx, to: to, buffer: make([]byte, 64<<10)} // XATTR_LIST_MAX and XATTR_SIZE_MAX
}

// LeaveOut notes a name that is not in the stream.
func (k *Packer) LeaveOut(name Path, reason string) {
	if k.Missing++; len(k.LeftOut) < MaxLeftOut {
		k.LeftOut = append(k.LeftOut, Skipped{name[:min(len(name), maxPath)], reason})
	}
}

// RootInAnothers reports whether this is root, and the folder another user's. Whatever a
// link there leads to would be read with root's rights, and restored within their reach.
func RootInAnothers(dir string) bool {
	var stat unix.Stat_t
	return os.Geteuid() == 0 && (unix.Stat(dir, &stat) != nil || stat.Uid != 0)
}

// NotFollowed is the error for a link where [RootInAnothers] holds.
func NotFollowed(path string) error {
	return fault.Errorf("%s is a link or of the wrong type, and root follows no link in another user's folder", path).
		Hint("start the service, and back up while it runs")
}

// OpenToPack opens a folder. It follows a link to one, unless [RootInAnothers] holds.
func OpenToPack(path string) (*os.File, error) {
	if !RootInAnothers(filepath.Dir(path)) {
		return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, NotFollowed(path)
	}
	return dir, err
}

// Tree writes the folder at a path, if there is one, under a name.
func (k *Packer) Tree(path string, name Path, how Packing) error {
	file, err := OpenToPack(path)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	defer file.Close()
	dir := &folder{fd: int(file.Fd()), ours: how >= PackWritten}
	k.packing, k.linked, k.budget = how, map[uint64]original{}, budget{}
	var stat unix.Stat_t
	if err := unix.Fstat(dir.fd, &stat); err != nil {
		return err
	}
	return k.folder(dir, name, &stat, 0)
}

// Open writes an open folder without what it holds, or the first bytes of an open file.
func (k *Packer) Open(file *os.File, name Path, size int64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	if stampOf(&stat).Type == Folder {
		return k.to.WriteHeader(header(tar.TypeDir, name+"/", &stat))
	}
	h := header(tar.TypeReg, name, &stat)
	h.Size = size
	err := k.to.WriteHeader(h)
	if err == nil {
		_, err = io.CopyN(k.to, io.NewSectionReader(file, 0, size), size)
	}
	return err
}

func header(kind byte, name Path, stat *unix.Stat_t) *tar.Header {
	return &tar.Header{
		Typeflag: kind, Name: string(name), Mode: int64(stampOf(stat).Mode), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()), Format: tar.FormatPAX, PAXRecords: map[string]string{},
	}
}

func (k *Packer) folder(dir *folder, p Path, stat *unix.Stat_t, depth int) error {
	names, err := dir.names()
	if err != nil {
		return k.unreadable(p, err)
	}
	h := header(tar.TypeDir, p+"/", stat)
	k.attributes(dir.fd, h)
	if err := k.to.WriteHeader(h); err != nil {
		return err
	}
	for _, name := range names {
		if k.passing(name, depth) {
			continue
		}
		if err := cmp.Or(k.ctx.Err(), k.entry(dir, p.join(name), depth+1)); err != nil {
			return err
		}
	}
	return nil
}

// passing reports whether a name in a folder of some depth is of no use later.
func (k *Packer) passing(name string, depth int) bool {
	held := k.packing == PackStages || k.packing == PackShelves
	return held && depth <= 1 && (IsTrash(name) || name == workName || name == lockName)
}

func (k *Packer) entry(dir *folder, p Path, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir.fd, p.name(), &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return k.unreadable(p, err)
	}
	h := header(tar.TypeFifo, p, &stat)
	switch kind := stampOf(&stat).Type; {
	case depth > maxPackDepth:
		k.LeaveOut(p, "it lies over "+strconv.Itoa(maxPackDepth)+" folders deep")
		return nil
	case kind == Folder:
		return k.sub(dir, p, &stat, depth)
	case kind == File:
		return k.file(dir, p, &stat)
	case k.packing == PackPlain:
		k.LeaveOut(p, "it is neither a file nor a folder")
		return nil
	case kind == Link:
		target, err := dir.target(p.name())
		if err != nil {
			return k.unreadable(p, err)
		}
		h.Typeflag, h.Linkname = tar.TypeSymlink, target
	case kind == whiteout:
		h.Typeflag = tar.TypeChar
	case stat.Mode&unix.S_IFMT == unix.S_IFSOCK:
		h.PAXRecords[socketKey] = "1"
	case stat.Mode&unix.S_IFMT != unix.S_IFIFO:
		k.LeaveOut(p, "it is a device")
		return nil
	}
	return k.to.WriteHeader(h)
}

// unreadable keeps what one sandbox does to its own files from failing everybody's backup.
func (k *Packer) unreadable(p Path, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist): // it has gone since it was listed
	case k.packing == PackPlain || ignore(err, unix.EIO, unix.EMFILE, unix.ENFILE, unix.ENOMEM) == nil:
		return &fs.PathError{Op: "read", Path: p.String(), Err: err}
	default:
		k.LeaveOut(p, err.Error())
	}
	return nil
}

func (k *Packer) sub(parent *folder, p Path, stat *unix.Stat_t, depth int) error {
	dir, err := parent.sub(p.name())
	if dir == nil {
		return k.unreadable(p, cmp.Or(err, fs.ErrNotExist))
	}
	if depth > 1 || k.packing != PackStages && k.packing != PackShelves {
		defer dir.close()
		return k.folder(dir, p, stat, depth)
	}
	defer dir.unlock()
	how := unix.LOCK_EX
	if k.packing == PackShelves {
		how = unix.LOCK_SH
	}
	if err := dir.seize(k.ctx, how); err != nil {
		return err
	}
	if k.packing == PackStages && !idle(k.ctx, dir) {
		k.Live = append(k.Live, Path(p.name()))
	}
	k.linked, k.budget = map[uint64]original{}, budget{}
	return k.folder(dir, p, stat, depth)
}

func (k *Packer) file(dir *folder, p Path, stat *unix.Stat_t) error {
	h := header(tar.TypeReg, p, stat)
	if first, ok := k.linked[stat.Ino]; ok && first.same(stampOf(stat)) {
		h.Typeflag, h.Linkname = tar.TypeLink, string(first.path)
		return k.to.WriteHeader(h)
	}
	restore := dir.lift(p.name(), File, 0o400) // reading its attributes takes that too
	file, err := dir.file(p.name())
	if err == nil {
		k.attributes(int(file.Fd()), h)
	}
	if restore(); err != nil {
		return k.unreadable(p, err)
	}
	defer file.Close()
	if stat.Nlink > 1 && k.packing != PackPlain && k.spend(p) == nil {
		k.linked[stat.Ino] = original{p, stampOf(stat)}
	}
	return writeContent(k.to, h, file, k.buffer)
}

// attributes adds overlayfs's marks, the user's own attributes and the access lists.
func (k *Packer) attributes(fd int, h *tar.Header) {
	n, err := unix.Flistxattr(fd, k.buffer)
	if err != nil || k.packing == PackPlain {
		return
	}
	names, size := strings.Split(string(k.buffer[:n]), "\x00"), 0
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !keptAttribute(name) }) {
		if n, err = unix.Fgetxattr(fd, name, k.buffer); err != nil {
			continue // it was removed just now
		}
		key := attributePrefix + url.QueryEscape(name)
		if size += len(key) + n + 16; size > maxAttributes && name != opaqueAttribute {
			k.LeaveOut(Path(h.Name), "it has too many attributes, and is kept without one")
			continue
		}
		h.PAXRecords[key] = string(k.buffer[:n])
	}
}

func keptAttribute(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_")
}
