package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"net/http"
	"path"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

const (
	filesystemService = "/filesystem.Filesystem/"
	maxEntries        = 100_000
)

// A fileRequest is any of those about a name.
type fileRequest struct {
	Path, Source, Destination string
	Depth                     uint32
}

type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type,omitempty"`
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner,omitempty"`
	Group       string    `json:"group,omitempty"`
	Modified    time.Time `json:"modifiedTime"`
	Target      string    `json:"symlinkTarget,omitempty"`
}

type oneEntry struct {
	Entry entry `json:"entry"`
}

type entries struct {
	Entries []entry `json:"entries,omitempty"`
}

// entryOf gives a link the type of what it leads to, as the SDKs expect.
func entryOf(name string, info core.FileInfo) entry {
	types := map[string]string{"file": "FILE_TYPE_FILE", "folder": "FILE_TYPE_DIRECTORY", "link": "FILE_TYPE_SYMLINK"}
	modes := map[string]fs.FileMode{"folder": fs.ModeDir, "link": fs.ModeSymlink}
	e := entry{
		Name: path.Base(name), Type: types[cmp.Or(info.TargetKind, info.Kind)], Path: name, Size: info.Size, Mode: uint32(info.Mode),
		Permissions: (info.Mode | modes[info.Kind]).String(), Modified: info.ModTime.UTC(), Target: info.Target,
	}
	if e.Target != "" && !path.IsAbs(e.Target) {
		e.Target = path.Join(path.Dir(name), e.Target)
	}
	if config.Inside(name, config.E2BHome) || config.Inside(name, "/tmp") { // the rest is the host's
		e.Owner, e.Group = config.E2BUser, config.E2BUser
	}
	return e
}

func (c *Channel) addFilesystem(mux *http.ServeMux) {
	unary(mux, filesystemService+"Stat", func(ctx context.Context, in *fileRequest) (oneEntry, error) {
		return c.stat(ctx, calls.HomePath(in.Path))
	})
	unary(mux, filesystemService+"MakeDir", func(ctx context.Context, in *fileRequest) (oneEntry, error) {
		name := calls.HomePath(in.Path)
		info, err := calls.Mkdir.Call(ctx, c.monitor, proven(ctx, name))
		return oneEntry{entryOf(name, info)}, err
	})
	unary(mux, filesystemService+"Remove", func(ctx context.Context, in *fileRequest) (empty, error) {
		if in.Path == "" { // which would be the whole home
			return empty{}, errNoPath
		}
		_, err := calls.Remove.Call(ctx, c.monitor, proven(ctx, calls.HomePath(in.Path)))
		if fault.KindOf(err) == fault.NotFound {
			err = nil
		}
		return empty{}, err
	})
	unary(mux, filesystemService+"Move", c.move)
	unary(mux, filesystemService+"ListDir", func(ctx context.Context, in *fileRequest) (list entries, _ error) {
		err := c.listDir(ctx, calls.HomePath(in.Path), in.Depth, &list)
		return list, err
	})
	c.addWatching(mux)
}

func (c *Channel) stat(ctx context.Context, name string) (oneEntry, error) {
	info, err := calls.Stat.Call(ctx, c.monitor, proven(ctx, name))
	return oneEntry{entryOf(name, info)}, err
}

// move makes the folder of the new name if that is what is missing.
func (c *Channel) move(ctx context.Context, in *fileRequest) (oneEntry, error) {
	from, to := calls.HomePath(in.Source), calls.HomePath(in.Destination)
	info, err := calls.Rename.Call(ctx, c.monitor, proven(ctx, [2]string{from, to}))
	if fault.KindOf(err) == fault.NotFound {
		if _, missing := c.stat(ctx, from); missing != nil {
			return oneEntry{}, err
		}
		if _, err = calls.Mkdir.Call(ctx, c.monitor, proven(ctx, path.Dir(to))); err == nil {
			info, err = calls.Rename.Call(ctx, c.monitor, proven(ctx, [2]string{from, to}))
		}
	}
	return oneEntry{entryOf(to, info)}, err
}

// listDir follows no link below the folder.
func (c *Channel) listDir(ctx context.Context, dir string, depth uint32, list *entries) error {
	infos, err := calls.ReadDir.Call(ctx, c.monitor, proven(ctx, dir))
	for _, info := range infos {
		name := path.Join(dir, info.Name)
		if list.Entries = append(list.Entries, entryOf(name, info)); len(list.Entries) > maxEntries {
			return fault.TooLarge.Of(fault.Errorf("the listing has over %d names", maxEntries).Hint("list a smaller folder, or less deep"))
		}
		if info.Kind == "folder" && depth > 1 {
			if err := c.listDir(ctx, name, depth-1, list); err != nil && fault.KindOf(err) != fault.NotFound {
				return err
			}
		}
	}
	return err
}
