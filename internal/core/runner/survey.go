package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/links"
	"agent-supervisor/internal/workspace"
)

type entry struct {
	Mode   fs.FileMode
	Target workspace.Path
}

var look = chore("look", func(_ context.Context, path workspace.Path) (entry, error) {
	found, err := links.Look(string(path))
	return entry{found.Mode, workspace.Path(found.Target)}, err
})

// An Owner is a uid and a gid on the host.
type Owner struct{ UID, GID int }

// A SurveyRequest names a file or folder. Deep asks for Survey.Foreign.
type SurveyRequest struct {
	Path workspace.Path
	Deep bool
}

// A Survey says what the runner's user can do with a file or folder.
type Survey struct {
	Real  workspace.Path
	Owner Owner
	// Wanted is the owner for whom a sandbox's one user stands: the runner's user
	// or, where that is root, the folder's owner.
	Wanted             Owner
	Readable, Writable bool
	// Frozen says that its file system is read-only.
	Frozen bool
	// Foreign is the first file in it that is not Wanted's.
	Foreign      workspace.Path
	ForeignOwner Owner
}

// maxWalk bounds the search for files of another owner.
const maxWalk = 100_000

// SurveyPath looks at a path for `doctor`.
var SurveyPath = chore("survey", func(ctx context.Context, request SurveyRequest) (Survey, error) {
	path, err := filepath.EvalSymlinks(string(request.Path))
	if err != nil {
		return Survey{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return Survey{}, err
	}
	writing := unix.Access(path, unix.W_OK)
	s := Survey{
		Real: workspace.Path(path), Owner: ownerOf(info), Wanted: Owner{os.Getuid(), os.Getgid()},
		Readable: unix.Access(path, unix.R_OK) == nil, Writable: writing == nil, Frozen: errors.Is(writing, unix.EROFS),
	}
	if s.Wanted.UID == 0 {
		s.Wanted = s.Owner
	}
	if request.Deep {
		s.findForeign(ctx)
	}
	return s, nil
})

func ownerOf(info fs.FileInfo) Owner {
	stat := info.Sys().(*syscall.Stat_t)
	return Owner{int(stat.Uid), int(stat.Gid)}
}

func (s *Survey) findForeign(ctx context.Context) {
	seen := 0
	// A folder that cannot be listed has had its owner checked already.
	_ = filepath.WalkDir(string(s.Real), func(name string, entry fs.DirEntry, _ error) error {
		if seen++; entry == nil || seen > maxWalk || ctx.Err() != nil {
			return fs.SkipAll
		}
		if info, err := entry.Info(); err == nil && ownerOf(info) != s.Wanted {
			s.Foreign, s.ForeignOwner = workspace.Path(name), ownerOf(info)
			return fs.SkipAll
		}
		return nil
	})
}
