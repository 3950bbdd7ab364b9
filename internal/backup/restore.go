package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

const (
	// draftName is the folder in the state folder where a restore unpacks. Its content
	// moves up only once the archive has proved whole.
	draftName = ".restoring"
	// lostName is in an empty state folder that is a file system of its own.
	lostName = "lost+found"
)

// Restored describes a state folder that was made from an archive.
type Restored struct {
	// ID and Created are the backup's.
	ID       string    `json:"id"`
	Created  time.Time `json:"created"`
	StateDir string    `json:"state_dir"`
	// Log is the verdict on the log as the archive has it.
	Log audit.Report `json:"log"`
}

// CheckWhole refuses a state folder that a restore has not finished with.
func CheckWhole(stateDir string) error {
	if _, err := os.Lstat(filepath.Join(stateDir, draftName)); err == nil {
		return fault.Errorf("a restore into %s is under way, or was interrupted", stateDir).
			Hint("wait for it, or move that folder aside and restore again")
	}
	return nil
}

// Restore fills a state folder that is empty or missing. If it fails, that is as it was.
func Restore(ctx context.Context, from io.Reader, stateDir string) (_ Restored, err error) {
	archive, err := newReader(from)
	if err != nil {
		return Restored{}, err
	}
	var missing []string
	for dir := stateDir; errors.Is(unix.Access(dir, unix.F_OK), unix.ENOENT); dir = filepath.Dir(dir) {
		missing = append(missing, dir)
	}
	defer func() {
		for i := 0; err != nil && i < len(missing); i++ {
			_ = unix.Rmdir(missing[i])
		}
	}()
	state, err := claim(stateDir)
	if err != nil {
		return Restored{}, err
	}
	defer state.Close()
	draft, err := makeDraft(state)
	if err != nil {
		return Restored{}, fault.Errorf("cannot write in %s: %w", stateDir, err).Hint("restore as the folder's owner, or as root")
	}
	defer draft.Close()
	restored := Restored{ID: archive.ID, Created: archive.Created, StateDir: stateDir}
	if err = archive.unpack(ctx, pathOf(draft)); err == nil {
		restored.Log, err = resumeLog(filepath.Join(pathOf(draft), auditName), archive.Manifest)
	}
	if err = cmp.Or(err, ctx.Err(), checkEmpty(state)); err != nil {
		return Restored{}, errors.Join(err, workspace.RemoveAll(filepath.Join(pathOf(state), draftName)))
	}
	return restored, moveUp(draft, state, archive)
}

// pathOf names an open folder, whatever its owner does to the names on the way.
func pathOf(dir *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())) }

// claim opens an empty state folder, and keeps other restores out of it.
func claim(stateDir string) (*os.File, error) {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return nil, fault.Errorf("cannot make the state folder: %w", err).Hint("set state_dir to a folder that you can write, or restore as root")
	}
	state, err := os.Open(stateDir)
	if err != nil {
		return nil, fault.Wrap(err).Hint("restore as the folder's owner, or as root")
	}
	if err = checkEmpty(state); unix.Flock(int(state.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		err = fault.Errorf("another restore into %s is under way", stateDir).Hint("wait for it")
	}
	if err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return state, nil
}

// holdsNoState reports whether a name may be in a state folder that counts as empty.
// No archive has it.
func holdsNoState(name string) bool {
	return name == draftName || name == lostName || name == runner.RunFolder
}

func checkEmpty(state *os.File) error {
	entries, err := os.ReadDir(pathOf(state))
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return !holdsNoState(e.Name()) }); i >= 0 {
		return fault.Conflict.Of(fault.Errorf("the state folder %s is not empty (it has %.100q), and a restore never overwrites", state.Name(), entries[i].Name()).
			Hint("move it aside, or give --config with another state_dir"))
	}
	return err
}

func makeDraft(state *os.File) (*os.File, error) {
	path := filepath.Join(pathOf(state), draftName)
	if err := workspace.RemoveAll(path); err != nil { // what an interrupted restore had unpacked
		return nil, err
	}
	if err := unix.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	draft, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := draft.Stat(); err != nil || ownerOf(info) != os.Geteuid() || info.Mode().Perm()&0o077 != 0 {
		return nil, errors.Join(cmp.Or(err, errors.New("another user's folder took the place of the one for unpacking")), draft.Close())
	}
	return draft, nil
}

// resumeLog verifies the log, and records that it goes on from a backup: whatever
// was recorded after that is not in this chain.
func resumeLog(dir string, from Manifest) (audit.Report, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return audit.Report{}, errorUnless(err, fs.ErrNotExist)
	}
	report, err := audit.Verify(dir, audit.VerifyOptions{})
	if err != nil && report.Problem == nil {
		return report, fmt.Errorf("cannot read the backup's log: %w", err)
	}
	log, err := audit.Open(dir, audit.Options{})
	if err != nil {
		return report, err
	}
	err = log.Append(audit.Record{
		Event: audit.EventService, Status: "restored", ID: from.ID, Channel: config.ChannelSocket, Sender: strconv.Itoa(os.Getuid()),
		Reason: "restored from the backup of " + from.Created.Format(time.RFC3339), Detail: map[string]string{"state_dir": from.StateDir},
	})
	if err := errors.Join(err, log.Close()); err != nil || ownerOf(info) == os.Geteuid() {
		return report, err
	}
	// What root has just written is the service's too.
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = cmp.Or(err, os.Lchown(filepath.Join(dir, entry.Name()), ownerOf(info), int(info.Sys().(*syscall.Stat_t).Gid)))
	}
	return report, err
}

// moveUp ends the restore. Until the draft is gone, CheckWhole refuses the folder.
func moveUp(draft, state *os.File, archive *reader) error {
	names, err := draft.Readdirnames(0)
	for i := 0; err == nil && i < len(names); i++ {
		err = unix.Renameat2(int(draft.Fd()), names[i], int(state.Fd()), names[i], unix.RENAME_NOREPLACE)
	}
	if err == nil && os.Geteuid() == 0 {
		err = state.Chown(archive.top.Uid, archive.top.Gid)
	}
	if err == nil {
		err = cmp.Or(state.Chmod(fs.FileMode(archive.top.Mode)&0o755|0o700), unix.Syncfs(int(state.Fd())))
	}
	if err == nil {
		err = cmp.Or(unix.Unlinkat(int(state.Fd()), draftName, unix.AT_REMOVEDIR), state.Sync())
	}
	if err != nil {
		return fault.Errorf("cannot finish the restore: %w", err).Hintf("move %s aside, and restore again", state.Name())
	}
	return nil
}
