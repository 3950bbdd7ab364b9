// Package reach works out what another user could do with files, from their owners,
// modes and POSIX ACLs. The service has no capability with which to become that user and try.
package reach

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// maxEntries bounds the look at one folder.
const maxEntries = 2_000_000

func refusal(peer who.Peer, verb, path string) error {
	return fault.Forbidden.Of(fault.Errorf("uid %d cannot %s %s, so the service does not do it for them", peer.UID, verb, escape.Line(path)).
		Hint("get access to it by its mode, its group or an ACL, or have it moved away"))
}

// above lists the folders that lead to a clean absolute path, from the root down.
func above(path string) (folders []string) {
	for i := range len(path) - 1 {
		if path[i] == '/' {
			folders = append(folders, path[:max(i, 1)])
		}
	}
	return folders
}

// Find reports whether this process has a file at a path with no links in it. It refuses
// at the first folder that the peer cannot enter, and so tells them nothing of what is in there.
func Find(peer who.Peer, path string) (bool, error) {
	if !filepath.IsAbs(path) || filepath.Clean(path) != path {
		return false, fault.Invalid.Of(fault.Errorf("%.200q is not a real path", path).Hint("give it in full, with no links in it"))
	}
	for _, name := range above(path) {
		folder, err := look(name)
		if err != nil || !folder.is(unix.S_IFDIR) {
			return false, nil //nolint:nilerr // what this process cannot see is not there
		}
		if !folder.permits(peer, unix.X_OK) {
			return false, refusal(peer, "enter", name)
		}
	}
	found, err := look(path)
	return err == nil && !found.is(unix.S_IFLNK), nil
}

// Read refuses a file or folder that holds anything which this process could show to a
// sandbox and the peer cannot read.
func Read(ctx context.Context, peer who.Peer, path string) error {
	if found, err := Find(peer, path); err != nil {
		return err
	} else if !found {
		return fault.NotFound.Of(fault.Errorf("the service sees no folder at %s", escape.Line(path)).
			Hint("give a path with no links in it; the system unit sees nothing under /home, and has a /tmp of its own"))
	}
	seen := 0
	return filepath.WalkDir(path, func(name string, _ fs.DirEntry, listing error) error {
		if seen++; seen > maxEntries {
			return fault.TooLarge.Of(fault.Errorf("%s holds over %d files", escape.Line(path), maxEntries).Hint("work in a narrower folder"))
		}
		f, err := look(name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return fmt.Errorf("cannot tell who may read %s: %w", escape.Line(name), err)
		case f.is(unix.S_IFLNK): // it is followed inside the sandbox
			return nil
		case listing == nil && f.readable(peer) || !f.withinOurReach() && !f.is(unix.S_IFDIR):
			return context.Cause(ctx)
		case !f.withinOurReach():
			return fs.SkipDir
		case listing != nil:
			return fmt.Errorf("cannot tell who may read what %s holds: %w", escape.Line(name), listing)
		}
		return refusal(peer, "read", name)
	})
}

// Write refuses unless the peer could make, replace or remove the file at a path in root.
func Write(peer who.Peer, root, path string) error {
	holder, err := look(root)
	if err != nil {
		return err
	}
	entry, exists := holder, true
	if path != root {
		// An apply follows no link, and makes the folders that are missing.
		for name := range strings.SplitSeq(strings.TrimPrefix(path, root+"/"), "/") {
			holder = entry
			entry, err = look(holder.path + "/" + name)
			if exists = !errors.Is(err, fs.ErrNotExist); err != nil && exists {
				return err
			}
			if !exists || !entry.is(unix.S_IFDIR) {
				break
			}
		}
	}
	switch {
	case !holder.permits(peer, unix.W_OK|unix.X_OK):
		return refusal(peer, "write", holder.path)
	case !exists || entry.Uid == peer.UID:
	case holder.Mode&unix.S_ISVTX != 0 && holder.Uid != peer.UID:
		return refusal(peer, "replace", entry.path)
	// What an apply made belongs to the folder's owner, and whoever writes the folder can replace it.
	case !entry.permits(peer, unix.W_OK) && (entry.is(unix.S_IFDIR) || entry.Uid != holder.Uid):
		return refusal(peer, "write", entry.path)
	}
	return nil
}

// readable counts a file of the peer's own, whose mode they can change.
func (f file) readable(peer who.Peer) bool {
	if f.is(unix.S_IFDIR) {
		return f.permits(peer, unix.R_OK|unix.X_OK) || f.Uid == peer.UID
	}
	return f.Uid == peer.UID || f.permits(peer, unix.R_OK)
}

// withinOurReach reports whether a sandbox of this process's could get at the file.
func (f file) withinOurReach() bool {
	return int(f.Uid) == os.Getuid() || unix.Access(f.path, unix.R_OK) == nil || f.is(unix.S_IFDIR) && unix.Access(f.path, unix.X_OK) == nil
}
