package privsep

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newHandover returns a folder of root's that holds "own", which is the runner's.
func newHandover(t *testing.T) (h *handover, dir string) {
	if os.Getuid() != 0 {
		t.Skip("needs root, to change owners")
	}
	h, dir = &handover{monitor: account{uid: 61001, gid: 61001}, runner: account{uid: 61002, gid: 61002}, report: io.Discard}, t.TempDir()
	check(t, os.Mkdir(dir+"/own", 0o700), os.Chown(dir+"/own", h.runner.uid, h.runner.gid))
	return h, dir
}

func TestNoNameGivesTheRunnerAThirdUsersFile(t *testing.T) {
	for name, plant := range map[string]func(path string) error{
		"a file":          func(path string) error { return os.WriteFile(path, []byte("canary"), 0o600) },
		"a folder":        func(path string) error { return os.MkdirAll(path+"/canary", 0o700) },
		"an empty folder": func(path string) error { return os.Mkdir(path, 0o700) },
	} {
		h, dir := newHandover(t)
		check(t, plant(dir+"/own/inbox"))
		err := h.state(dir + "/own")
		info, statErr := os.Lstat(dir + "/own/inbox")
		check(t, statErr)
		if harmless := name == "an empty folder"; (err == nil) != harmless || (uidOf(info) == h.runner.uid) != harmless {
			t.Errorf("%s now belongs to %d: %v", name, uidOf(info), err)
		}
	}
}

func TestOnlyALinkThatIsNotTheRunnersIsFollowed(t *testing.T) {
	const attribute = "system.posix_acl_access"
	for _, planted := range []bool{false, true} {
		h, dir := newHandover(t)
		acl := []byte{2, 0, 0, 0}
		for _, entry := range [][3]int{{1, 6, -1}, {2, 4, h.runner.uid}, {4, 0, -1}, {16, 4, -1}, {32, 0, -1}} { // u::rw u:UID:r g:: m::r o::
			acl = binary.LittleEndian.AppendUint32(append(acl, byte(entry[0]), 0, byte(entry[1]), 0), uint32(entry[2]))
		}
		check(t, os.WriteFile(dir+"/file", nil, 0o600), unix.Setxattr(dir+"/file", attribute, acl, 0), os.Symlink("../file", dir+"/own/key"),
			os.Mkdir(dir+"/folder", 0o700), os.Chown(dir+"/folder", h.monitor.uid, h.monitor.gid), os.Symlink("../folder", dir+"/own/state"))
		if planted {
			check(t, os.Lchown(dir+"/own/key", h.runner.uid, -1), os.Lchown(dir+"/own/state", h.runner.uid, -1))
		}
		err := h.state(dir + "/own/state")
		if made, _ := os.ReadDir(dir + "/folder"); (err != nil) != planted || (len(made) == 0) != planted {
			t.Errorf("planted %v: the state folder holds %v: %v", planted, made, err)
		}
		check(t, h.path(dir+"/own/key"))
		now := make([]byte, len(acl))
		if _, err := unix.Getxattr(dir+"/file", attribute, now); err != nil || bytes.Equal(now, acl) != planted {
			t.Errorf("planted %v: the ACL is %v: %v", planted, now, err)
		}
	}
}
