package monitor

import (
	"cmp"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/backup"
	"agent-supervisor/internal/fault"
)

// claimState makes the state folder if need be, and checks that it is ours.
func claimState(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fault.Errorf("cannot make the state folder: %w", err).Hint("set state_dir to a folder that you can write")
	}
	return cmp.Or(CheckOwner(dir), backup.CheckWhole(dir))
}

// CheckOwner refuses a state folder of another user's, in which root would
// leave files that the folder's own service could not use.
func CheckOwner(dir string) error {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || int(stat.Uid) == os.Getuid() {
		return nil
	}
	owner := strconv.FormatUint(uint64(stat.Uid), 10)
	if found, err := user.LookupId(owner); err == nil {
		owner = found.Username
	}
	return fault.Errorf("no service is running, and the state folder %s belongs to the user %s", dir, owner).
		Hint("start the service (sudo systemctl start agent-supervisor), or write a configuration of your own (supervisor init)")
}
