package backup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"syscall"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

const (
	maxManifest = 64 << 10
	blockSize   = 512 // of tar
)

// A reader goes through an archive once.
type reader struct {
	Manifest
	// top is the header of the state folder itself.
	top *tar.Header

	zipped   *gzip.Reader
	entries  *tar.Reader
	digest   *trailingDigest
	renumber func(*tar.Header)
}

func damaged(why error) error {
	if errors.Is(why, io.EOF) || errors.Is(why, io.ErrUnexpectedEOF) {
		why = errors.New("it is cut short")
	}
	return fault.Errorf("the archive is damaged: %w", why).Hint("use another copy of it, or an earlier backup")
}

func newReader(from io.Reader) (r *reader, err error) {
	foreign := fault.New("it is not a backup, or its beginning is damaged").Hint("give a file that `supervisor backup` wrote")
	r = &reader{digest: &trailingDigest{Hash: sha256.New()}}
	if r.zipped, err = gzip.NewReader(from); errors.As(err, new(syscall.Errno)) {
		return nil, err
	} else if err != nil {
		return nil, foreign
	}
	r.entries = tar.NewReader(io.TeeReader(r.zipped, r.digest))
	h, err := r.entries.Next()
	if err != nil || h.Name != manifestName {
		return nil, foreign
	}
	err = json.NewDecoder(io.LimitReader(r.entries, maxManifest)).Decode(&r.Manifest)
	switch {
	case r.Format == formatName && r.Version > formatVersion:
		return nil, fault.Errorf("the backup has the format %d, from a later version of the supervisor", r.Version).Hint("upgrade it")
	case err != nil || r.Format != formatName || r.Version < 1 || len(r.Accounts) > 2:
		return nil, foreign
	}
	if r.top, err = r.entries.Next(); err != nil || r.top.Name != stateName+"/" {
		return nil, damaged(cmp.Or(err, workspace.ErrMalformed))
	}
	r.renumber = renumber(r.Accounts)
	r.renumber(r.top)
	return r, nil
}

// unpack fills an empty folder, and fails unless the archive was whole.
func (r *reader) unpack(ctx context.Context, dir string) error {
	into, err := workspace.NewUnpacker(dir, stateName)
	if err != nil {
		return err
	}
	defer into.Close()
	for ctx.Err() == nil {
		h, err := r.entries.Next()
		switch {
		case err != nil:
			return damaged(err)
		case h.Name == digestName:
			if err := r.checkEnd(); err != nil {
				return damaged(err)
			}
			return into.Finish()
		}
		if part, _ := partOf(h); !fits(h) || holdsNoState(part) {
			return damaged(fmt.Errorf("%.200q: %w", h.Name, workspace.ErrMalformed))
		}
		r.renumber(h)
		if err := into.Add(h, r.entries); errors.As(err, new(syscall.Errno)) {
			return r.blame(err)
		} else if err != nil {
			return damaged(err)
		}
	}
	return ctx.Err()
}

// blame tells a name that damage has made impossible from a fault of the disk.
func (r *reader) blame(err error) error {
	if _, rest := io.Copy(io.Discard, r.zipped); rest != nil || errors.Is(err, syscall.EEXIST) {
		return damaged(cmp.Or(rest, err))
	}
	return fault.Wrap(err).Hint("the state folder needs room for all of it, on a file system with extended attributes")
}

func (r *reader) checkEnd() error {
	want := fmt.Sprintf("%x\n", r.digest.Sum(nil))
	got, err := io.ReadAll(io.LimitReader(r.entries, int64(len(want))+1))
	if err != nil || string(got) != want {
		return cmp.Or(err, errors.New("its content does not match its digest"))
	}
	if _, err := r.entries.Next(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errors.New("more follows its end"))
	}
	_, err = io.Copy(io.Discard, r.zipped) // gzip checks its own sum at the end
	return err
}

// A trailingDigest leaves out the last block, which at the end is the digest's own header.
type trailingDigest struct {
	hash.Hash
	held []byte
}

func (d *trailingDigest) Write(p []byte) (int, error) {
	d.held = append(d.held, p...)
	if over := len(d.held) - blockSize; over > 0 {
		_, _ = d.Hash.Write(d.held[:over]) // a hash never fails
		d.held = append(d.held[:0], d.held[over:]...)
	}
	return len(p), nil
}
