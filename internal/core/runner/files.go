package runner

import (
	"context"
	"io"
	"net/netip"
	"os"

	"agent-supervisor/sandbox"
)

// More plain data of package sandbox.
//
//nolint:revive // each is documented there
type (
	FileInfo = sandbox.FileInfo
	Change   = sandbox.Change
)

// Files is the part of a Box that reaches into it beside its commands. The
// methods are those of sandbox.Sandbox.
type Files interface {
	Stat(ctx context.Context, path string) (FileInfo, error)
	ReadDir(ctx context.Context, path string) ([]FileInfo, error)
	Mkdir(ctx context.Context, path string) (FileInfo, error)
	Rename(ctx context.Context, from, to string) (FileInfo, error)
	Remove(ctx context.Context, path string, all bool) error
	Upload(ctx context.Context, path string, from io.Reader) (FileInfo, error)
	Download(ctx context.Context, path string, open func(FileInfo) (io.Writer, error)) error
	Pack(ctx context.Context, source string, to io.Writer) error
	Unpack(ctx context.Context, source, target string, from io.Reader) error
	Watch(ctx context.Context, path string, recursive bool, ready func(), report func(Change) error) error
	Dial(ctx context.Context, port int) (*os.File, error)
	Listen(ctx context.Context, network string, address netip.AddrPort) (*os.File, error)
}
