package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

const (
	maxMatches  = 4096
	maxEntries  = 10_000
	maxFileData = 8 << 20
	fileTimeout = 30 * time.Second
)

// Glob returns the paths that match pattern, in byte order and at most 4,096
// of them. The syntax is that of filepath.Match. As in sh, a leading dot
// matches only when it is spelt out, and a trailing slash selects folders.
//
// Like the other file operations it runs no program and sees no more than a
// command could. Relative paths start at /workspace.
func (s *Sandbox) Glob(ctx context.Context, pattern string) ([]string, error) {
	reply, err := s.fileCall(ctx, "expand", &wire.Request{Op: wire.OpGlob, Path: []byte(pattern), Limit: maxMatches})
	if err != nil || len(reply.Names) == 0 {
		return nil, err
	}
	if len(reply.Names) > maxMatches {
		return nil, s.lost(errProtocol)
	}
	return wire.Strings(reply.Names), nil
}

// ListFiles returns up to limit entries of a folder, after skipping offset of
// them. A limit of 0 means the largest page, 10,000 entries.
func (s *Sandbox) ListFiles(ctx context.Context, path string, offset, limit int) (Listing, error) {
	request := &wire.Request{Op: wire.OpList, Path: []byte(path), Offset: int64(offset), Limit: atMost(int64(limit), maxEntries)}
	reply, err := s.fileCall(ctx, "list", request)
	if err != nil {
		return Listing{}, err
	}
	if int64(len(reply.Entries)) > request.Limit || min(reply.Total, reply.Files, reply.Folders) < 0 {
		return Listing{}, s.lost(errProtocol)
	}
	listing := Listing{Total: reply.Total, Files: reply.Files, Folders: reply.Folders}
	for _, entry := range reply.Entries {
		listing.Entries = append(listing.Entries, Entry{Name: string(entry.Name), Kind: kindOf(entry.Mode), Size: max(entry.Size, 0)})
	}
	return listing, nil
}

func kindOf(mode uint32) string {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "folder"
	case unix.S_IFLNK:
		return "link"
	default:
		return "other"
	}
}

// ReadFile returns up to limit bytes of an ordinary file from offset, and the
// file's size. A limit of 0 means the largest read, 8 MiB.
func (s *Sandbox) ReadFile(ctx context.Context, path string, offset, limit int64) (data []byte, size int64, err error) {
	request := &wire.Request{Op: wire.OpRead, Path: []byte(path), Offset: offset, Limit: atMost(limit, maxFileData)}
	reply, err := s.fileCall(ctx, "read", request)
	if err != nil {
		return nil, 0, err
	}
	if int64(len(reply.Data)) > request.Limit || reply.Size < 0 {
		return nil, 0, s.lost(errProtocol)
	}
	return reply.Data, reply.Size, nil
}

// WriteFile replaces an ordinary file's content with up to 8 MiB of data. It
// makes the file and its folders if they are missing.
func (s *Sandbox) WriteFile(ctx context.Context, path string, data []byte) error {
	if len(data) > maxFileData {
		return &fs.PathError{Op: "write", Path: path, Err: unix.EFBIG}
	}
	if !s.quotas.fit(int64(len(data))) {
		return fault.Errorf("the staged changes or the kept home would pass their size limit: %w", unix.EDQUOT).
			Hint("apply or discard the changes, or raise the limit")
	}
	_, err := s.fileCall(ctx, "write", &wire.Request{Op: wire.OpWrite, Path: []byte(path), Data: data})
	return err
}

func atMost(limit, most int64) int64 {
	if limit <= 0 {
		return most
	}
	return min(limit, most)
}

func (s *Sandbox) fileCall(ctx context.Context, verb string, request *wire.Request) (*wire.Reply, error) {
	if request.Offset < 0 {
		return nil, &fs.PathError{Op: verb, Path: string(request.Path), Err: fs.ErrInvalid}
	}
	l, err := s.takeLane(ctx)
	if err != nil {
		return nil, err
	}
	defer l.giveBack()
	reply, _, err := l.call(ctx, fileTimeout, request, 0)
	if err != nil && !errors.Is(err, ErrClosed) {
		return nil, &fs.PathError{Op: verb, Path: string(request.Path), Err: err}
	}
	return reply, err
}
