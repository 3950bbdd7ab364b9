package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
)

// A remoteBox is a sandbox in the runner's process.
type remoteBox struct {
	runner  *Remote
	handle  handle
	missing []string
	staged  bool
	warning atomic.Pointer[string] // as of the last reply
}

// A boxMethod is one method of Box as a call. A new one needs its declaration
// below, and a method of remoteBox that checks the reply.
type boxMethod[In, Out any] link.Method[boxRequest[In], None, boxReply[Out]]

type boxRequest[In any] struct {
	Box handle
	In  In
}

type boxReply[Out any] struct {
	Reply   reply[Out]
	Warning workspace.Path
}

// boxHandlers holds the handlers of all that are declared.
var boxHandlers []func(*server) link.Handler

func onBox[In, Out any](name string, do func(context.Context, Box, In) (Out, error)) boxMethod[In, Out] {
	method := link.Method[boxRequest[In], None, boxReply[Out]]{Name: name, Limit: maxMessage}
	boxHandlers = append(boxHandlers, func(s *server) link.Handler {
		return method.Handler(func(ctx context.Context, request boxRequest[In]) (r boxReply[Out], err error) {
			box, err := s.boxes.get(request.Box)
			if err != nil {
				r.Reply, err = pack(r.Reply.Out, err)
				return r, err
			}
			r.Reply, err = pack(do(ctx, box, request.In))
			r.Warning = warningOf(box)
			return r, err
		})
	})
	return boxMethod[In, Out](method)
}

func (m boxMethod[In, Out]) call(ctx context.Context, b *remoteBox, in In) (Out, error) {
	r, err := link.Method[boxRequest[In], None, boxReply[Out]](m).Call(ctx, b.runner.link, boxRequest[In]{b.handle, in})
	return settle(b, r, err)
}

func settle[Out any](b *remoteBox, r boxReply[Out], err error) (Out, error) {
	if errors.Is(err, link.ErrLost) {
		err = fmt.Errorf("%w: %w", ErrClosed, err)
	} else if err == nil {
		b.warn(r.Warning)
	}
	return unpack(r.Reply, err)
}

func warningOf(box Box) workspace.Path { return workspace.Path(box.HideWarning()) }

func (b *remoteBox) warn(text workspace.Path) {
	const longest = 16 << 10
	b.warning.Store(new(strings.Clone(string(text[:min(len(text), longest)]))))
}

// A part is some of a file or a folder.
type part struct {
	Path          workspace.Path
	Offset, Limit int64
	Data          []byte
}

// A page is a Listing with the entries' names apart, since they need not be UTF-8.
type page struct {
	Listing Listing
	Names   []workspace.Path
}

type content struct {
	Data []byte
	Size int64
}

var (
	aliveMethod = onBox("alive", func(_ context.Context, box Box, _ None) (bool, error) { return box.Alive(), nil })
	beginMethod = onBox("begin", func(_ context.Context, box Box, _ None) (None, error) { return None{}, box.BeginChanges() })
	endMethod   = onBox("end", func(_ context.Context, box Box, _ None) (None, error) {
		box.EndChanges()
		return None{}, nil
	})
	globMethod = onBox("glob", func(ctx context.Context, box Box, pattern workspace.Path) ([]workspace.Path, error) {
		matches, err := box.Glob(ctx, string(pattern))
		return convert[workspace.Path](matches), err
	})
	listMethod = onBox("list", func(ctx context.Context, box Box, p part) (out page, err error) {
		out.Listing, err = box.ListFiles(ctx, string(p.Path), int(p.Offset), int(p.Limit))
		for i, entry := range out.Listing.Entries {
			out.Names, out.Listing.Entries[i].Name = append(out.Names, workspace.Path(entry.Name)), ""
		}
		return out, err
	})
	readMethod = onBox("read", func(ctx context.Context, box Box, p part) (out content, err error) {
		out.Data, out.Size, err = box.ReadFile(ctx, string(p.Path), p.Offset, p.Limit)
		return out, err
	})
	writeMethod = onBox("write", func(ctx context.Context, box Box, p part) (None, error) {
		return None{}, box.WriteFile(ctx, string(p.Path), p.Data)
	})
)

func (b *remoteBox) Missing() []string { return slices.Clone(b.missing) }

func (b *remoteBox) HideWarning() string { return *b.warning.Load() }

func (b *remoteBox) Close() error { return b.runner.release(b.handle) }

func (b *remoteBox) Alive() bool {
	alive, err := aliveMethod.call(context.Background(), b, None{})
	return alive && err == nil
}

func (b *remoteBox) BeginChanges() (err error) {
	if b.staged {
		_, err = beginMethod.call(context.Background(), b, None{})
	}
	return err
}

func (b *remoteBox) EndChanges() {
	if b.staged {
		_, _ = endMethod.call(context.Background(), b, None{}) // a diff does this again
	}
}

func (b *remoteBox) Glob(ctx context.Context, pattern string) ([]string, error) {
	const maxMatches = 4096
	matches, err := globMethod.call(ctx, b, workspace.Path(pattern))
	if len(matches) > maxMatches {
		return nil, errProtocol
	}
	return convert[string](matches), err
}

func (b *remoteBox) ListFiles(ctx context.Context, path string, offset, limit int) (Listing, error) {
	out, err := listMethod.call(ctx, b, part{Path: workspace.Path(path), Offset: int64(offset), Limit: int64(limit)})
	l := out.Listing
	if err != nil || len(l.Entries) != len(out.Names) || limit > 0 && len(l.Entries) > limit || min(l.Total, l.Files, l.Folders) < 0 {
		return Listing{}, cmp.Or(err, errProtocol)
	}
	for i, name := range out.Names {
		l.Entries[i].Name = string(name)
		if l.Entries[i].Size < 0 || !slices.Contains([]string{"file", "folder", "link", "other"}, l.Entries[i].Kind) {
			return Listing{}, errProtocol
		}
	}
	return l, nil
}

func (b *remoteBox) ReadFile(ctx context.Context, path string, offset, limit int64) ([]byte, int64, error) {
	out, err := readMethod.call(ctx, b, part{Path: workspace.Path(path), Offset: offset, Limit: limit})
	if err != nil || out.Size < 0 || limit > 0 && int64(len(out.Data)) > limit {
		return nil, 0, cmp.Or(err, errProtocol)
	}
	return out.Data, out.Size, nil
}

func (b *remoteBox) WriteFile(ctx context.Context, path string, data []byte) error {
	_, err := writeMethod.call(ctx, b, part{Path: workspace.Path(path), Data: data})
	return err
}

// listenerCall is no boxMethod, since its reply is a file.
var listenerCall = link.Method[handle, None, link.Files]{Name: "listener"}

func (b *remoteBox) Listener() (*os.File, error) {
	out, err := listenerCall.Call(context.Background(), b.runner.link, b.handle)
	if err != nil || len(out.Files) != 1 {
		closeAll(out.Files...)
		return nil, cmp.Or(err, errProtocol)
	}
	return out.Files[0], nil
}

func (s *server) listener(ctx context.Context, h handle) (link.Files, error) {
	box, err := s.boxes.get(h)
	if err != nil {
		return link.Files{}, err
	}
	file, err := box.Listener()
	if err != nil {
		return link.Files{}, err
	}
	// This context ends once the monitor, which has its copy then, hangs up.
	context.AfterFunc(ctx, func() { closeAll(file) })
	return link.Files{Files: []*os.File{file}}, nil
}
