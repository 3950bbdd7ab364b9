package sandbox

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// The kernel counts both against the user's allowance for inotify.
const (
	maxWatchers = 32     // in a sandbox
	maxWatched  = 20_000 // folders, for each
)

// maxDrafts bounds the uploads in progress whose chmod a watcher keeps, since a
// command can give any file a draft's name.
const maxDrafts = 1024

const watchedEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE | unix.IN_EXCL_UNLINK

// A Change is something that happened in a watched folder.
type Change struct {
	// Name is a path from that folder.
	Name string
	// Kind is "create", "write", "chmod", "remove" or "rename". A rename has the
	// old name, and a create follows it if the new one is watched too. An upload
	// shows once it is whole: a create if the file is new, a chmod, and a write.
	Kind string
}

// Watch reports what is done in the sandbox to the names in a folder or, if
// recursive, at any depth. It calls ready once nothing more can be missed, and
// returns when ctx ends, report fails, or the folder is removed. It does not see
// what the host changes, nor the files put in a new folder in its first instant.
// A folder that is moved there in that instant may be reported twice.
func (s *Sandbox) Watch(ctx context.Context, path string, recursive bool, ready func(), report func(Change) error) error {
	defer s.watchers.Add(-1)
	if s.watchers.Add(1) > maxWatchers {
		return fault.Errorf("the sandbox has %d watches already", maxWatchers).Hint("end one, or watch a folder above them")
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fault.Errorf("cannot watch: %w", err).Hint("raise the sysctl fs.inotify.max_user_instances")
	}
	events := os.NewFile(uintptr(fd), "inotify")
	// Init gets a copy, and so could make a read block. Nothing waits for the reader.
	defer func() { go events.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &watcher{inotify: fd, root: path, recursive: recursive, report: report, folders: map[int32]string{}, announced: map[watchedName]bool{}, chmodded: map[watchedName]struct{}{}}
	if _, err := withFiles(ctx, s, func(f files) (struct{}, error) { w.files = f; return struct{}{}, w.add(".", false) }); err != nil {
		return err
	}
	ready()
	batches := make(chan []byte)
	go readBatches(ctx, events, batches)
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-s.stopping:
			err = ErrClosed
		case batch := <-batches:
			err = w.take(batch)
		}
	}
	return err
}

func readBatches(ctx context.Context, events *os.File, batches chan<- []byte) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := events.Read(buffer)
		if err != nil {
			return
		}
		select {
		case batches <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}

type watcher struct {
	files
	inotify   int
	root      string
	recursive bool
	report    func(Change) error
	folders   map[int32]string // their paths from root, by watch
	chmodded  map[watchedName]struct{}
	// The folders that add reported, until an event names them.
	// One made between the watch and the listing has its own event still to come.
	announced map[watchedName]bool
	// The last rename of a draft, and the kinds of change that it brings to its new name.
	draftCookie uint32
	draftKinds  []string
}

// A watchedName is a name in a watched folder.
type watchedName struct {
	watch int32
	base  string
}

// hold keeps what happens to a draft, which is an upload in progress, to be reported of the file that it becomes.
func (w *watcher) hold(event unix.InotifyEvent, d watchedName) {
	switch {
	case event.Mask&unix.IN_ATTRIB != 0 && len(w.chmodded) < maxDrafts:
		w.chmodded[d] = struct{}{}
	case event.Mask&unix.IN_DELETE != 0:
		delete(w.chmodded, d)
	case event.Mask&unix.IN_MOVED_FROM != 0:
		w.draftCookie, w.draftKinds = event.Cookie, nil
		if strings.HasSuffix(d.base, wire.DraftOfNew) {
			w.draftKinds = append(w.draftKinds, "create")
		}
		if _, seen := w.chmodded[d]; seen {
			w.draftKinds = append(w.draftKinds, "chmod")
		}
		w.draftKinds = append(w.draftKinds, "write")
		delete(w.chmodded, d)
	}
}

// add watches a folder. With announce, it reports the folders found within as new.
func (w *watcher) add(folder string, announce bool) error {
	if len(w.folders) >= maxWatched {
		return fault.Errorf("%s has over %d folders to watch", w.root, maxWatched).Hint("watch a smaller part of it")
	}
	l, err := w.lane()
	if err != nil {
		return err
	}
	name := w.root
	if folder != "." {
		name += "/" + folder
	}
	args := &wire.FileArgs{Mode: watchedEvents, Follow: folder == ".", Deep: w.recursive}
	reply, _, err := l.call(w.ctx, fileTimeout, &wire.Request{Op: wire.OpWatch, Path: []byte(name), File: args}, 0, w.inotify)
	l.giveBack()
	switch {
	case errors.Is(err, unix.ENOSPC):
		return fault.Errorf("cannot watch %s: %w", name, err).Hint("raise the sysctl fs.inotify.max_user_watches")
	case folder != "." && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES)):
		return nil // gone again, or closed to commands too
	case err != nil:
		return pathError("watch", name, err)
	}
	if _, known := w.folders[int32(reply.Size)]; known {
		return nil
	}
	w.folders[int32(reply.Size)] = folder
	for _, base := range wire.Strings(reply.Names) {
		if !isName(base) || len(name) > unix.PathMax {
			return w.s.lost(errProtocol)
		}
		inner := path.Join(folder, base)
		if announce {
			if len(w.announced) >= maxWatched {
				clear(w.announced) // at worst, one is reported twice
			}
			w.announced[watchedName{int32(reply.Size), base}] = true
			err = w.report(Change{inner, "create"})
		}
		if err == nil {
			err = w.add(inner, announce)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forget stops watching a folder that has moved, and those within.
func (w *watcher) forget(folder string) {
	for watch, name := range w.folders {
		if name == folder || strings.HasPrefix(name, folder+"/") {
			delete(w.folders, watch)
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(watch)) // it may be gone already
		}
	}
}

// take handles whole events, as the kernel wrote them.
func (w *watcher) take(batch []byte) error {
	for len(batch) > 0 {
		var event unix.InotifyEvent
		n, err := binary.Decode(batch, binary.NativeEndian, &event)
		if err != nil {
			return err
		}
		name := unix.ByteSliceToString(batch[n:][:event.Len])
		if err := w.handle(event, name); err != nil {
			return err
		}
		batch = batch[n+int(event.Len):]
	}
	return nil
}

// repeats reports whether an event is the making of a folder that add has reported.
func (w *watcher) repeats(event unix.InotifyEvent, base string) bool {
	if event.Mask&(unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE) == 0 || !w.announced[watchedName{event.Wd, base}] {
		return false
	}
	delete(w.announced, watchedName{event.Wd, base})
	return event.Mask&unix.IN_CREATE != 0 && event.Mask&unix.IN_ISDIR != 0
}

func (w *watcher) handle(event unix.InotifyEvent, base string) error {
	has := func(bits uint32) bool { return event.Mask&bits != 0 }
	folder, known := w.folders[event.Wd]
	name := path.Join(folder, base)
	switch {
	case has(unix.IN_Q_OVERFLOW):
		return fault.New("changes came faster than they were read, and some are lost").Hint("list the folder, and watch it again")
	case has(unix.IN_IGNORED) && folder == "." && w.s.killed():
		return ErrClosed
	case has(unix.IN_IGNORED) && folder == ".":
		return pathError("watch", w.root, unix.ENOENT)
	case has(unix.IN_IGNORED):
		delete(w.folders, event.Wd)
	case !known || base == "" || w.repeats(event, base):
	case strings.HasPrefix(base, wire.DraftPrefix):
		w.hold(event, watchedName{event.Wd, base})
	case has(unix.IN_MOVED_TO) && event.Cookie == w.draftCookie:
		for _, kind := range w.draftKinds {
			if err := w.report(Change{name, kind}); err != nil {
				return err
			}
		}
	case has(unix.IN_CREATE | unix.IN_MOVED_TO):
		if err := w.report(Change{name, "create"}); err != nil || !has(unix.IN_ISDIR) || !w.recursive {
			return err
		}
		return w.add(name, true)
	case has(unix.IN_MOVED_FROM):
		if has(unix.IN_ISDIR) {
			w.forget(name)
		}
		return w.report(Change{name, "rename"})
	case has(unix.IN_DELETE):
		return w.report(Change{name, "remove"})
	case has(unix.IN_MODIFY):
		return w.report(Change{name, "write"})
	case has(unix.IN_ATTRIB):
		return w.report(Change{name, "chmod"})
	}
	return nil
}
