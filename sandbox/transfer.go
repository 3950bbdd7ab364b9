package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// chunkSize is how much is written between two looks at the quotas.
const chunkSize = 1 << 20

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Upload gives a file all that from holds, and makes its folders if they are
// missing. A file that is there keeps its permissions, and stays as it was unless
// from ends in io.EOF and all of it fits the limits.
func (s *Sandbox) Upload(ctx context.Context, path string, from io.Reader) (FileInfo, error) {
	return withFiles(ctx, s, func(f files) (FileInfo, error) {
		if err := f.upload(path, wire.FileArgs{Follow: true}, from); err != nil {
			return FileInfo{}, err
		}
		return f.stat(path, true)
	})
}

// Download opens an ordinary file, and writes it to what open then returns:
// exactly the size that open was told, or there is an error.
func (s *Sandbox) Download(ctx context.Context, path string, open func(FileInfo) (io.Writer, error)) error {
	_, err := withFiles(ctx, s, func(f files) (struct{}, error) { return struct{}{}, f.download(path, open) })
	return err
}

// A heldFile is a file that init opened. It is closed when the sandbox stops,
// whatever its user waits for, since it keeps the stage mounted.
type heldFile struct {
	*os.File
	info    FileInfo
	release func()
}

func (f files) open(verb string, op wire.Op, name string, args wire.FileArgs) (*heldFile, *wire.Reply, error) {
	l, err := f.lane()
	if err != nil {
		return nil, nil, err
	}
	defer l.giveBack()
	reply, fds, err := l.call(f.ctx, fileTimeout, &wire.Request{Op: op, Path: []byte(name), File: &args}, 1)
	var stat unix.Stat_t
	if err == nil {
		err = ordinary(fds[0], &stat)
	}
	if err != nil {
		wire.Close(fds...)
		return nil, nil, pathError(verb, name, err)
	}
	done, closed := make(chan struct{}), make(chan struct{})
	held := &heldFile{
		File:    os.NewFile(uintptr(fds[0]), name),
		info:    infoOf(wire.Entry{Name: []byte(path.Base(name)), Mode: stat.Mode, Size: stat.Size, Time: stat.Mtim.Nano()}),
		release: func() { close(done); <-closed },
	}
	f.s.users.Go(func() {
		defer close(closed)
		select {
		case <-done:
		case <-f.ctx.Done():
		case <-f.s.stopping:
		}
		_ = held.Close()
	})
	return held, reply, nil
}

// ordinary refuses all but a file that merely holds data. What the kernel's own
// files show and do depends on who reads or writes, and here that is not init.
func ordinary(fd int, stat *unix.Stat_t) error {
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, stat), unix.Fstatfs(fd, &system)); err != nil {
		return err
	}
	switch system.Type {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC:
		return unix.EACCES
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	}
	return unix.EACCES
}

// interrupted says why a held file was closed under its user.
func (f files) interrupted(err error) error {
	if errors.Is(err, os.ErrClosed) && (f.ctx.Err() != nil || f.s.killed()) {
		return cmp.Or(f.ctx.Err(), ErrClosed)
	}
	return err
}

func (f files) download(name string, open func(FileInfo) (io.Writer, error)) error {
	file, _, err := f.open("read", wire.OpOpen, name, wire.FileArgs{})
	if err != nil {
		return err
	}
	defer file.release()
	to, err := open(file.info)
	if err != nil {
		return err
	}
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(file, file.info.Size), chunk[:])
	if err == nil && n < file.info.Size {
		err = pathError("read", name, errors.New("it shrank meanwhile"))
	}
	return f.interrupted(err)
}

// upload writes a draft beside the file, and then renames it.
func (f files) upload(name string, args wire.FileArgs, from io.Reader) error {
	if err := f.s.room(1); err != nil {
		return err
	}
	file, reply, err := f.open("write", wire.OpDraft, name, args)
	if err != nil {
		return err
	}
	if len(reply.Names) != 2 {
		file.release()
		return f.s.lost(errProtocol)
	}
	err = f.interrupted(f.fill(file, from))
	file.release()
	draft := string(reply.Names[0])
	if args.Other = reply.Names[1]; err == nil {
		_, err = f.call("write", wire.OpCommit, draft, args)
	}
	if err != nil {
		_ = files{f.s, context.WithoutCancel(f.ctx)}.remove(draft, false) // it fails if the sandbox is gone
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok && failed.Path == draft {
		failed.Path = name
	}
	return err
}

func (f files) fill(file io.Writer, from io.Reader) error {
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for granted := 0; ; {
		n, err := from.Read(chunk[:])
		if n > granted {
			// Room for a whole chunk saves a look at each small read.
			if granted = chunkSize; f.s.room(chunkSize) != nil {
				if err := f.s.room(int64(n)); err != nil {
					return err
				}
				granted = n
			}
		}
		if granted -= n; n > 0 {
			if _, err := file.Write(chunk[:n]); err != nil {
				return err
			}
			f.s.wrote(n)
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}
