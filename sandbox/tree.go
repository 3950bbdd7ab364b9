package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"strings"

	"agent-supervisor/internal/archive"
	"agent-supervisor/sandbox/internal/wire"
)

const archiveBuffer = 64 << 10

// Pack writes a file, a link, or a folder with all that it holds, as a tar stream. The
// first entry is source itself, named ".", and the rest follow depth first.
func (s *Sandbox) Pack(ctx context.Context, source string, to io.Writer) error {
	_, err := withFiles(ctx, s, func(f files) (struct{}, error) {
		buffered := bufio.NewWriterSize(to, archiveBuffer)
		return struct{}{}, cmp.Or(archive.Pack(buffered, f.side, source, func(string) {}), buffered.Flush())
	})
	return err
}

// Unpack puts such a stream at target or, if that is a folder, in it under the last name
// of source. Modes, times and links are kept, and each file is written as by Upload.
func (s *Sandbox) Unpack(ctx context.Context, source, target string, from io.Reader) error {
	_, err := withFiles(ctx, s, func(f files) (struct{}, error) {
		return struct{}{}, archive.Unpack(bufio.NewReaderSize(from, archiveBuffer), f.side, source, target, func(string) {})
	})
	return err
}

// A treeFolder is an archive.Folder.
type treeFolder struct {
	files
	prefix string // "" or a path that ends in a slash
}

func (f files) side(dir string) (archive.Folder, error) {
	prefix := strings.TrimSuffix(dir, ".") // an archive's path ends in "/." or is "."
	_, err := f.stat(cmp.Or(prefix, "."), true)
	return treeFolder{f, prefix}, err
}

func archived(info FileInfo) archive.Info {
	return archive.Info{Name: info.Name, Kind: info.Kind, Size: info.Size, Mode: info.Mode, ModTime: info.ModTime, Target: info.Target}
}

func modeArgs(info archive.Info) wire.FileArgs {
	return wire.FileArgs{Mode: uint32(info.Mode), Time: cmp.Or(info.ModTime.UnixNano(), 1)}
}

func (t treeFolder) Stat(name string) (archive.Info, error) {
	info, err := t.stat(t.prefix+name, false)
	return archived(info), err
}

func (t treeFolder) List() ([]archive.Info, error) {
	infos, err := t.readDir(cmp.Or(t.prefix, "."))
	list := make([]archive.Info, len(infos))
	for i, info := range infos {
		list[i] = archived(info)
	}
	return list, err
}

func (t treeFolder) Open(name string) (archive.Folder, error) {
	if name != "." {
		t.prefix += name + "/"
	}
	return t, nil
}

func (t treeFolder) Read(name string, open func(archive.Info) (io.Writer, error)) error {
	return t.download(t.prefix+name, func(info FileInfo) (io.Writer, error) { return open(archived(info)) })
}

func (t treeFolder) Write(info archive.Info, from io.Reader) error {
	return t.upload(t.prefix+info.Name, modeArgs(info), from)
}

func (t treeFolder) Mkdir(name string) error {
	return t.make("make", wire.OpMkdir, t.prefix+name, wire.FileArgs{})
}

func (t treeFolder) Symlink(info archive.Info) error {
	return t.make("make", wire.OpSymlink, t.prefix+info.Name, wire.FileArgs{Other: []byte(info.Target)})
}

func (t treeFolder) Remove(name string) error { return t.remove(t.prefix+name, false) }

func (t treeFolder) SetMode(info archive.Info) error {
	_, err := t.call("finish", wire.OpSetMode, t.prefix+info.Name, modeArgs(info))
	return err
}

func (treeFolder) Close() {}
