package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// maxListing bounds the memory that ReadDir takes: some 300,000 names.
const maxListing = 48 << 20

// FileInfo describes a name in the sandbox.
type FileInfo struct {
	Name string
	// Kind is "file", "folder", "link" or "other".
	Kind string
	Size int64
	// Mode has the permission bits alone.
	Mode    fs.FileMode
	ModTime time.Time
	// Target is a link's text, and TargetKind the kind of what it leads to, if anything.
	Target, TargetKind string
}

func infoOf(entry wire.Entry) FileInfo {
	info := FileInfo{
		Name: string(entry.Name), Kind: kindOf(entry.Mode), Size: max(entry.Size, 0),
		Mode: fs.FileMode(entry.Mode).Perm(), ModTime: time.Unix(0, entry.Time), Target: string(entry.Target),
	}
	if entry.TargetMode != 0 {
		info.TargetKind = kindOf(entry.TargetMode)
	}
	return info
}

// Stat describes a name, and does not follow it if it is a link.
func (s *Sandbox) Stat(ctx context.Context, path string) (FileInfo, error) {
	return withFiles(ctx, s, func(f files) (FileInfo, error) { return f.stat(path, false) })
}

// ReadDir describes all that a folder holds, in order of name.
func (s *Sandbox) ReadDir(ctx context.Context, path string) ([]FileInfo, error) {
	return withFiles(ctx, s, func(f files) ([]FileInfo, error) { return f.readDir(path) })
}

// Mkdir makes a folder, and those above it that are missing. It fails with
// fs.ErrExist if the name is taken.
func (s *Sandbox) Mkdir(ctx context.Context, path string) (FileInfo, error) {
	return withFiles(ctx, s, func(f files) (FileInfo, error) {
		if err := f.make("make", wire.OpMkdir, path, wire.FileArgs{Deep: true}); err != nil {
			return FileInfo{}, err
		}
		return f.stat(path, false)
	})
}

// Rename gives a file or folder another name on the same mount, in a folder that exists.
func (s *Sandbox) Rename(ctx context.Context, from, to string) (FileInfo, error) {
	return withFiles(ctx, s, func(f files) (FileInfo, error) {
		if err := f.make("rename", wire.OpMove, from, wire.FileArgs{Other: []byte(to)}); err != nil {
			return FileInfo{}, err
		}
		return f.stat(to, false)
	})
}

// Remove removes a file, a link or an empty folder or, with all, any folder.
func (s *Sandbox) Remove(ctx context.Context, path string, all bool) error {
	_, err := withFiles(ctx, s, func(f files) (struct{}, error) { return struct{}{}, f.remove(path, all) })
	return err
}

// files is a row of requests on files, which share one view of the host. It
// has a lane only during a request, so it may wait for its caller in between.
type files struct {
	s   *Sandbox
	ctx context.Context //nolint:containedctx // it lasts for one call
}

func withFiles[T any](ctx context.Context, s *Sandbox, do func(files) (T, error)) (none T, _ error) {
	l, err := s.takeLane(ctx)
	if err != nil {
		return none, err
	}
	l.giveBack()
	return do(files{s, ctx})
}

// call makes a request that returns no descriptor.
func (f files) call(verb string, op wire.Op, path string, args wire.FileArgs) (*wire.Reply, error) {
	l, err := f.lane()
	if err != nil {
		return nil, err
	}
	defer l.giveBack()
	timeout := fileTimeout
	if op == wire.OpMove { // which may have a large folder to copy
		timeout = 0
	}
	reply, _, err := l.call(f.ctx, timeout, &wire.Request{Op: op, Path: []byte(path), File: &args}, 0)
	return reply, pathError(verb, path, err)
}

func (f files) lane() (*lane, error) {
	if err := f.ctx.Err(); err != nil {
		return nil, err
	}
	return f.s.anyLane()
}

func pathError(verb, path string, err error) error {
	if err == nil || errors.Is(err, ErrClosed) {
		return err
	}
	return &fs.PathError{Op: verb, Path: path, Err: err}
}

// make is call, for a request that takes room.
func (f files) make(verb string, op wire.Op, path string, args wire.FileArgs) error {
	if err := f.s.room(1); err != nil {
		return err
	}
	_, err := f.call(verb, op, path, args)
	return err
}

// room fails unless so many more bytes may be written.
func (s *Sandbox) room(more int64) error {
	for _, q := range s.quotas {
		if q.freeSpace()-more < diskReserve {
			return fault.Errorf("the disk is nearly full: %w", unix.ENOSPC).Hint("make room beside the state folder")
		}
		if !q.fits(more) {
			return fault.Errorf("the %s would pass its size limit: %w", q.name, unix.EDQUOT).Hintf("remove some files, or raise the agent's limits.%s", q.name)
		}
	}
	return nil
}

// wrote counts bytes until the next walk. The disk's free space alone would miss them
// while another program frees some.
func (s *Sandbox) wrote(bytes int) {
	for _, q := range s.quotas {
		q.mu.Lock()
		q.size += int64(bytes)
		q.mu.Unlock()
	}
}

func (f files) stat(path string, follow bool) (FileInfo, error) {
	reply, err := f.call("find", wire.OpStat, path, wire.FileArgs{Follow: follow})
	if err != nil {
		return FileInfo{}, err
	}
	if len(reply.Entries) != 1 || len(reply.Entries[0].Name)+len(reply.Entries[0].Target) > 2*unix.PathMax {
		return FileInfo{}, f.s.lost(errProtocol)
	}
	return infoOf(reply.Entries[0]), nil
}

// isName reports whether init's word for a name in a folder is one.
func isName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= unix.NAME_MAX && !strings.ContainsAny(name, "/\x00")
}

func (f files) readDir(path string) (list []FileInfo, _ error) {
	for after, size := "", 0; size <= maxListing; {
		reply, err := f.call("list", wire.OpReadDir, path, wire.FileArgs{Other: []byte(after)})
		if err != nil {
			return nil, err
		}
		for _, entry := range reply.Entries {
			info := infoOf(entry)
			if !isName(info.Name) || info.Name <= after || len(info.Target) > unix.PathMax {
				return nil, f.s.lost(errProtocol)
			}
			list, after, size = append(list, info), info.Name, size+128+len(info.Name)+len(info.Target)
		}
		if !reply.More {
			return list, nil
		}
		if len(reply.Entries) == 0 {
			return nil, f.s.lost(errProtocol)
		}
	}
	return nil, pathError("list", path, errors.New("the folder has too many names"))
}

func (f files) remove(path string, all bool) error {
	for {
		if reply, err := f.call("remove", wire.OpRemove, path, wire.FileArgs{Deep: all}); err != nil || !reply.More {
			return err
		}
	}
}
