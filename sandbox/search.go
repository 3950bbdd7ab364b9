package sandbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/secrets"
)

// A source past one of these bounds is refused.
const (
	maxFolders     = 1_000_000
	maxFinds       = 100_000
	maxSearchDepth = 500
)

const (
	maxSearchers = 8
	// File times move in ticks, so one this fresh may not show the next change.
	clockTick = 20 * time.Millisecond
)

// A stamp changes when a host file does, or the names in a folder.
type stamp struct {
	inode   uint64
	changed int64
}

// unsettled equals the stamp of no file, nor the zero one of a missing file.
func unsettled() stamp { return stamp{changed: -1} }

// stampOf vouches for whatever was read of the file after since.
func stampOf(stat *unix.Stat_t, since time.Time) stamp {
	if changed := stat.Ctim.Nano(); changed > since.Add(-clockTick).UnixNano() && changed < time.Now().Add(clockTick).UnixNano() {
		return unsettled()
	}
	return stamp{stat.Ino, stat.Ctim.Nano()}
}

// A hostFolder is what the search keeps of one, so that it need not list it
// again until it changes.
type hostFolder struct {
	name     string
	stamp    stamp
	modified int64
	mode     uint16
	// unlisted says that the search cannot list it, and a sandbox could get in.
	unlisted bool
	watched  bool
	below    []hostFolder // by name
	found    []string     // the names that match a pattern
}

// A search is one pass over a source.
type search struct {
	patterns *secrets.Patterns
	// whole is false to pass over what lies beneath a folder that is neither
	// watched nor changed.
	whole          bool
	began          time.Time
	idle           atomic.Int32 // processors
	folders, finds atomic.Int64
	failure        atomic.Pointer[error]
}

var listBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// searchFolders brings top, which stands for the folder at path, up to date.
func searchFolders(top *hostFolder, path string, patterns *secrets.Patterns, whole bool) error {
	s := &search{patterns: patterns, whole: whole, began: time.Now()}
	s.idle.Store(int32(min(runtime.GOMAXPROCS(0), maxSearchers) - 1))
	top.name = path + "/." // the source itself may be a link
	s.visit(unix.AT_FDCWD, top, path, 0)
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *search) fail(err error) { s.failure.CompareAndSwap(nil, &err) }

func tooLarge(format string, bound int) error {
	return fault.Errorf("it has "+format+", too many to search for secrets", bound).
		Hint(`show a smaller folder, or set reveal = ["*"] and no hide, which hides nothing`)
}

// visit takes as dir the host path of f's parent, or that of f for the top.
func (s *search) visit(parent int, f *hostFolder, dir string, depth int) {
	if depth > maxSearchDepth {
		s.fail(tooLarge("more than %d levels of folders", maxSearchDepth))
		return
	}
	var stat unix.Stat_t
	same := f.stamp.changed > 0 && unix.Fstatat(parent, f.name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && f.stamp == stamp{stat.Ino, stat.Ctim.Nano()}
	if same && (len(f.below) == 0 || !s.whole && !f.watched) {
		return
	}
	if depth > 0 {
		dir += "/" + f.name
	}
	fd, err := openHostFolder(parent, f.name)
	if err == nil {
		defer unix.Close(fd)
		if !same {
			err = s.list(fd, f, dir)
		}
	}
	switch {
	case err == nil:
		s.descend(fd, f, dir, depth)
	case depth > 0 && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM)):
		// Its owner's sandbox could change its mode, and anyone who may enter can guess a name.
		shut := unix.Fstatat(parent, f.name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && int(stat.Uid) != os.Geteuid() &&
			!isRoot() && unix.Faccessat(parent, f.name, unix.X_OK, 0) != nil
		*f = hostFolder{name: f.name, stamp: stampOf(&stat, s.began), unlisted: !shut}
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP):
		*f = hostFolder{name: f.name} // it went meanwhile
	default:
		s.fail(fault.Errorf("cannot search %q for secrets: %w", dir, err).Hintf("let the supervisor's uid %d read it, or show another folder", os.Geteuid()))
	}
}

func openHostFolder(parent int, name string) (int, error) {
	for {
		fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// descend visits the folders in f, and shares them with any idle processor.
func (s *search) descend(fd int, f *hostFolder, dir string, depth int) {
	if len(f.below) == 0 {
		return
	}
	var next atomic.Int64
	var helpers sync.WaitGroup
	var work func()
	work = func() {
		for i := int(next.Add(1)); i <= len(f.below) && s.failure.Load() == nil; i = int(next.Add(1)) {
			if i < len(f.below) && s.idle.Load() > 0 {
				s.idle.Add(-1)
				helpers.Go(func() {
					work()
					s.idle.Add(1)
				})
			}
			s.visit(fd, &f.below[i-1], dir, depth+1)
		}
	}
	work()
	s.idle.Add(1)
	helpers.Wait()
	s.idle.Add(-1)
}

// list reads a folder's names. It takes their types from the listing, and makes
// strings only of the few that matter.
func (s *search) list(fd int, f *hostFolder, dir string) error {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // in a linux_dirent64
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	now := hostFolder{name: f.name, stamp: stampOf(&stat, s.began), modified: stat.Mtim.Nano(), mode: uint16(stat.Mode & 0o777), watched: f.watched}
	buffer := listBuffers.Get().(*[32 << 10]byte)
	defer listBuffers.Put(buffer)
	for s.failure.Load() == nil {
		n, err := unix.Getdents(fd, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return err
		} else if n == 0 {
			break
		}
		for rest := buffer[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[lengthAt:]):] {
			if kind := rest[typeAt]; kind == unix.DT_DIR || kind == unix.DT_UNKNOWN || s.patterns.CanStart(rest[nameAt]) {
				if name := rest[nameAt : nameAt+bytes.IndexByte(rest[nameAt:], 0)]; string(name) != "." && string(name) != ".." {
					s.note(fd, &now, dir, string(name), kind)
				}
			}
		}
	}
	byName := func(a, b hostFolder) int { return strings.Compare(a.name, b.name) }
	slices.SortFunc(now.below, byName)
	slices.Sort(now.found)
	for i, folder := range now.below {
		if at, known := slices.BinarySearchFunc(f.below, folder, byName); known {
			now.below[i] = f.below[at]
		}
	}
	*f = now
	return nil
}

func (s *search) note(fd int, f *hostFolder, dir, name string, kind byte) {
	var stat unix.Stat_t
	switch {
	case s.patterns.Match(dir, name):
		if f.found = append(f.found, name); s.finds.Add(1) > maxFinds {
			s.fail(tooManyFinds())
		}
	case name == "objects" && strings.HasSuffix(dir, "/.git"):
	case kind == unix.DT_DIR, kind == unix.DT_UNKNOWN &&
		(unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR):
		if f.below = append(f.below, hostFolder{name: name}); s.folders.Add(1) > maxFolders {
			s.fail(tooManyFolders())
		}
	}
}

func tooManyFolders() error { return tooLarge("more than %d folders", maxFolders) }

func tooManyFinds() error { return tooLarge("more than %d names to hide", maxFinds) }
