// Package backup writes a state folder to one archive while it is in use, and makes
// it again from that. docs/formats.md describes the format.
package backup

import (
	"archive/tar"
	"io"
	"os/user"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/workspace"
)

const (
	formatName    = "agent-supervisor backup"
	formatVersion = 1

	// An archive is the manifest, the state folder, and the digest of all before it.
	manifestName = "backup.json"
	stateName    = "state"
	digestName   = "sha256"

	auditName = "audit"

	// TemporaryPrefix starts the name of a file that a backup is still writing.
	TemporaryPrefix = ".supervisor-backup-"
)

// A Manifest describes an archive.
type Manifest struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// ID is that of the backup's record.
	ID         string    `json:"id"`
	Created    time.Time `json:"created"`
	Supervisor string    `json:"supervisor"`
	StateDir   string    `json:"state_dir"`
	// Accounts has the monitor's user and the runner's.
	Accounts []Account `json:"accounts"`
}

func inState(name string) workspace.Path { return workspace.Path(stateName + "/" + name) }

// partOf returns the name in the state folder that an entry is, or lies beneath.
func partOf(h *tar.Header) (part string, beneath bool) {
	part, rest, _ := strings.Cut(strings.TrimPrefix(h.Name, stateName+"/"), "/")
	return part, rest != ""
}

// fits reports whether an entry's type may be where it is. Only inside the runner's
// folders is there anything but files and folders, so no link leads the monitor astray.
func fits(h *tar.Header) bool {
	part, beneath := partOf(h)
	if _, runners := runner.Packings()[part]; runners {
		return beneath || h.Typeflag == tar.TypeDir
	}
	return h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeDir
}

// An Account is an owner's ids here, and the names that find them on another machine.
type Account struct {
	UID   int    `json:"uid"`
	GID   int    `json:"gid"`
	User  string `json:"user,omitempty"`
	Group string `json:"group,omitempty"`
}

func accountOf(uid int) Account {
	a := Account{UID: uid, GID: -1}
	if found, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		a.User = found.Username
		if group, err := user.LookupGroupId(found.Gid); err == nil {
			a.Group = group.Name
			a.GID, _ = strconv.Atoi(group.Gid) // it is a number on Linux
		}
	}
	return a
}

// renumber returns what gives a header the ids that its owner has on this machine.
func renumber(accounts []Account) func(*tar.Header) {
	users, groups := map[int]int{}, map[int]int{}
	for _, a := range accounts {
		if found, err := user.Lookup(a.User); err == nil {
			users[a.UID], _ = strconv.Atoi(found.Uid)
		}
		if found, err := user.LookupGroup(a.Group); err == nil {
			groups[a.GID], _ = strconv.Atoi(found.Gid)
		}
	}
	return func(h *tar.Header) {
		if uid, ok := users[h.Uid]; ok {
			h.Uid = uid
		}
		if gid, ok := groups[h.Gid]; ok {
			h.Gid = gid
		}
	}
}

// A counter counts what is written through it.
type counter struct {
	io.Writer
	n int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.n += int64(n)
	return n, err
}
