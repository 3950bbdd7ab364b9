// Package gitdata reads a git repository without running git, whose
// configuration and hooks would run whatever the repository says.
//
// Everything that it reads may be hostile. It follows no link and no
// alternates, and refuses what is past its bounds. It knows SHA-1 repositories
// that keep their references in files.
package gitdata

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

var (
	// ErrDamaged is behind the error for data that git would not have written.
	ErrDamaged = errors.New("is damaged")
	// ErrTooLarge is behind the error for data that is past a bound.
	ErrTooLarge = errors.New("is too large to read")
)

// An ID is the SHA-1 name of an object.
type ID [20]byte

// ParseID reads forty hexadecimal digits.
func ParseID(text string) (id ID, ok bool) {
	if len(text) != 2*len(id) {
		return ID{}, false
	}
	_, err := hex.Decode(id[:], []byte(text))
	return id, err == nil
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// A Repository is for one goroutine. What is missing from it gives an error
// that is fs.ErrNotExist.
type Repository struct {
	ctx         context.Context
	own, common fs.FS

	packs  []*pack // nil until they are listed
	packed map[string]ID
}

// Open reads the repository whose HEAD and index are in own, and whose objects
// and references are in common. They differ only for a linked worktree. Reading
// stops when ctx ends.
//
// Their files must be io.ReaderAt, and their Open must follow no link and never
// block, as with [Folder].
func Open(ctx context.Context, own, common fs.FS) *Repository {
	return &Repository{ctx: ctx, own: own, common: common}
}

// Close closes the packs that were read.
func (r *Repository) Close() {
	for _, p := range r.packs {
		p.close()
	}
	r.packs = nil
}

// A file is an ordinary one, open.
type file struct {
	*io.SectionReader
	io.Closer
}

func openFile(in fs.FS, name string) (file, error) {
	f, err := in.Open(name)
	if err != nil {
		return file{}, err
	}
	info, err := f.Stat()
	if at, ok := f.(io.ReaderAt); err == nil && ok && info.Mode().IsRegular() {
		return file{io.NewSectionReader(at, 0, info.Size()), f}, nil
	}
	_ = f.Close()
	if err == nil {
		err = fmt.Errorf("%s %w", name, errNotAFile)
	}
	return file{}, err
}

var errNotAFile = errors.New("is not an ordinary file")

func readFile(in fs.FS, name string, limit int64) ([]byte, error) {
	f, err := openFile(in, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if f.Size() > limit {
		return nil, fmt.Errorf("%s %w", name, ErrTooLarge)
	}
	data := make([]byte, f.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}

// readDir lists a folder, in no order. One that is missing is empty.
func readDir(in fs.FS, name string, limit int) (entries []fs.DirEntry, err error) {
	f, err := in.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	dir, ok := f.(fs.ReadDirFile)
	if !ok {
		return fs.ReadDir(in, name)
	}
	for len(entries) <= limit {
		more, err := dir.ReadDir(1024)
		if entries = append(entries, more...); errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s %w", name, ErrTooLarge)
}
