package workspace

import (
	"slices"
	"strings"
)

// A side calls do with the folder that holds p, as [folder.at] does.
type side func(p Path, do func(dir *folder, name string) error) error

func (all parts) staged(p Path, do func(dir *folder, name string) error) error {
	in, name := all.of(p)
	return in.upper.at(name, do)
}

func (all parts) real(p Path, do func(dir *folder, name string) error) error {
	in, name := all.of(p)
	return in.host.at(name, do)
}

// A cursor is a side for paths that come in order. It keeps open the folders that
// lead to the last one.
type cursor struct {
	parts
	layer func(*part) *folder
	in    *part
	names []string
	open  []*folder
}

func (all parts) cursors() (host, upper *cursor) {
	return &cursor{parts: all, layer: func(p *part) *folder { return p.host }}, &cursor{parts: all, layer: func(p *part) *folder { return p.upper }}
}

func (c *cursor) at(p Path, do func(dir *folder, name string) error) error {
	in, name := c.of(p)
	names, shared := strings.Split(string(name), "/"), 0
	for in == c.in && shared < min(len(c.names), len(names)-1) && c.names[shared] == names[shared] {
		shared++
	}
	c.backTo(shared)
	dir := c.layer(in)
	if c.in = in; shared > 0 {
		dir = c.open[shared-1]
	}
	for _, name := range names[shared : len(names)-1] {
		var err error
		if dir, err = dir.sub(name); err != nil {
			return err
		}
		c.names, c.open = append(c.names, name), append(c.open, dir)
	}
	return do(dir, names[len(names)-1])
}

func (c *cursor) backTo(depth int) {
	for _, dir := range slices.Backward(c.open[depth:]) {
		dir.close()
	}
	c.names, c.open = c.names[:depth], c.open[:depth]
}

func (c *cursor) close() { c.backTo(0) }

// find gives the zero stamp for what is missing or out of reach.
func (at side) find(p Path) (s stamp) {
	_ = at(p, func(dir *folder, name string) (err error) {
		s, err = dir.stat(name)
		return err
	})
	return s
}

func (at side) read(p Path, limit int64) (data []byte, err error) {
	err = at(p, func(dir *folder, name string) (err error) {
		data, err = dir.read(name, limit)
		return err
	})
	return data, err
}
