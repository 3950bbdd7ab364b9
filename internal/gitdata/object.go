package gitdata

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto/sha1" //nolint:gosec // the format's own
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"
)

// MaxObject is the size of the largest object that is read.
const MaxObject = 64 << 20

// Kind is the type of an object.
type Kind string

// The kinds of object.
const (
	KindCommit Kind = "commit"
	KindTree   Kind = "tree"
	KindBlob   Kind = "blob"
	KindTag    Kind = "tag"
)

// Sum returns the name that git gives to this content.
func Sum(kind Kind, data []byte) ID {
	hash := sha1.New() //nolint:gosec // the format's own
	_, _ = fmt.Fprintf(hash, "%s %d\x00", kind, len(data))
	hash.Write(data)
	return ID(hash.Sum(nil))
}

// Object returns an object, after checking that id is its name.
func (r *Repository) Object(id ID) (Kind, []byte, error) {
	if err := r.ctx.Err(); err != nil {
		return "", nil, err
	}
	kind, data, err := r.loose(id)
	if errors.Is(err, fs.ErrNotExist) {
		kind, data, err = r.unpack(id)
	}
	if err == nil && Sum(kind, data) != id {
		err = ErrDamaged
	}
	switch {
	case err == nil:
		return kind, data, nil
	case err == ErrDamaged || err == ErrTooLarge: //nolint:errorlint // bare, they lack a subject
		return "", nil, fmt.Errorf("the object %v %w", id, err)
	case errors.Is(err, fs.ErrNotExist):
		return "", nil, fmt.Errorf("the object %v is not in the repository itself, as in a partial or shared clone: %w", id, err)
	}
	return "", nil, fmt.Errorf("the object %v: %w", id, err)
}

func (r *Repository) loose(id ID) (Kind, []byte, error) {
	name := id.String()
	f, err := openFile(r.common, "objects/"+name[:2]+"/"+name[2:])
	if err != nil {
		return "", nil, err
	}
	defer f.Close()
	stream, err := zlib.NewReader(io.LimitReader(f, deflatedBound(MaxObject)))
	if err != nil {
		return "", nil, ErrDamaged
	}
	content := bufio.NewReaderSize(stream, 64)
	header, err := content.ReadSlice(0)
	kind, digits, _ := strings.Cut(strings.TrimSuffix(string(header), "\x00"), " ")
	size, sizeErr := strconv.ParseUint(digits, 10, 63)
	if err != nil || sizeErr != nil {
		return "", nil, ErrDamaged
	}
	data, err := readExactly(content, int64(size))
	return Kind(kind), data, err
}

// deflatedBound is more than size bytes ever deflate to. A stream may otherwise
// go on for ever and yield nothing.
func deflatedBound(size int64) int64 { return size + size/4 + 4096 }

// readExactly takes memory as data arrives, and not on a header's word.
func readExactly(from io.Reader, size int64) ([]byte, error) {
	if size > MaxObject {
		return nil, ErrTooLarge
	}
	data := bytes.NewBuffer(make([]byte, 0, min(size, 1<<16)+bytes.MinRead))
	if _, err := io.CopyN(data, from, size); err != nil {
		return nil, ErrDamaged
	}
	return data.Bytes(), nil
}

func (r *Repository) objectOf(want Kind, id ID) ([]byte, error) {
	kind, data, err := r.Object(id)
	if err == nil && kind != want {
		return nil, fmt.Errorf("the object %v is not a %s", id, want)
	}
	return data, err
}

// Blob returns the content of a file, or the target of a link.
func (r *Repository) Blob(id ID) ([]byte, error) { return r.objectOf(KindBlob, id) }

// A TreeEntry is one name in a tree. It is neither "." nor "..", and has no slash.
type TreeEntry struct {
	Name string
	Mode Mode
	ID   ID
}

// Tree returns the names in a tree. A caller that descends must bound its own
// walk, since a few small trees can spell a vast number of paths.
func (r *Repository) Tree(id ID) (entries []TreeEntry, err error) {
	data, err := r.objectOf(KindTree, id)
	for len(data) > 0 {
		head, rest, _ := bytes.Cut(data, []byte{0})
		digits, name, _ := strings.Cut(string(head), " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || len(rest) < len(id) || !cleanPath(name) || strings.Contains(name, "/") {
			return nil, fmt.Errorf("the tree %v %w", id, ErrDamaged)
		}
		entries, data = append(entries, TreeEntry{name, Mode(mode), ID(rest)}), rest[len(id):]
	}
	return entries, err
}

// A Commit holds text as it was written, which may be any bytes.
type Commit struct {
	Tree    ID
	Parents []ID
	// Author is "Name <address>".
	Author string
	// Time is when it was committed, or zero if that is malformed.
	Time    time.Time
	Message string
}

// Commit returns a commit.
func (r *Repository) Commit(id ID) (c Commit, err error) {
	data, err := r.objectOf(KindCommit, id)
	if err != nil {
		return c, err
	}
	header, message, _ := strings.Cut(string(data), "\n\n")
	// Git takes the tree from the first line, and parents only from those next.
	previous := ""
	for line := range strings.SplitSeq(header, "\n") {
		key, value, _ := strings.Cut(line, " ")
		named, ok := ParseID(value)
		person := value[:strings.LastIndexByte(value, '>')+1]
		switch {
		case (previous == "") != (key == "tree"), (key == "tree" || key == "parent") && !ok,
			key == "parent" && previous != "tree" && previous != "parent":
			return Commit{}, fmt.Errorf("the commit %v %w", id, ErrDamaged)
		case key == "tree":
			c.Tree = named
		case key == "parent":
			c.Parents = append(c.Parents, named)
		case key == "author":
			c.Author = person
		case key == "committer":
			digits, _, _ := strings.Cut(strings.TrimSpace(value[len(person):]), " ")
			if seconds, err := strconv.ParseUint(digits, 10, 36); err == nil {
				c.Time = time.Unix(int64(seconds), 0).UTC()
			}
		}
		previous = cmp.Or(key, "continued")
	}
	c.Message = message
	return c, nil
}
