package sandbox

import (
	"errors"
	"os"
	"strings"
	"testing"
)

// It measures as a user, for whom a folder's mode counts, and as a new sandbox does.
func TestFoldersThatAreHardToWalkCountTowardsALimit(t *testing.T) {
	const hidden = 1 << 20
	long := strings.Repeat(strings.Repeat("d", 200)+"/", 30)
	for name, c := range map[string]struct {
		folder string
		mode   os.FileMode
	}{"plain": {"a/b/", 0o700}, "locked": {"a/b/", 0}, "unlisted": {"a/b/", 0o300}, "unsearched": {"a/b/", 0o600}, "long path": {"a/" + long, 0o700}} {
		err := asHostOwner(func() error {
			dir, err := os.MkdirTemp("", "quota")
			if err != nil {
				return err
			}
			defer func() { _, _ = os.Chmod(dir+"/a", 0o700), os.RemoveAll(dir) }()
			root, err := os.OpenRoot(dir)
			if err != nil {
				return err
			}
			defer root.Close()
			if err := errors.Join(root.MkdirAll(c.folder, 0o700), root.WriteFile(c.folder+"file", make([]byte, hidden), 0o600), root.Chmod("a", c.mode)); err != nil {
				return err
			}
			if size := newQuota(limitHome, dir, hidden).measure(0); size < hidden || size > 2*hidden {
				t.Errorf("%s: the size is %d", name, size)
			}
			info, err := root.Stat("a")
			if err == nil && info.Mode().Perm() != c.mode {
				t.Errorf("%s: the walk left the mode %v", name, info.Mode())
			}
			return err
		})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
