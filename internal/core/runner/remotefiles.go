package runner

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
)

// A fileRequest is the arguments of a method of Files.
type fileRequest struct {
	Path, To workspace.Path
	Deep     bool
	// Archive makes an upload Unpack, and a download Pack.
	Archive bool
}

// A description is a FileInfo whose names need not be UTF-8.
type description struct {
	FileInfo
	Name, Target workspace.Path
}

func describe(info FileInfo, err error) (description, error) {
	return description{info, workspace.Path(info.Name), workspace.Path(info.Target)}, err
}

func infoOf(e description, err error) (FileInfo, error) {
	kinds := []string{"file", "folder", "link", "other"}
	if err != nil || !slices.Contains(kinds, e.Kind) || !slices.Contains(kinds, cmp.Or(e.TargetKind, "other")) ||
		e.Size < 0 || e.Mode&^fs.ModePerm != 0 || len(e.Name)+len(e.Target) > 2*unix.PathMax {
		return FileInfo{}, cmp.Or(err, errProtocol)
	}
	e.FileInfo.Name, e.FileInfo.Target = string(e.Name), string(e.Target)
	return e.FileInfo, nil
}

var (
	statMethod = onBox("stat", func(ctx context.Context, box Box, r fileRequest) (description, error) {
		return describe(box.Stat(ctx, string(r.Path)))
	})
	mkdirMethod = onBox("mkdir", func(ctx context.Context, box Box, r fileRequest) (description, error) {
		return describe(box.Mkdir(ctx, string(r.Path)))
	})
	renameMethod = onBox("rename", func(ctx context.Context, box Box, r fileRequest) (description, error) {
		return describe(box.Rename(ctx, string(r.Path), string(r.To)))
	})
	removeMethod = onBox("remove", func(ctx context.Context, box Box, r fileRequest) (None, error) {
		return None{}, box.Remove(ctx, string(r.Path), r.Deep)
	})
	readDirMethod = onBox("read-dir", func(ctx context.Context, box Box, r fileRequest) ([]description, error) {
		infos, err := box.ReadDir(ctx, string(r.Path))
		entries := make([]description, len(infos))
		for i, info := range infos {
			entries[i], _ = describe(info, nil)
		}
		return entries, err
	})
)

func (b *remoteBox) Stat(ctx context.Context, path string) (FileInfo, error) {
	return infoOf(statMethod.call(ctx, b, fileRequest{Path: workspace.Path(path)}))
}

func (b *remoteBox) Mkdir(ctx context.Context, path string) (FileInfo, error) {
	return infoOf(mkdirMethod.call(ctx, b, fileRequest{Path: workspace.Path(path)}))
}

func (b *remoteBox) Rename(ctx context.Context, from, to string) (FileInfo, error) {
	return infoOf(renameMethod.call(ctx, b, fileRequest{Path: workspace.Path(from), To: workspace.Path(to)}))
}

func (b *remoteBox) Remove(ctx context.Context, path string, all bool) error {
	_, err := removeMethod.call(ctx, b, fileRequest{Path: workspace.Path(path), Deep: all})
	return err
}

func (b *remoteBox) ReadDir(ctx context.Context, path string) ([]FileInfo, error) {
	entries, err := readDirMethod.call(ctx, b, fileRequest{Path: workspace.Path(path)})
	infos := make([]FileInfo, len(entries))
	for i, e := range entries {
		if infos[i], err = infoOf(e, err); err != nil || !isName(infos[i].Name) {
			return nil, cmp.Or(err, errProtocol)
		}
	}
	return infos, err
}

func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

// A streamRequest is a fileRequest that has events, or pipes that the monitor made.
type streamRequest struct {
	link.Files
	Box handle
	In  fileRequest
}

type change struct {
	Name workspace.Path
	Kind string // "" says that the watch has begun
}

var (
	uploadCall   = link.Method[streamRequest, None, boxReply[description]]{Name: "upload"}
	downloadCall = link.Method[streamRequest, description, boxReply[None]]{Name: "download"}
	watchCall    = link.Method[streamRequest, change, boxReply[None]]{Name: "watch"}
	dialCall     = link.Method[boxRequest[int], None, dialReply]{Name: "dial"}
)

func (s *server) fileHandlers() []link.Handler {
	return []link.Handler{
		uploadCall.StreamHandler(streaming(s, 2, serveUpload)), downloadCall.StreamHandler(streaming(s, 1, serveDownload)),
		watchCall.StreamHandler(streaming(s, 0, serveWatch)), dialCall.Handler(s.dial), listenCall.Handler(s.listen),
	}
}

// streaming makes a handler for a request that has so many pipes.
func streaming[Event, Out any](s *server, pipes int, do func(context.Context, Box, streamRequest, func(Event) error) (Out, error),
) func(context.Context, streamRequest, func(Event) error) (boxReply[Out], error) {
	return func(ctx context.Context, request streamRequest, emit func(Event) error) (r boxReply[Out], err error) {
		defer request.Close()
		defer context.AfterFunc(ctx, request.Close)()
		box, err := s.boxes.get(request.Box)
		if err != nil || len(request.Files.Files) != pipes {
			r.Reply, err = pack(r.Reply.Out, cmp.Or(err, errProtocol))
			return r, err
		}
		r.Reply, err = pack(do(ctx, box, request, emit))
		r.Warning = warningOf(box)
		return r, err
	}
}

// A wholeReader tells the end of its data from a pipe that was closed too soon: in
// the first case there is a byte in the other pipe.
type wholeReader struct{ data, whole *os.File }

func (r wholeReader) Read(p []byte) (int, error) {
	n, err := r.data.Read(p)
	if err == io.EOF {
		if n, _ := r.whole.Read(make([]byte, 1)); n == 0 {
			err = io.ErrUnexpectedEOF
		}
	}
	return n, err
}

func serveUpload(ctx context.Context, box Box, r streamRequest, _ func(None) error) (description, error) {
	from := wholeReader{r.Files.Files[0], r.Files.Files[1]}
	if r.In.Archive {
		return description{}, box.Unpack(ctx, string(r.In.Path), string(r.In.To), from)
	}
	return describe(box.Upload(ctx, string(r.In.Path), from))
}

func (b *remoteBox) Unpack(ctx context.Context, source, target string, from io.Reader) error {
	_, err := b.upload(ctx, fileRequest{Path: workspace.Path(source), To: workspace.Path(target), Archive: true}, from)
	return err
}

func (b *remoteBox) Upload(ctx context.Context, path string, from io.Reader) (FileInfo, error) {
	return infoOf(b.upload(ctx, fileRequest{Path: workspace.Path(path)}, from))
}

func (b *remoteBox) upload(ctx context.Context, in fileRequest, from io.Reader) (out description, err error) {
	theirData, data, dataErr := os.Pipe()
	theirWhole, whole, wholeErr := os.Pipe()
	defer closeAll(theirData, data, theirWhole, whole)
	if err := cmp.Or(dataErr, wholeErr); err != nil {
		return out, err
	}
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		defer closeAll(data)
		r, callErr := uploadCall.Call(ctx, b.runner.link, streamRequest{link.Files{Files: []*os.File{theirData, theirWhole}}, b.handle, in})
		out, err = settle(b, r, callErr)
	}()
	source := &watchedReader{Reader: from}
	if _, copyErr := io.CopyBuffer(struct{ io.Writer }{data}, source, make([]byte, 64<<10)); copyErr == nil {
		_, _ = whole.Write([]byte{1}) // if this fails, so does the call
	}
	closeAll(data, whole)
	if <-answered; err != nil {
		return out, cmp.Or(source.err, err)
	}
	return out, nil
}

// A watchedReader keeps its failure, which says more than the runner can.
type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != io.EOF {
		r.err = err
	}
	return n, err
}

func serveDownload(ctx context.Context, box Box, r streamRequest, emit func(description) error) (None, error) {
	if r.In.Archive {
		if err := emit(description{}); err != nil {
			return None{}, err
		}
		return None{}, box.Pack(ctx, string(r.In.Path), r.Files.Files[0])
	}
	return None{}, box.Download(ctx, string(r.In.Path), func(info FileInfo) (io.Writer, error) {
		e, _ := describe(info, nil)
		return r.Files.Files[0], emit(e)
	})
}

func (b *remoteBox) Download(ctx context.Context, path string, open func(FileInfo) (io.Writer, error)) error {
	missing := int64(-1)
	err := b.download(ctx, fileRequest{Path: workspace.Path(path)}, func(e description, pipe io.Reader) error {
		info, err := infoOf(e, nil)
		if err != nil || missing >= 0 {
			return errProtocol
		}
		to, err := open(info)
		if err != nil {
			return err
		}
		n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(pipe, info.Size), make([]byte, 64<<10))
		missing = info.Size - n
		return err
	})
	if err == nil && missing != 0 {
		return errProtocol
	}
	return err
}

func (b *remoteBox) Pack(ctx context.Context, source string, to io.Writer) error {
	return b.download(ctx, fileRequest{Path: workspace.Path(source), Archive: true}, func(_ description, pipe io.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{pipe}, make([]byte, 64<<10))
		return err
	})
}

// download calls take with each event. The runner closes the pipe before it replies.
func (b *remoteBox) download(ctx context.Context, in fileRequest, take func(description, io.Reader) error) error {
	pipe, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer closeAll(pipe, theirs)
	defer context.AfterFunc(ctx, func() { closeAll(pipe) })()
	r, err := downloadCall.Stream(ctx, b.runner.link, streamRequest{link.Files{Files: []*os.File{theirs}}, b.handle, in}, func(e description) error {
		closeAll(theirs)
		return take(e, pipe)
	})
	_, err = settle(b, r, err)
	return err
}

func serveWatch(ctx context.Context, box Box, r streamRequest, emit func(change) error) (None, error) {
	ready := func() { _ = emit(change{}) } // a monitor that is gone ends ctx
	return None{}, box.Watch(ctx, string(r.In.Path), r.In.Deep, ready, func(c Change) error { return emit(change{workspace.Path(c.Name), c.Kind}) })
}

func (b *remoteBox) Watch(ctx context.Context, path string, recursive bool, ready func(), report func(Change) error) error {
	request, begun := streamRequest{Box: b.handle, In: fileRequest{Path: workspace.Path(path), Deep: recursive}}, false
	r, err := watchCall.Stream(ctx, b.runner.link, request, func(c change) error {
		switch {
		case !begun && c.Kind == "":
			begun = true
			ready()
			return nil
		case begun && len(c.Name) <= 2*unix.PathMax && slices.Contains([]string{"create", "write", "chmod", "remove", "rename"}, c.Kind):
			return report(Change{Name: string(c.Name), Kind: c.Kind})
		}
		return errProtocol
	})
	_, err = settle(b, r, err)
	return cmp.Or(ctx.Err(), err, errProtocol)
}

type dialReply struct {
	link.Files
	Reply reply[None]
}

func (s *server) dial(ctx context.Context, request boxRequest[int]) (dialReply, error) {
	return s.socket(ctx, request.Box, func(box Box) (*os.File, error) { return box.Dial(ctx, request.In) })
}

func (b *remoteBox) Dial(ctx context.Context, port int) (*os.File, error) {
	return socketOf(dialCall.Call(ctx, b.runner.link, boxRequest[int]{b.handle, port}))
}
