package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"agent-supervisor/internal/fault"
)

// Unpack puts what Pack made of source at target or, if that is a folder, in it. It
// trusts nothing in the archive. Folders that are there already keep their mode.
func Unpack(from io.Reader, side Side, source, target string, skipped func(name string)) error {
	u := unpacker{Reader: tar.NewReader(cutReader{from})}
	name, top, err := u.next()
	if err != nil {
		return err
	}
	if name != "." || top.Kind == "other" {
		return malformed(name)
	}
	parent, err := place(side, source, target, &top)
	if err != nil {
		return err
	}
	defer parent.Close()
	defer func() {
		for _, l := range u.open {
			l.Close()
		}
	}()
	for err = u.put(parent, ".", top); err == nil; {
		var info Info
		if name, info, err = u.next(); err == io.EOF { //nolint:errorlint // the archive's own end
			return u.leaveUntil("")
		} else if err != nil {
			break
		}
		if err = u.leaveUntil(path.Dir(name)); err != nil {
			break
		}
		switch {
		case len(u.open) == 0 || len(u.open) > maxDepth || name == "." || info.Name == ".." || path.Clean(name) != name:
			err = malformed(name)
		case info.Kind == "other":
			skipped(name)
		default:
			err = u.put(u.open[len(u.open)-1], name, info)
		}
	}
	return err
}

func malformed(name string) error { return fmt.Errorf("the archive has %.200q out of place", name) }

// place returns the folder that the source goes in, and names it there.
func place(side Side, source, target string, top *Info) (Folder, error) {
	dir, base := split(target)
	parent, err := side(dir)
	if errors.Is(err, fs.ErrNotExist) && strings.HasSuffix(target, "/") && top.Kind == "folder" {
		dir, base = split(strings.TrimRight(target, "/"))
		parent, err = side(dir)
	}
	if err != nil {
		return nil, fault.Wrap(err).Hint("copy to a folder that exists")
	}
	top.Name = base
	// If this fails, the name is free, or the write says what is wrong.
	switch there, _ := parent.Stat(base); {
	case there.Kind == "link" && top.Kind != "link": // which an earlier copy may have made
		parent.Close()
		return nil, fault.Errorf("%s is a link, which a copy does not follow", target).Hint("remove it or, for the folder that it leads to, end it with /")
	case there.Kind != "folder":
		return parent, nil
	}
	defer parent.Close()
	if top.Name = path.Base(source); top.Name == ".." || top.Name == "/" {
		top.Name = "."
	}
	return parent.Open(base)
}

type unpacker struct {
	*tar.Reader
	open []level // from the top down to the last folder
}

type level struct {
	Folder
	parent Folder
	name   string // in the archive
	info   Info
	made   bool
}

func (u *unpacker) next() (string, Info, error) {
	h, err := u.Next()
	if err != nil {
		return "", Info{}, err
	}
	info := Info{Name: path.Base(h.Name), Kind: "other", Size: h.Size, Mode: fs.FileMode(h.Mode).Perm(), ModTime: h.ModTime, Target: h.Linkname}
	switch h.Typeflag {
	case tar.TypeReg:
		info.Kind = "file"
	case tar.TypeDir:
		info.Kind = "folder"
	case tar.TypeSymlink:
		info.Kind = "link"
	}
	return h.Name, info, nil
}

// leaveUntil finishes the open folders that lie below the one with this name.
func (u *unpacker) leaveUntil(name string) (err error) {
	for err == nil && len(u.open) > 0 && u.open[len(u.open)-1].name != name {
		last := u.open[len(u.open)-1]
		u.open = u.open[:len(u.open)-1]
		if last.Close(); last.made {
			err = last.parent.SetMode(last.info)
		}
	}
	return err
}

func (u *unpacker) put(parent Folder, name string, info Info) error {
	there, err := parent.Stat(info.Name)
	free := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !free:
		return err
	case !free && (there.Kind == "folder") != (info.Kind == "folder"):
		shown := name
		if name == "." {
			shown = info.Name
		}
		return fault.Errorf("cannot replace the %s %s with a %s", strings.Replace(there.Kind, "other", "special file", 1), shown, info.Kind).
			Hint("remove it, or copy to another place")
	case info.Kind == "file":
		return parent.Write(info, u)
	case info.Kind == "link":
		if !free {
			if err := parent.Remove(info.Name); err != nil {
				return err
			}
		}
		return parent.Symlink(info)
	case free:
		if err := parent.Mkdir(info.Name); err != nil {
			return err
		}
	}
	folder, err := parent.Open(info.Name)
	if err == nil {
		u.open = append(u.open, level{folder, parent, name, info, free})
	}
	return err
}
