package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
)

func shell(words ...string) string { return escape.Shell(words) }

// checkConfiguration reads the files again, since a running service outlives a
// bad edit and its next start would not.
func checkConfiguration(cfg *config.Config) Check {
	const id = "configuration"
	if cfg.Path == "" {
		return passed(id, "no file; the built-in defaults apply")
	}
	onDisk, err := config.Load(cfg.Path)
	if err != nil {
		return Failed(id, err, "correct the file before the service restarts")
	}
	for _, file := range slices.Sorted(maps.Keys(onDisk.Sources)) {
		if info, err := os.Stat(file); err == nil && info.Mode().Perm()&0o002 != 0 {
			return Check{id, Fail, "anyone on this machine can change " + file, shell("chmod", "o-w", file)}
		}
	}
	return passed(id, cfg.Path)
}

func checkState(cfg *config.Config) Check {
	const id = "state"
	info, err := os.Stat(cfg.StateDir)
	if err != nil {
		return Failed(id, err, "set state_dir to a folder that "+userName(os.Getuid())+" can write")
	}
	if info.Mode().Perm()&0o002 != 0 {
		return Check{id, Fail, "anyone on this machine can replace the audit log in " + cfg.StateDir, shell("chmod", "go-w", cfg.StateDir)}
	}
	return passed(id, cfg.StateDir)
}

func checkSecret(file string, generated bool) Check {
	id, self := "secret/"+file, userName(os.Getuid())
	if _, err := config.ReadSecret(file); errors.Is(err, fs.ErrPermission) {
		return Check{id, Fail, self + " cannot read it", shell("sudo", "chown", self, file) + ", or pass it with LoadCredential="}
	} else if generated && errors.Is(err, fs.ErrNotExist) {
		return passed(id, "the service makes it when it starts")
	} else if err != nil {
		return Failed(id, err, "put the token or key in that file, with mode 600")
	}
	info, err := os.Stat(file)
	if err != nil {
		return Failed(id, err, "run doctor again")
	}
	// systemd grants access to a credential by ACL, which shows as group access.
	if dir := os.Getenv("CREDENTIALS_DIRECTORY"); dir != "" && config.Inside(file, dir) {
		return passed(id, "supplied by systemd")
	}
	mode, fix := info.Mode().Perm(), shell("chmod", "600", file)
	switch {
	case mode&0o006 != 0:
		return Check{id, Fail, fmt.Sprintf("its permissions (%04o) open it to everyone on this machine", mode), fix}
	case mode&0o060 != 0:
		return Check{id, Warn, fmt.Sprintf("its permissions (%04o) open it to its whole group", mode), fix}
	}
	return passed(id, "only its owner can read it")
}

// maxWalk bounds the search for files of another owner in a workspace.
const maxWalk = 100_000

func checkWorkspace(ctx context.Context, cfg *config.Config, agent *config.Agent) Check {
	id := "workspace/" + agent.Name
	if err := cfg.CheckAgentFolders(agent); err != nil {
		return unseenFolder(id, agent.Workspace, err)
	}
	dir, err := filepath.EvalSymlinks(agent.Workspace)
	var top unix.Stat_t
	if err == nil {
		err = unix.Stat(dir, &top)
	}
	if err != nil {
		return Failed(id, err, "correct agents."+agent.Name+".workspace")
	}
	// A sandbox has one user. It stands for the supervisor's own or, where that
	// is root, for the workspace's owner.
	want := owner{os.Getuid(), os.Getgid()}
	if want.uid == 0 {
		want = owner{int(top.Uid), int(top.Gid)}
	}
	chown := shell("sudo", "chown", "-R", fmt.Sprintf("%s:%d", userName(want.uid), want.gid), dir)
	if agent.Access != config.Staged {
		if int(top.Uid) != want.uid {
			return Check{id, Warn, fmt.Sprintf("%s belongs to %s, so commands read only what is open to %s, and git refuses it",
				dir, userName(int(top.Uid)), userName(want.uid)), chown}
		}
		return passed(id, dir+" belongs to "+userName(want.uid))
	}
	if err := unix.Access(dir, unix.W_OK); errors.Is(err, unix.EROFS) {
		return Check{id, Fail, dir + " is read-only here, so staged changes cannot be applied",
			"for the system service, move it under /srv/agent-supervisor, or add ReadWritePaths= for it with: sudo systemctl edit agent-supervisor"}
	}
	if path, found := foreignFile(ctx, dir, want); path != "" {
		return Check{id, Fail, fmt.Sprintf("%s belongs to %d:%d and not to %d:%d, so commands cannot change it",
			path, found.uid, found.gid, want.uid, want.gid), chown}
	}
	return passed(id, dir+" belongs to "+userName(want.uid))
}

// unseenFolder adds the cause that the error cannot know: the system unit hides
// home folders and has a /tmp of its own.
func unseenFolder(id, dir string, err error) Check {
	check := Failed(id, err, "correct the path")
	hidden := slices.ContainsFunc([]string{"/home", "/root", "/tmp", "/var/tmp"}, func(top string) bool { return config.Inside(dir, top) })
	if hidden && os.Getenv("STATE_DIRECTORY") != "" {
		check.Fix = "the system service sees no home folder and no /tmp: move it under /srv/agent-supervisor, or use the user unit"
	}
	return check
}

type owner struct{ uid, gid int }

// foreignFile returns the first file under dir that is not want's, or "".
func foreignFile(ctx context.Context, dir string, want owner) (path string, found owner) {
	seen := 0
	// A folder that cannot be listed has had its owner checked already.
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
		if seen++; entry == nil || seen > maxWalk || ctx.Err() != nil {
			return fs.SkipAll
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if found = (owner{int(stat.Uid), int(stat.Gid)}); found != want {
				path = name
				return fs.SkipAll
			}
		}
		return nil
	})
	return path, found
}
