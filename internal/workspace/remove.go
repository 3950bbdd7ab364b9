package workspace

import (
	"io/fs"
	"path/filepath"
)

// RemoveAll removes a folder that a sandbox has written, whatever the modes and
// the depth in it. It follows no link there.
func RemoveAll(path string) error {
	parent, err := openFolder(filepath.Dir(path), true)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	defer parent.close()
	return parent.removeAll(filepath.Base(path))
}
