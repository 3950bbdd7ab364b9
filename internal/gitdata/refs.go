package gitdata

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"syscall"
)

const (
	maxRef        = 4096
	maxRefs       = 500_000
	maxRefDepth   = 32 // folders
	maxSymbolic   = 5
	maxPackedRefs = 64 << 20
)

// Head returns the reference that is checked out, or "" if none is, and its
// commit. A branch with no commit yet has the zero ID.
func (r *Repository) Head() (ref string, id ID, err error) {
	if ref, id, err = r.follow("HEAD"); ref == "HEAD" {
		return "", id, err
	} else if errors.Is(err, fs.ErrNotExist) {
		return ref, ID{}, nil
	}
	return ref, id, err
}

// Resolve returns what a full name, such as "refs/heads/main", points at.
func (r *Repository) Resolve(name string) (ID, error) {
	_, id, err := r.follow(name)
	return id, err
}

func (r *Repository) follow(name string) (last string, id ID, err error) {
	for range maxSymbolic {
		in := r.common
		switch {
		case name == "HEAD":
			in = r.own
		case name == "refs/heads/.invalid":
			return name, id, errors.New("the references are in a reftable, which cannot be read")
		case !strings.HasPrefix(name, "refs/") || !cleanPath(name):
			return name, id, fmt.Errorf("the reference %q %w", name, ErrDamaged)
		}
		data, err := readFile(in, name, maxRef)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, errNotAFile) {
			id, err = r.packedRef(name)
			return name, id, err
		} else if err != nil {
			return name, id, err
		}
		text := strings.TrimSpace(string(data))
		if id, ok := ParseID(text); ok {
			return name, id, nil
		}
		next, ok := strings.CutPrefix(text, "ref:")
		if !ok {
			return name, id, notAnID(name, text)
		}
		name = strings.TrimSpace(next)
	}
	return name, id, fmt.Errorf("the reference %q %w", name, ErrDamaged)
}

func notAnID(name, text string) error {
	if len(text) == 64 {
		return errSHA256
	}
	return fmt.Errorf("the reference %q %w", name, ErrDamaged)
}

func (r *Repository) packedRef(name string) (ID, error) {
	if err := r.readPacked(); err != nil {
		return ID{}, err
	}
	if id, ok := r.packed[name]; ok {
		return id, nil
	}
	return ID{}, fmt.Errorf("the reference %q: %w", name, fs.ErrNotExist)
}

func (r *Repository) readPacked() error {
	if r.packed != nil {
		return nil
	}
	data, err := readFile(r.common, "packed-refs", maxPackedRefs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	packed := map[string]ID{}
	for line := range strings.Lines(string(data)) {
		if line[0] == '#' || line[0] == '^' { // the header, and a tag's commit
			continue
		}
		text, name, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		id, ok := ParseID(text)
		if !ok {
			return notAnID("packed-refs", text)
		}
		packed[name] = id
	}
	r.packed = packed
	return nil
}

// Refs returns all that is under refs/, by full name. As git does, it passes
// over a reference that is damaged or leads nowhere.
func (r *Repository) Refs() (map[string]ID, error) {
	if err := r.readPacked(); err != nil {
		return nil, err
	}
	refs, left := maps.Clone(r.packed), maxRefs
	for queue := []string{"refs"}; len(queue) > 0; queue = queue[1:] {
		entries, err := readDir(r.common, queue[0], left)
		if err != nil {
			return nil, err
		}
		if left -= len(entries); left < 0 || strings.Count(queue[0], "/") > maxRefDepth {
			return nil, fmt.Errorf("the list of references %w", ErrTooLarge)
		}
		for _, entry := range entries {
			name := queue[0] + "/" + entry.Name()
			switch {
			case r.ctx.Err() != nil:
				return nil, r.ctx.Err()
			case entry.IsDir():
				queue = append(queue, name)
			case entry.Type().IsRegular() && !strings.HasSuffix(name, ".lock"):
				if refs[name], err = r.Resolve(name); errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
					delete(refs, name)
				} else if err != nil {
					return nil, err
				}
			}
		}
	}
	return refs, nil
}
