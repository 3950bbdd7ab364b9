package reach

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/who"
)

// A file is what decides who may use one.
type file struct {
	unix.Stat_t
	path string
}

func look(path string) (file, error) {
	f := file{path: path}
	if err := unix.Lstat(path, &f.Stat_t); err != nil {
		return f, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	return f, nil
}

func (f file) is(kind uint32) bool { return f.Mode&unix.S_IFMT == kind }

// permits follows the kernel's acl_permission_check. An ACL that cannot be read permits nothing.
func (f file) permits(peer who.Peer, want uint32) bool {
	if f.Uid == peer.UID {
		return f.Mode>>6&want == want
	}
	if f.Mode&0o070 != 0 && !f.is(unix.S_IFLNK) {
		size, err := unix.Lgetxattr(f.path, aclName, nil)
		if !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.EOPNOTSUPP) {
			acl := make([]byte, max(size, 0))
			size, err = unix.Lgetxattr(f.path, aclName, acl)
			return err == nil && size == len(acl) && f.aclPermits(acl, peer, want)
		}
	}
	if slices.Contains(peer.Groups, f.Gid) {
		return f.Mode>>3&want == want
	}
	return f.Mode&want == want
}

// An ACL is a version, and then entries of a tag, permissions and an id, with the users before the groups.
const (
	aclName    = "system.posix_acl_access"
	aclVersion = 2
	aclEntry   = 8

	tagUser        = 0x02
	tagOwningGroup = 0x04
	tagGroup       = 0x08
)

// aclPermits takes the ACL's mask and its entry for others from the mode, which mirrors both.
func (f file) aclPermits(acl []byte, peer who.Peer, want uint32) bool {
	order := binary.LittleEndian
	if len(acl)%aclEntry != 4 || order.Uint32(acl) != aclVersion {
		return false
	}
	inGroup := false
	for entry := range slices.Chunk(acl[4:], aclEntry) {
		tag, id := order.Uint16(entry), order.Uint32(entry[4:])
		enough := uint32(order.Uint16(entry[2:]))&(f.Mode>>3)&want == want
		switch {
		case tag == tagUser && id == peer.UID:
			return enough
		case tag == tagOwningGroup && slices.Contains(peer.Groups, f.Gid), tag == tagGroup && slices.Contains(peer.Groups, id):
			if inGroup = true; enough {
				return true
			}
		}
	}
	return !inGroup && f.Mode&want == want
}
