// Package workspace turns the upper folder of a session's overlay into a diff,
// applies it to the real folder, and takes that back.
//
// The upper folder is written by untrusted code, and the real folder may change
// at any moment. docs/formats.md describes the files of a stage.
package workspace

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/who"
)

// The names in a stage's folder. Package sandbox knows the first three too.
const (
	lockName    = "lock"
	upperName   = "upper"
	workName    = "work"
	ownerName   = "owner.json"
	startedName = "started"
	baseName    = "base.json"
	reviewName  = "review.json"
	journalName = "journal.json"
	lastName    = "last.json"
	savedPrefix = "saved-"
	trashPrefix = "trash-"
	emptyName   = "empty"

	repositoryName = "repository"
)

// Limits on what is compared.
const (
	maxDepth   = 200
	maxChanges = 250_000
	// maxPathBytes bounds the memory that long names in deep folders take.
	maxPathBytes = 32 << 20
)

// Owner says whose changes a stage holds, and for which folder.
type Owner struct {
	who.Caller
	Workspace Path `json:"workspace"`
}

// A Stage is the folder of one session's changes. Its methods are for whoever
// holds its lock, by [Stage.Lock] or through a sandbox, while no command runs.
// Only Diff may go beside one.
type Stage struct {
	Dir string
	Owner
	// Repository is the real common git folder of a linked worktree or of a
	// submodule's checkout, which lies outside the workspace, or "". Its changes
	// are staged too, and are named by their path from the workspace.
	Repository Path
	// Hidden holds the patterns of the names that the sandbox does not show.
	Hidden []string

	base   bases  // nil until it is loaded
	linked *Stage // see stages
	// step is called between the steps that write, where tests crash.
	step func()
}

// ErrBusy means that another process holds the stage.
var ErrBusy = fault.Conflict.Of(fault.New("the staged workspace is in use").
	Hint("wait for the other process to finish, or use another session"))

// claim is what a stage keeps in its file ownerName.
type claim struct {
	Owner
	Repository Path `json:"repository,omitempty"`
}

// Find returns the stage in a folder, or an error that is fs.ErrNotExist.
func Find(dir string) (*Stage, error) {
	var c claim
	s := &Stage{Dir: dir}
	err := load(s, ownerName, &c)
	s.Owner, s.Repository = c.Owner, c.Repository
	return s, err
}

// Lock takes the stage, which is made if need be, until release is called.
func (s *Stage) Lock() (release func(), err error) {
	first, err := s.lock()
	if err != nil || s.Repository == "" {
		return first, err
	}
	second, err := s.stages()[1].lock()
	if err != nil {
		first()
		return nil, err
	}
	return func() { second(); first() }, nil
}

func (s *Stage) lock() (release func(), err error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	leave := s.Enter()
	file, err := os.OpenFile(s.path(lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		leave()
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		leave()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, err
	}
	return func() {
		// Closing would not do, while a child that is being started has a copy.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		_ = file.Close()
		leave()
	}, nil
}

// Claim notes the stage's owner. It refuses to lay changes over another folder
// than the one that they were made in.
func (s *Stage) Claim() error {
	was, err := Find(s.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case was.Owner == s.Owner && was.Repository == s.Repository:
		return nil
	case was.Owner != s.Owner && was.Pending():
		return fault.Conflict.Of(fault.Errorf("this session has changes staged for %v, which is no longer the agent's workspace", was.Workspace).
			Hintf("set workspace back and apply them, or drop them with: supervisor workspace discard --session %s", s.ID()))
	case was.Repository != "" && was.stages()[1].Pending():
		return fault.Conflict.Of(fault.Errorf("this session has changes staged for %v, which is no longer the workspace's repository", was.Repository).
			Hintf("apply them, or drop them with: supervisor workspace discard --session %s", s.ID()))
	case was.Owner != s.Owner:
		if err := errors.Join(s.remove(lastName), was.clearAll()); err != nil {
			return err
		}
	case was.Repository != "": // half of the last apply cannot be undone
		if err := errors.Join(s.remove(lastName), was.stages()[1].clear()); err != nil {
			return err
		}
	}
	if s.Repository != "" {
		if err := os.MkdirAll(s.RepositoryDir(), 0o700); err != nil {
			return err
		}
	}
	return store(s, ownerName, claim{s.Owner, s.Repository}, true)
}

// ID names the stage among those of all agents and channels.
func (s *Stage) ID() string { return filepath.Base(s.Dir) }

// Pending reports whether the session has written anything. It needs no lock.
func (s *Stage) Pending() bool { return slices.ContainsFunc(s.stages(), (*Stage).written) }

func (s *Stage) written() bool {
	upper, err := os.Open(s.path(upperName))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer upper.Close()
	names, _ := upper.Readdirnames(1)
	return len(names) > 0
}

// Interrupted reports whether an apply, undo or restore of this user's is unfinished. It
// needs no lock, and without one cannot tell a crash from work in progress.
// The workspace's journal is the first to come and the last to go.
func (s *Stage) Interrupted() bool { return s.owns(journalName) || s.restoring() }

func (s *Stage) owns(name string) bool {
	info, err := os.Lstat(s.path(name))
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// trees are a stage's folders, open.
type trees struct{ stage, upper, host *folder }

func (s *Stage) open() (t trees, err error) {
	if t.stage, err = openFolder(s.Dir, true); err == nil {
		t.upper, err = t.stage.sub(upperName)
	}
	if err == nil && s.Workspace != "" {
		if t.host, err = openFolder(string(s.Workspace), false); err != nil {
			err = fault.Errorf("cannot use the workspace: %w", err).Hint("put the folder back, or correct the agent's workspace")
		}
	}
	if err != nil {
		t.close()
	}
	return t, err
}

func (t trees) close() {
	t.host.close()
	t.upper.close()
	t.stage.close()
}

// hides reports whether the sandbox is kept from seeing the host's p itself.
func (s *Stage) hides(p Path) bool {
	return secrets.Source{Path: string(s.Workspace), Patterns: secrets.Compile(s.Hidden), Beside: []string{string(s.Repository)}}.Hides(string(p))
}

func (s *Stage) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *Stage) remove(name string) error { return ignore(os.Remove(s.path(name)), fs.ErrNotExist) }

func (s *Stage) stepped() {
	if s.step != nil {
		s.step()
	}
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }

const formatVersion = 1

// stored is the form of every JSON file in a stage.
type stored[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

var errDamaged = errors.New("is damaged")

func load[T any](s *Stage, name string, into *T) error {
	data, err := os.ReadFile(s.path(name))
	if err != nil {
		return err
	}
	file := stored[*T]{Data: into}
	err = json.Unmarshal(data, &file)
	switch {
	case file.Version > formatVersion:
		return fault.Errorf("%s was written by a later version of the supervisor", s.path(name)).Hint("upgrade it")
	case err != nil || file.Version < 1:
		return fault.Errorf("%s %w", s.path(name), errDamaged).Hintf("restore it from a backup, or move the folder %s away", s.Dir)
	}
	return nil
}

// store replaces a file in one step.
func store[T any](s *Stage, name string, value T, durably bool) error {
	file, err := os.OpenFile(s.path(name+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = json.NewEncoder(file).Encode(stored[T]{formatVersion, value}); err == nil && durably {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), s.path(name)); err != nil || !durably {
		return err
	}
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// failure words an error that was met at a path.
func failure(p Path, err error) error {
	if err == nil || fault.Remedy(err) != "" {
		return err
	}
	return fault.Errorf("%v: %w", p, err).Hint("put that right and try again, or drop the changes with: supervisor workspace discard")
}
