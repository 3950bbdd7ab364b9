package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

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

func checkWorkspace(ctx context.Context, s Subject, agent *config.Agent) Check {
	id := "workspace/" + agent.Name
	if err := s.Config.CheckAgentFolders(agent); err != nil {
		return unseenFolder(id, agent.Workspace, err)
	}
	staged := agent.Access == config.Staged
	found, err := s.Pipeline.Survey(ctx, agent.Workspace, staged)
	if err != nil {
		return Failed(id, err, "correct agents."+agent.Name+".workspace")
	}
	dir, want := string(found.Real), found.Wanted
	chown := shell("sudo", "chown", "-R", fmt.Sprintf("%s:%d", userName(want.UID), want.GID), dir)
	switch {
	case !staged && found.Owner.UID != want.UID:
		return Check{id, Warn, fmt.Sprintf("%s belongs to %s, so commands read only what is open to %s, and git refuses it",
			dir, userName(found.Owner.UID), userName(want.UID)), chown}
	case staged && found.Frozen:
		return Check{id, Fail, dir + " is read-only here, so staged changes cannot be applied",
			"for the system service, move it under /srv/agent-supervisor, or add ReadWritePaths= for it with: sudo systemctl edit agent-supervisor"}
	case found.Foreign != "":
		return Check{id, Fail, fmt.Sprintf("%s belongs to %d:%d and not to %d:%d, so commands cannot change it",
			string(found.Foreign), found.ForeignOwner.UID, found.ForeignOwner.GID, want.UID, want.GID), chown}
	}
	return passed(id, dir+" belongs to "+userName(want.UID))
}

// unseenFolder adds the cause that the error cannot know: the system unit hides
// home folders and has a /tmp of its own.
func unseenFolder(id, dir string, err error) Check {
	check := Failed(id, err, "correct the path")
	hidden := slices.ContainsFunc([]string{"/home", "/root", "/tmp", "/var/tmp"}, func(top string) bool { return config.Inside(dir, top) })
	if hidden && os.Getenv("RUNTIME_DIRECTORY") != "" {
		check.Fix = "the system service sees no home folder and no /tmp: move it under /srv/agent-supervisor, or use the user unit"
	}
	return check
}
