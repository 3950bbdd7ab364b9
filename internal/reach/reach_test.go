package reach

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/who"
)

const uid, group = 61001, 61500

var guest = who.Peer{UID: uid, Groups: []uint32{uid, group}}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree makes files, and folders where a name ends in a slash, parents first.
func tree(t *testing.T, names ...string) string {
	t.Helper()
	if os.Getuid() != 0 {
		t.Skip("it takes root to give files to other users")
	}
	root := t.TempDir()
	check(t, errors.Join(os.Chmod(filepath.Dir(root), 0o755), os.Chmod(root, 0o755)))
	for _, name := range names {
		if path := filepath.Join(root, name); strings.HasSuffix(name, "/") {
			check(t, os.Mkdir(path, 0o755))
		} else {
			check(t, os.WriteFile(path, nil, 0o644))
		}
	}
	return root
}

// kernelPermits opens the file from a thread that has the guest's ids, and ends with its goroutine.
func kernelPermits(path string, flags int) bool {
	opened := make(chan bool)
	go func() {
		runtime.LockOSThread()
		if errors.Join(unix.Setgroups([]int{group}), unix.Setfsgid(uid), unix.Setfsuid(uid)) != nil {
			panic("cannot take the guest's ids")
		}
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		opened <- err == nil && unix.Close(fd) == nil
	}()
	return <-opened
}

func randomACL(rng *rand.Rand) []byte {
	acl := binary.LittleEndian.AppendUint32(nil, aclVersion)
	for _, entry := range [][2]uint32{{1}, {tagUser, uid + rng.Uint32N(3)}, {tagOwningGroup}, {tagGroup, group + rng.Uint32N(2)}, {0x10}, {0x20}} {
		acl = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(acl, entry[0]|rng.Uint32N(8)<<16), entry[1])
	}
	return acl
}

func TestPermitsAgreesWithTheKernel(t *testing.T) {
	path, rng := tree(t, "f")+"/f", rand.New(rand.NewPCG(1, 2))
	for i := range 600 {
		check(t, errors.Join(os.Chown(path, uid+rng.IntN(4), group+rng.IntN(2)), unix.Chmod(path, rng.Uint32N(0o1000))))
		if i >= 200 {
			if err := unix.Setxattr(path, aclName, randomACL(rng), 0); errors.Is(err, unix.EOPNOTSUPP) {
				t.Skip("this file system has no ACLs")
			} else {
				check(t, err)
			}
		}
		f, err := look(path)
		check(t, err)
		for want, flags := range map[uint32]int{unix.R_OK: unix.O_RDONLY, unix.W_OK: unix.O_WRONLY, unix.R_OK | unix.W_OK: unix.O_RDWR} {
			if got := f.permits(guest, want); got != kernelPermits(path, flags) {
				t.Fatalf("case %d, mode %o of %d:%d: %o is permitted: %v, and the kernel differs", i, f.Mode, f.Uid, f.Gid, want, got)
			}
		}
	}
}

func FuzzACL(f *testing.F) {
	f.Add(randomACL(rand.New(rand.NewPCG(1, 2))))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, acl []byte) {
		if (file{}).aclPermits(acl, guest, unix.R_OK) {
			t.Error("an ACL permits more than its mask and the others' bits")
		}
	})
}

func wantRefusal(t *testing.T, err error, part string) {
	t.Helper()
	if (err == nil) != (part == "") || err != nil && !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %q", err, part)
	}
}

func TestReadLooksAboveAndBeneath(t *testing.T) {
	for _, closed := range []string{"", "/a", "/a/b", "/a/b/c", "/a/b/c/f"} {
		root := tree(t, "a/", "a/b/", "a/b/c/", "a/b/c/f")
		check(t, os.Symlink("a", root+"/link"))
		want := ""
		if closed != "" {
			check(t, os.Chmod(root+closed, 0o750))
			want = root + closed + ","
		}
		wantRefusal(t, Read(t.Context(), guest, root+"/a/b"), want)
		wantRefusal(t, Read(t.Context(), guest, root+"/link/b"), "sees no folder")
		wantRefusal(t, Read(t.Context(), guest, root+"/a/../a/b"), "not a real path")
	}
}

func TestWriteNeedsTheFolderAndTheFile(t *testing.T) {
	root := tree(t, "f", "open/", "open/theirs", "open/object", "open/shut/", "sticky/", "sticky/f")
	for name, mode := range map[string]uint32{"f": 0o666, "open": 0o777, "open/object": 0o444, "open/shut": 0o555, "sticky": 0o1777, "sticky/f": 0o666} {
		check(t, unix.Chmod(filepath.Join(root, name), mode))
	}
	check(t, os.Chown(root+"/open/theirs", uid+1, uid+1))
	for name, want := range map[string]string{
		".": "cannot write", "f": "cannot write", "new": "cannot write", "open/theirs": "cannot write", "open/shut": "cannot write",
		"open/shut/new": "cannot write", "sticky/f": "cannot replace", "open/new/deeper": "", "open/object": "", "sticky/new": "",
	} {
		t.Run(name, func(t *testing.T) { wantRefusal(t, Write(guest, root, filepath.Join(root, name)), want) })
	}
}

func TestASealNoticesARenameAndBack(t *testing.T) {
	root := tree(t, "own/", "own/project/")
	check(t, os.Chown(root+"/own", uid, uid))
	seal := func() string {
		text, err := Seal([]string{root + "/own/project"})
		check(t, err)
		return text
	}
	before := seal()
	if check(t, os.WriteFile(root+"/own/beside", nil, 0o644)); seal() != before {
		t.Error("a file beside the folder broke the seal")
	}
	if check(t, errors.Join(os.Rename(root+"/own/project", root+"/own/away"), os.Rename(root+"/own/away", root+"/own/project"))); seal() == before {
		t.Error("the seal is whole")
	}
}
