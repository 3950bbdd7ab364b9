// Package secrets decides what a sandbox sees of a host path that has the name
// of a secret. The sandbox builds its view by it, and diff and apply learn from
// it what the session could not see.
//
// A file that git tracks is no secret from a sandbox that can read the history,
// and hiding it would look like a deletion. But a session can write an index and
// have it applied. So an index never uncovers what is in a host's file: it only
// names content, which must be in the repository's objects already.
package secrets

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/internal/gitdata"
)

// readTime bounds one judge's reading of repositories.
const readTime = 30 * time.Second

// Kind says what a sandbox sees at a path.
type Kind int

const (
	// Hidden is a file or a whole folder that the sandbox does not see.
	Hidden Kind = iota
	// StoodIn is a tracked file that differs on the host. The sandbox sees the
	// index's version.
	StoodIn
	// Tracked is a file that is the same on the host as in the index.
	Tracked
	// Sifted is a hidden folder with something tracked in it. Each of its names
	// has a verdict of its own.
	Sifted
	// Shown is a path that no pattern covers.
	Shown
)

// A Verdict is the decision on one path.
type Verdict struct {
	Kind Kind
	// Entry and Content are the index's version, if Tracked or StoodIn.
	Entry   gitdata.Entry
	Content []byte
	// Host describes the host's path, unless it is Hidden or Shown.
	Host fs.FileInfo
	// Doubt says why a path is Hidden although it is, or may be, tracked.
	Doubt error
}

// A Source is a host folder that a sandbox shows.
type Source struct {
	Path     string
	Patterns *Patterns
	// Strict, if set, has those of Patterns that hide what git tracks too.
	Strict *Patterns
	// Beside holds the other host folders that it shows. If the repository of a
	// linked worktree is among them, its history can be read.
	Beside []string
}

// Hides reports whether a sandbox is kept from what the host has at a path.
func (s Source) Hides(path string) bool {
	if !s.Patterns.cover(s.Path, path) {
		return false
	}
	judge := s.Judge()
	defer judge.Close()
	kind := judge.Decide(path).Kind
	return kind == Hidden || kind == StoodIn
}

// A Judge remembers the repositories that it has met, so it serves for one
// pass over a source, in one goroutine.
type Judge struct {
	source    Source
	ctx       context.Context
	cancel    context.CancelFunc
	nearest   map[string]*repository // by folder
	last      *repository            // the only one that is open
	consulted []string
}

// Judge returns a judge, which the caller closes.
func (s Source) Judge() *Judge {
	ctx, cancel := context.WithTimeout(context.Background(), readTime)
	return &Judge{source: s, ctx: ctx, cancel: cancel, nearest: map[string]*repository{}}
}

// Close releases what the judge has open.
func (j *Judge) Close() {
	j.cancel()
	j.last.close()
}

// Consulted returns the host paths whose change would outdate a verdict.
func (j *Judge) Consulted() []string { return j.consulted }

// Decide judges a clean path relative to the source.
func (j *Judge) Decide(path string) Verdict {
	if !j.source.Patterns.cover(j.source.Path, path) {
		return Verdict{Kind: Shown}
	}
	if strict := j.source.Strict; strict != nil && strict.cover(j.source.Path, path) {
		return Verdict{Kind: Hidden}
	}
	var doubt error
	dir, _ := cutLast(path)
	for r := j.repositoryOf(dir); r != nil; r = r.outer {
		entry, isFile, isFolder := r.lookUp(path)
		if r.err != nil {
			doubt = r.err
		}
		if !isFile && !isFolder {
			continue
		}
		onHost := filepath.Join(j.source.Path, path)
		j.consulted = append(j.consulted, onHost)
		switch host, err := os.Lstat(onHost); {
		case err != nil:
		case host.IsDir() && isFolder:
			return Verdict{Kind: Sifted, Host: host}
		case !host.IsDir() && isFile:
			content, err := j.blob(r, entry.ID)
			if err != nil {
				return Verdict{Doubt: err}
			}
			v := Verdict{Kind: StoodIn, Entry: entry, Content: content, Host: host}
			if j.sameOnHost(path, v) {
				v.Kind = Tracked
			}
			return v
		}
	}
	return Verdict{Doubt: doubt}
}

func (j *Judge) sameOnHost(path string, v Verdict) bool {
	if v.Entry.Mode == gitdata.ModeLink {
		target, err := os.Readlink(filepath.Join(j.source.Path, path))
		return err == nil && target == string(v.Content)
	}
	if !v.Host.Mode().IsRegular() || v.Host.Size() != int64(len(v.Content)) {
		return false
	}
	top, err := gitdata.OpenFolder(j.source.Path)
	if err != nil {
		return false
	}
	defer top.Close()
	file, err := top.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, v.Host.Size()+1))
	return err == nil && bytes.Equal(data, v.Content)
}
