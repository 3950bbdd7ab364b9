// Package archive carries a file or a folder between the host and a sandbox, as a
// tar stream, and places it as `cp -r` would.
//
// The first entry is the source itself, named ".". The rest follow depth first. So
// the receiver alone chooses where it goes, and never looks a name up beyond one folder.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"
)

// maxDepth bounds the folders that are open at once.
const maxDepth = 256

// ErrCut means that the other side stopped, and knows why.
var ErrCut = errors.New("the copy was cut short")

// Info describes a name in a folder.
type Info struct {
	Name string
	// Kind is "file", "folder", "link" or "other".
	Kind    string
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
	Target  string // of a link
}

// A Folder is one side's files. Each name is a single element, and no method follows
// it if it is a link.
type Folder interface {
	Stat(name string) (Info, error)
	List() ([]Info, error)
	Open(name string) (Folder, error)
	// Read writes a file to what open returns: exactly the size that open is told.
	Read(name string, open func(Info) (io.Writer, error)) error

	// Write replaces a file or a link with a whole file, or leaves it.
	Write(info Info, from io.Reader) error
	Mkdir(name string) error
	Symlink(info Info) error
	Remove(name string) error
	// SetMode gives a folder its mode and time.
	SetMode(info Info) error
	Close()
}

// A Side opens the folder at a path that the user gave, through any links.
type Side func(path string) (Folder, error)

// split returns the folder that holds a path, and its name there. A path that can only
// be a folder is "." in itself.
func split(name string) (dir, base string) {
	if dir, base = path.Split(name); base == "" || base == "." || base == ".." {
		return strings.TrimSuffix(name, "/") + "/.", "."
	}
	return dir + ".", base
}

// Pack writes source and all that it holds. It tells skipped of what is neither file,
// folder nor link.
func Pack(to io.Writer, side Side, source string, skipped func(name string)) error {
	dir, base := split(source)
	folder, err := side(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	info, err := folder.Stat(base)
	if err != nil {
		return err
	}
	if info.Name = base; info.Kind == "other" {
		return fmt.Errorf("%s is not a file, a folder or a link", source)
	}
	p := packer{tar.NewWriter(cutWriter{to}), skipped}
	if err := p.add(folder, info, ".", 0); err != nil {
		return err
	}
	return p.Close()
}

type packer struct {
	*tar.Writer
	skipped func(string)
}

func (p packer) header(kind byte, name string, info Info) error {
	h := &tar.Header{Typeflag: kind, Name: name, Mode: int64(info.Mode.Perm()), ModTime: info.ModTime, Linkname: info.Target, Format: tar.FormatPAX}
	if kind == tar.TypeReg {
		h.Size = info.Size
	}
	return p.WriteHeader(h)
}

func (p packer) add(parent Folder, info Info, name string, depth int) error {
	switch {
	case info.Kind == "file":
		return parent.Read(info.Name, func(now Info) (io.Writer, error) { return p, p.header(tar.TypeReg, name, now) })
	case info.Kind == "link":
		return p.header(tar.TypeSymlink, name, info)
	case info.Kind != "folder":
		p.skipped(name)
		return p.header(tar.TypeFifo, name, info)
	case depth >= maxDepth:
		return fmt.Errorf("the folders are over %d deep", maxDepth)
	}
	folder, err := parent.Open(info.Name)
	if err != nil {
		return err
	}
	defer folder.Close()
	list, err := folder.List()
	if err == nil {
		err = p.header(tar.TypeDir, name, info)
	}
	for i := 0; err == nil && i < len(list); i++ {
		err = p.add(folder, list[i], path.Join(name, list[i].Name), depth+1)
	}
	return err
}

type cutWriter struct{ io.Writer }

func (w cutWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		err = ErrCut
	}
	return n, err
}

// A cutReader has no orderly end, for an archive marks its own.
type cutReader struct{ io.Reader }

func (r cutReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && n == 0 {
		return 0, ErrCut
	}
	return n, nil
}
