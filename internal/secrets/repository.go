package secrets

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/gitdata"
)

// A repository is one whose history the sandbox can read.
type repository struct {
	outer       *repository // the next one up
	own, common visible
	// entries are those of its index that a pattern covers, in order, with paths
	// from the source.
	entries []gitdata.Entry
	err     error
	data    *gitdata.Repository
}

func (r *repository) close() {
	if r != nil && r.data != nil {
		r.data.Close()
		r.data = nil
	}
}

// repositoryOf returns the innermost repository around a folder, or nil.
func (j *Judge) repositoryOf(dir string) *repository {
	r, known := j.nearest[dir]
	if known {
		return r
	}
	if parent, _ := cutLast(dir); dir != "" {
		r = j.repositoryOf(parent)
	}
	if inner := j.repositoryAt(dir); inner != nil {
		inner.outer, r = r, inner
	}
	j.nearest[dir] = r
	return r
}

func (j *Judge) repositoryAt(dir string) *repository {
	s := j.source
	worktree := filepath.Join(s.Path, dir)
	if _, err := os.Lstat(worktree + "/.git"); err != nil || s.Patterns.cover(s.Path, path.Join(dir, ".git")) {
		return nil
	}
	own, common := gitdata.Folders(worktree)
	r := &repository{}
	if !r.liesIn(s.Path, s.Patterns, own, common) {
		// A submodule of a linked worktree keeps its data in the linked repository too.
		if linked, ok := s.linked(); !ok || !r.liesIn(linked, s.Patterns, own, common) {
			return nil
		}
	}
	j.consulted = append(j.consulted, own+"/index")
	if r.entries, r.err = j.coveredEntries(r, dir); errors.Is(r.err, fs.ErrNotExist) {
		r.err = nil // nothing is tracked yet
	}
	return r
}

// linked returns the source's repository, if that is shown beside it.
func (s Source) linked() (string, bool) {
	common, ok := gitdata.LinkedRepository(s.Path)
	return common, ok && slices.ContainsFunc(s.Beside, func(other string) bool {
		other, _ = filepath.EvalSymlinks(other)
		return other == common
	})
}

// liesIn sets the repository's folders, if the sandbox sees both in the host
// folder top.
func (r *repository) liesIn(top string, patterns *Patterns, own, common string) bool {
	real, err := filepath.EvalSymlinks(top)
	if err != nil || own == "" {
		return false
	}
	ownDir, _ := filepath.Rel(real, own)
	commonDir, _ := filepath.Rel(real, common)
	r.own, r.common = visible{top, ownDir, patterns}, visible{top, commonDir, patterns}
	return filepath.IsLocal(ownDir) && filepath.IsLocal(commonDir) && r.own.shows("HEAD") && r.common.shows("objects")
}

// lookUp reports whether path is tracked as a file, or as a folder that holds
// something tracked or is a submodule.
func (r *repository) lookUp(path string) (entry gitdata.Entry, isFile, isFolder bool) {
	const ours = 2
	byPath := func(e gitdata.Entry, path string) int { return strings.Compare(e.Path, path) }
	i, found := slices.BinarySearchFunc(r.entries, path, byPath)
	for ; i < len(r.entries) && r.entries[i].Path == path && (entry.Path == "" || r.entries[i].Stage <= ours); i++ {
		entry = r.entries[i]
	}
	i, _ = slices.BinarySearchFunc(r.entries, path+"/", byPath)
	submodule := entry.Mode == gitdata.ModeSubmodule
	return entry, found && !submodule, submodule || i < len(r.entries) && strings.HasPrefix(r.entries[i].Path, path+"/")
}

func (j *Judge) blob(r *repository, id gitdata.ID) ([]byte, error) {
	if r.data == nil {
		j.last.close()
		j.last, r.data = r, gitdata.Open(j.ctx, r.own, r.common)
	}
	return r.data.Blob(id)
}

// An indexKey holds all that a repository's entries depend on.
type indexKey struct {
	index, top, dir, patterns string
	inode                     uint64
	size                      int64
	changed                   syscall.Timespec
}

// recent spares a diff from reading a large index again for each of its paths.
var recent struct {
	sync.Mutex
	entries map[indexKey][]gitdata.Entry
}

func (j *Judge) coveredEntries(r *repository, dir string) ([]gitdata.Entry, error) {
	const (
		remembered = 16
		settled    = 20 * time.Millisecond // file times move in ticks
	)
	s, index := j.source, path.Join(r.own.top, r.own.dir, "index")
	var stat syscall.Stat_t
	if err := errors.Join(j.ctx.Err(), syscall.Lstat(index, &stat)); err != nil {
		return nil, err
	}
	key := indexKey{index, s.Path, dir, strings.Join(s.Patterns.list, "\x00"), stat.Ino, stat.Size, stat.Ctim}
	recent.Lock()
	entries, known := recent.entries[key]
	recent.Unlock()
	if known {
		return entries, nil
	}
	lasting := time.Since(time.Unix(stat.Ctim.Unix())) > settled
	all, err := gitdata.Open(j.ctx, r.own, r.common).Index()
	for _, entry := range all {
		if dir != "" {
			entry.Path = dir + "/" + entry.Path
		}
		if entry.Mode != gitdata.ModeTree && s.Patterns.cover(s.Path, entry.Path) {
			entries = append(entries, entry)
		}
	}
	if err == nil && lasting {
		recent.Lock()
		defer recent.Unlock()
		if len(recent.entries)%remembered == 0 {
			recent.entries = map[indexKey][]gitdata.Entry{}
		}
		recent.entries[key] = entries
	}
	return entries, err
}

// visible is an fs.FS of what the sandbox could read for itself in the folder
// dir of the host folder top.
type visible struct {
	top, dir string
	patterns *Patterns
}

func (v visible) Open(name string) (fs.File, error) {
	if !v.shows(name) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
	}
	top, err := gitdata.OpenFolder(v.top)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	return top.Open(path.Join(v.dir, name))
}

func (v visible) shows(name string) bool {
	name = path.Join(v.dir, name)
	if v.patterns.cover(v.top, name) {
		return false
	} else if os.Geteuid() != 0 {
		return true
	}
	// Root reads anything, but its sandboxes only stand for the owner of top.
	var top, stat syscall.Stat_t
	if syscall.Stat(v.top, &top) != nil {
		return false
	}
	for ; name != ""; name, _ = cutLast(name) {
		if syscall.Lstat(v.top+"/"+name, &stat) != nil || stat.Uid == top.Uid {
			continue
		}
		if stat.Mode&syscall.S_IROTH == 0 || stat.Mode&syscall.S_IFMT == syscall.S_IFDIR && stat.Mode&syscall.S_IXOTH == 0 {
			return false
		}
	}
	return true
}
