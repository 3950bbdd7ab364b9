package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/locate"
	"agent-supervisor/internal/stricttoml"
)

// Load reads the configuration at an absolute path, with the policies and
// instructions that it names. The path "" gives the built-in defaults.
func Load(path string) (*Config, error) { return load(path, stricttoml.ReadFile) }

// Restore rebuilds a configuration from the Path and Sources of an earlier one.
func Restore(path string, sources map[string][]byte) (*Config, error) {
	return load(path, func(name string) ([]byte, error) {
		if data, ok := sources[name]; ok {
			return data, nil
		}
		return nil, &fs.PathError{Op: "restore", Path: name, Err: fs.ErrNotExist}
	})
}

// SocketPath returns the socket that the configuration at path names. It reads
// no other file and looks past mistakes further down, so that a running service
// can still be reached while its configuration is being edited.
func SocketPath(path string) (string, error) {
	if socket, sure := locate.Socket(path); sure {
		return socket, nil
	}
	l := newLoader(path, stricttoml.ReadFile)
	c, err := l.decode()
	if err != nil && c.StateDir == "" && c.Channels.Socket.Path == "" {
		return "", err
	}
	l.locate(c)
	return c.Channels.Socket.Path, l.err
}

func load(path string, read func(string) ([]byte, error)) (*Config, error) {
	l := newLoader(path, read)
	c, err := l.decode()
	if err != nil {
		return nil, err
	}
	l.locate(c)
	if err := c.resolve(l); err != nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(path, "built-in configuration"), err)
	}
	return c, nil
}

// A loader reads the files of one configuration and makes its paths absolute.
type loader struct {
	path    string
	from    func(string) ([]byte, error)
	sources map[string][]byte
	err     error // the first path that could not be made absolute
}

func newLoader(path string, read func(string) ([]byte, error)) *loader {
	return &loader{path: path, from: read, sources: map[string][]byte{}}
}

// read reads each file once, so that Sources is exactly what was loaded.
func (l *loader) read(path string) ([]byte, error) {
	if data, ok := l.sources[path]; ok {
		return data, nil
	}
	data, err := l.from(path)
	if err == nil {
		l.sources[path] = data
	}
	return data, err
}

func (l *loader) decode() (*Config, error) {
	c := &Config{Path: l.path, Sources: l.sources}
	if l.path == "" {
		return c, nil
	}
	data, err := l.read(l.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return c, fault.Errorf("there is no configuration at %s", l.path).Hint("correct the path, or write one with: supervisor init")
	case err != nil:
		return c, err
	}
	err = stricttoml.Decode(l.path, data, c)
	if err == nil && c.People == nil && hasPeopleTable(data) {
		c.People = map[string]Person{}
	}
	return c, err
}

// locate fills in where the state and the socket are.
func (l *loader) locate(c *Config) {
	var err error
	c.StateDir, c.Channels.Socket.Path, err = locate.Places(l.path, c.StateDir, c.Channels.Socket.Path)
	l.err = cmp.Or(l.err, err)
}

// absolute expands ~ and starts a relative path at the configuration file.
func (l *loader) absolute(path *string) {
	var err error
	*path, err = locate.Absolute(l.path, *path)
	l.err = cmp.Or(l.err, err)
}
