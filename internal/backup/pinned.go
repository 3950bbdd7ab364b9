package backup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/workspace"
)

// pinned holds a folder's files open, each with its size. They are only appended to,
// replaced or removed, so they can be read later as they were.
type pinned struct {
	dir     *os.File
	files   []pin
	folders []string
	others  []string
}

type pin struct {
	name string
	file *os.File
	size int64
}

func (p *pinned) close() {
	for _, one := range p.files {
		_ = one.file.Close()
	}
	_ = p.dir.Close()
}

func (p *pinned) add(name string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	p.files = append(p.files, pin{name, file, info.Size()})
	return nil
}

func (p *pinned) folder(path string, skip func(fs.DirEntry) bool) (err error) {
	if p.dir == nil {
		if p.dir, err = os.Open(path); err != nil {
			return err
		}
	}
	entries, err := p.dir.ReadDir(0)
	if err != nil {
		return err
	}
	for _, entry := range slices.DeleteFunc(entries, skip) {
		switch name := entry.Name(); {
		case entry.IsDir():
			p.folders = append(p.folders, name)
		case !entry.Type().IsRegular():
			p.others = append(p.others, name)
		default:
			file, err := os.OpenFile(filepath.Join(pathOf(p.dir), name), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
			if err == nil {
				err = p.add(name, file)
			}
			if errorUnless(err, fs.ErrNotExist) != nil {
				return err
			}
		}
	}
	return nil
}

// log pins the audit folder under the lock that its writers take for every change.
func (p *pinned) log(path string) (err error) {
	if p.dir, err = workspace.OpenToPack(path); err != nil {
		return errorUnless(err, fs.ErrNotExist)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(p.dir.Fd()), unix.LOCK_SH)
	}
	if err != nil {
		return err
	}
	return errors.Join(p.folder(path, func(fs.DirEntry) bool { return false }), unix.Flock(int(p.dir.Fd()), unix.LOCK_UN))
}

func isDatabase(name string) bool {
	return slices.Contains([]string{store.FileName, store.FileName + "-journal", store.FileName + "-wal", store.FileName + "-shm"}, name)
}

// database pins a copy. The file itself is never opened here, since closing it would
// drop the locks that SQLite holds in this process.
func (p *pinned) database(ctx context.Context, stateDir string) error {
	path := filepath.Join(stateDir, store.FileName)
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return errorUnless(err, fs.ErrNotExist)
	}
	near := stateDir
	if workspace.RootInAnothers(stateDir) {
		if near = ""; stat.Mode&unix.S_IFMT != unix.S_IFREG { // root writes nothing there either
			return workspace.NotFollowed(path)
		}
	}
	dir, err := os.MkdirTemp(near, TemporaryPrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	copied, err := os.OpenFile(filepath.Join(dir, store.FileName), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := store.Copy(ctx, path, copied.Name()); err != nil {
		_ = copied.Close()
		return fault.Errorf("cannot copy %s: %w", path, err).Hint("check the free space; if the file is damaged, move it away")
	}
	if near == "" {
		err = copied.Chown(int(stat.Uid), int(stat.Gid))
	}
	return errors.Join(err, p.add(store.FileName, copied))
}

func (p *pinned) write(to *workspace.Packer, as workspace.Path) error {
	for _, one := range p.files {
		if err := to.Open(one.file, as+"/"+workspace.Path(one.name), one.size); err != nil {
			return err
		}
	}
	for _, name := range p.folders {
		if err := to.Tree(filepath.Join(pathOf(p.dir), name), as+"/"+workspace.Path(name), workspace.PackPlain); err != nil {
			return err
		}
	}
	for _, name := range p.others {
		to.LeaveOut(as+"/"+workspace.Path(name), "it is neither a file nor a folder")
	}
	return nil
}
