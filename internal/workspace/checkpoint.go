package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// A checkpoint's folder is laid out like a stage's, with these names too.
const (
	checkpointName = "checkpoint.json"
	modesName      = "modes.json"
)

// MaxCheckpoints is how many a Shelf holds.
const MaxCheckpoints = 1000

// A Checkpoint is a copy of a stage's changes. It never changes, and outlives its session.
type Checkpoint struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Session string    `json:"session"`
	Created time.Time `json:"created"`
	// Size is what its files take on disk, if none shares its blocks.
	Size int64 `json:"size"`
	// Live says that processes ran while it was taken.
	Live       bool `json:"live"`
	Scratch    bool `json:"scratch"`
	Workspace  Path `json:"workspace"`
	Repository Path `json:"repository,omitempty"`
}

// CheckpointID names a session's checkpoint among all on its shelf.
func CheckpointID(session, name string) string { return digest(session + "\x00" + name)[:24] }

// A Shelf is a folder of checkpoints. Several processes may use one.
type Shelf string

func (sh Shelf) stage(id string) *Stage { return &Stage{Dir: filepath.Join(string(sh), id)} }

// ErrNoCheckpoint is for one that is removed while a request for it waits.
var ErrNoCheckpoint = fault.NotFound.Of(fault.New("the checkpoint is gone").Hint("see which there are with: supervisor workspace checkpoints"))

// List returns the checkpoints, oldest first. One that cannot be read has only its id.
func (sh Shelf) List() ([]Checkpoint, error) {
	entries, err := os.ReadDir(string(sh))
	var list []Checkpoint
	for _, entry := range entries {
		if !entry.IsDir() || IsTrash(entry.Name()) {
			continue
		}
		var c Checkpoint
		if load(sh.stage(entry.Name()), checkpointName, &c) != nil {
			c = Checkpoint{}
		}
		c.ID = entry.Name()
		list = append(list, c)
	}
	slices.SortStableFunc(list, func(a, b Checkpoint) int { return a.Created.Compare(b.Created) })
	return list, ignore(err, fs.ErrNotExist)
}

// lock waits for the shelf. Whoever has it alone clears away what a crash left there.
func (sh Shelf) lock(ctx context.Context, how int) (release func(), err error) {
	if err := os.MkdirAll(string(sh), 0o700); err != nil {
		return nil, err
	}
	dir, err := openFolder(string(sh), true)
	if err != nil {
		return nil, err
	}
	release = dir.unlock
	if err = dir.seize(ctx, how); err == nil && how == unix.LOCK_EX {
		err = sh.stage("").sweep(trashPrefix, "")
	}
	if err != nil {
		release()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return release, nil
}

// Checkpoint copies the stage to a shelf whose checkpoints may take so many bytes in
// all. Of c it takes Name, Live and Scratch. Processes may write the stage meanwhile.
func (s *Stage) Checkpoint(ctx context.Context, sh Shelf, c Checkpoint, most int64, announce func(Checkpoint) error) (Checkpoint, error) {
	c.ID, c.Session, c.Workspace, c.Repository = CheckpointID(s.Session, c.Name), s.Session, s.Workspace, s.Repository
	release, err := sh.lock(ctx, unix.LOCK_EX)
	if err != nil {
		return c, err
	}
	defer release()
	others, err := sh.List()
	room := most
	for _, other := range others {
		if room -= other.Size; other.ID == c.ID {
			return c, fault.Conflict.Of(fault.Errorf("this session has a checkpoint named %q already", c.Name).
				Hint("choose another name, or remove it with: supervisor workspace forget NAME"))
		}
	}
	const makeRoom = "find some with `supervisor workspace checkpoints --all`, and remove them with `supervisor workspace forget ID`"
	if err != nil || len(others) >= MaxCheckpoints {
		return c, cmp.Or(err, fault.TooLarge.Of(fault.Errorf("this agent has %d checkpoints of yours already", len(others)).Hint(makeRoom)))
	}
	draft := sh.stage(trashPrefix + newID())
	draft.Owner, draft.Repository, c.Created = s.Owner, s.Repository, time.Now().UTC()
	if c.Size, err = s.copyTo(draft, cloner{ctx: ctx, saving: true, room: room, stepped: s.stepped}); errors.Is(err, errNoRoom) {
		err = fault.TooLarge.Of(fault.Errorf("your checkpoints of this agent would take over %d MiB", most>>20).Hint(makeRoom + ", or raise limits.stage"))
	}
	err = inOrder(err, s.stepped,
		draft.End, // a command that runs, or that a crash ended, has changed paths that have no base yet
		func() error { return store(draft, checkpointName, c, false) },
		func() error { return flush(draft.Dir) },
		func() error { return announce(c) },
		func() error { return renameDurably(draft.Dir, sh.stage(c.ID).Dir) })
	if err != nil {
		_ = RemoveAll(draft.Dir) // or the next one does
	}
	return c, err
}

// Forget removes a checkpoint. Sessions that were restored from it keep their files.
func (sh Shelf) Forget(ctx context.Context, id string, announce func() error) error {
	release, err := sh.lock(ctx, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer release()
	if _, err := os.Lstat(sh.stage(id).Dir); err != nil {
		return ErrNoCheckpoint
	}
	trash := sh.stage(trashPrefix + newID()).Dir
	return inOrder(announce(), func() {},
		func() error { return renameDurably(sh.stage(id).Dir, trash) },
		func() error { return RemoveAll(trash) })
}

// copyTo copies the changes and their bases to a new folder, and returns their size.
func (s *Stage) copyTo(to *Stage, c cloner) (size int64, err error) {
	for i, from := range s.stages() {
		into := to.stages()[i]
		if err := os.Mkdir(into.Dir, 0o700); err != nil {
			return 0, err
		}
		// In this order, a path with no base is held against a start that is early enough.
		for _, name := range []string{startedName, baseName} {
			data, err := os.ReadFile(from.path(name))
			if err == nil {
				err = os.WriteFile(into.path(name), data, 0o600)
			}
			if ignore(err, fs.ErrNotExist) != nil {
				return 0, err
			}
		}
		if c.modes = map[Path]uint32{}; !c.saving {
			err = loadModes(from, c.modes)
		}
		if err == nil {
			err = c.upper(from.Dir, into.Dir)
		}
		if err == nil && c.saving {
			err = storeModes(into, c.modes)
		}
		if err != nil {
			return 0, err
		}
	}
	return c.size, nil
}

// A keptMode is an entry of modesName. JSON would not keep every Path as a key.
type keptMode struct {
	Path Path   `json:"path"`
	Mode uint32 `json:"mode"`
}

func storeModes(s *Stage, modes map[Path]uint32) error {
	list := make([]keptMode, 0, len(modes))
	for p, mode := range modes {
		list = append(list, keptMode{p, mode})
	}
	return store(s, modesName, list, false)
}

func loadModes(s *Stage, into map[Path]uint32) error {
	var list []keptMode
	err := load(s, modesName, &list)
	for _, kept := range list {
		into[kept.Path] = kept.Mode
	}
	return err
}

// inOrder does steps until one fails, and none after an earlier failure.
func inOrder(err error, stepped func(), steps ...func() error) error {
	for _, step := range steps {
		if err != nil {
			break
		}
		err = step()
		stepped()
	}
	return err
}

// flush writes out the file system that holds a folder, which beats one call for each file.
func flush(path string) error {
	dir, err := openFolder(path, true)
	if err != nil {
		return err
	}
	defer dir.close()
	return unix.Syncfs(dir.fd)
}

func renameDurably(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	dir, err := openFolder(filepath.Dir(to), true)
	if err != nil {
		return err
	}
	defer dir.close()
	return unix.Fsync(dir.fd)
}
