package runner

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"

	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
)

// Packings says how a backup copies each of the runner's folders that it takes.
func Packings() map[string]workspace.Packing {
	return map[string]workspace.Packing{
		StagesFolder: workspace.PackStages, CheckpointsFolder: workspace.PackShelves,
		HomesFolder: workspace.PackWritten, InboxFolder: workspace.PackWritten, "workspaces": workspace.PackReal,
	}
}

// A packRequest comes with the pipe to write to.
type packRequest struct {
	link.Files
	StateDir string
	// Name is the folder's in the stream, and ends in its name in StateDir.
	Name workspace.Path
}

var packCall = link.Method[packRequest, None, reply[workspace.Packed]]{Name: "pack", Limit: maxChore}

func servePack(ctx context.Context, r packRequest) (reply[workspace.Packed], error) {
	defer r.Close()
	defer context.AfterFunc(ctx, r.Close)()
	if len(r.Files.Files) != 1 {
		return pack(workspace.Packed{}, errProtocol)
	}
	return pack(packFolder(ctx, r.StateDir, r.Name, r.Files.Files[0]))
}

func packFolder(ctx context.Context, stateDir string, name workspace.Path, to io.Writer) (workspace.Packed, error) {
	buffered := bufio.NewWriterSize(to, 64<<10)
	stream, base := tar.NewWriter(buffered), filepath.Base(string(name))
	packer := workspace.NewPacker(ctx, stream)
	if err := packer.Tree(filepath.Join(stateDir, base), name, Packings()[base]); err != nil {
		return packer.Packed, err
	}
	return packer.Packed, cmp.Or(stream.Close(), buffered.Flush())
}

// Pack has take read one of the folders in Packings as a tar stream. What take reads
// is the runner's word.
func Pack(ctx context.Context, r Runner, stateDir string, name workspace.Path, take func(io.Reader) error) (packed workspace.Packed, err error) {
	pipe, theirs, err := os.Pipe()
	if err != nil {
		return packed, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { closeAll(pipe) })()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		defer closeAll(theirs)
		if r.line() == nil {
			packed, err = packFolder(ctx, stateDir, name, theirs)
		} else {
			packed, err = unpack(packCall.Call(ctx, r.line(), packRequest{link.Files{Files: []*os.File{theirs}}, stateDir, name}))
		}
	}()
	source := &endedReader{Reader: pipe}
	takeErr := take(source)
	if takeErr != nil && !source.ended {
		cancel()
	}
	closeAll(pipe)
	if <-answered; source.ended { // early, so the runner knows why
		return packed, cmp.Or(err, takeErr)
	}
	return packed, cmp.Or(takeErr, err)
}

type endedReader struct {
	io.Reader
	ended bool
}

func (r *endedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.ended = r.ended || err == io.EOF
	return n, err
}
