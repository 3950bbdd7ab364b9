package backup

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

// A Runner copies the folders in runner.Packings, as the user who owns them.
type Runner interface {
	Pack(ctx context.Context, name workspace.Path, take func(io.Reader) error) (workspace.Packed, error)
	RunnerUID() int
}

// A Source is a state folder to back up.
type Source struct {
	StateDir string
	Runner   Runner
	// Sign, if set, signs the log just before it is copied.
	Sign func() error
	// ID and Version go into the manifest.
	ID, Version string
}

// Written describes an archive that is whole.
type Written struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Bytes   int64     `json:"bytes"`
	workspace.Packed
}

type writer struct {
	Source
	*workspace.Packer
	stream *tar.Writer
}

// Write writes an archive. The runner's folders come first and the log is pinned last,
// so that it has the record of every change that the archive holds.
func Write(ctx context.Context, to io.Writer, source Source) (Written, error) {
	state, err := os.Open(source.StateDir)
	if err != nil {
		return Written{}, fault.Errorf("there is no state to back up: %w", err).Hint("check state_dir, or give --config")
	}
	defer state.Close()
	info, err := state.Stat()
	if err != nil {
		return Written{}, err
	}
	manifest := Manifest{
		Format: formatName, Version: formatVersion, ID: source.ID, Created: time.Now().UTC(), Supervisor: source.Version, StateDir: source.StateDir,
		Accounts: []Account{accountOf(ownerOf(info))},
	}
	if stages, err := os.Stat(filepath.Join(source.StateDir, runner.StagesFolder)); err == nil && ownerOf(stages) != ownerOf(info) {
		manifest.Accounts = append(manifest.Accounts, accountOf(ownerOf(stages)))
	}

	counted := &counter{Writer: to}
	buffered := bufio.NewWriterSize(counted, 64<<10)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is valid
	digest := sha256.New()
	w := writer{Source: source, stream: tar.NewWriter(io.MultiWriter(digest, zipped))}
	w.Packer = workspace.NewPacker(ctx, w.stream)
	for _, step := range []func() error{
		func() error {
			text, _ := json.Marshal(manifest) // it always encodes
			return w.text(manifestName, text)
		},
		func() error { return w.Open(state, stateName, 0) },
		func() error { return w.runnersPart(ctx) },
		func() error { return w.monitorsPart(ctx) },
		w.stream.Flush,
		func() error { return w.text(digestName, fmt.Appendf(nil, "%x", digest.Sum(nil))) },
		w.stream.Close, zipped.Close, buffered.Flush,
	} {
		if err := step(); err != nil {
			return Written{}, fmt.Errorf("cannot back up %s: %w", source.StateDir, err)
		}
	}
	return Written{manifest.ID, manifest.Created, counted.n, w.Packed}, nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func (w writer) text(name string, text []byte) error {
	err := w.stream.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(text) + 1), ModTime: time.Now()})
	if err == nil {
		_, err = w.stream.Write(append(text, '\n'))
	}
	return err
}

func (w writer) runnersPart(ctx context.Context) error {
	for _, folder := range slices.Sorted(maps.Keys(runner.Packings())) {
		packed, err := w.Runner.Pack(ctx, inState(folder), func(from io.Reader) error { return w.relay(folder, from) })
		if err != nil {
			return err
		}
		w.Live = append(w.Live, packed.Live...)
		for _, skipped := range packed.LeftOut {
			w.LeaveOut(skipped.Path, skipped.Reason)
		}
		w.Missing += max(packed.Missing-len(packed.LeftOut), 0)
	}
	return nil
}

// relay keeps a runner that lies from naming a file outside a folder of its own, or
// giving one to another user.
func (w writer) relay(folder string, from io.Reader) error {
	entries, buffer := tar.NewReader(bufio.NewReaderSize(from, 64<<10)), make([]byte, 64<<10)
	for {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := strings.TrimSuffix(h.Name, "/")
		if !strings.HasPrefix(name+"/", string(inState(folder))+"/") || filepath.Clean(name) != name || !fits(h) {
			return fmt.Errorf("the runner sent %.200q among the files of %s", h.Name, folder)
		}
		if uid := w.Runner.RunnerUID(); uid != 0 {
			h.Uid = uid
		}
		h.Format = tar.FormatPAX
		if err := w.stream.WriteHeader(h); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(w.stream, entries, buffer); err != nil {
			return err
		}
	}
}

// monitorsPart writes the files as they were at one moment. The folders beside them
// only gain whole files, or have one replaced whole, and are read afterwards.
func (w writer) monitorsPart(ctx context.Context) error {
	var top, log pinned
	defer top.close()
	defer log.close()
	err := top.database(ctx, w.StateDir)
	if err == nil {
		err = top.folder(w.StateDir, passing)
	}
	if err == nil && w.Sign != nil {
		err = w.Sign()
	}
	if err == nil {
		err = log.log(filepath.Join(w.StateDir, auditName))
	}
	if err == nil && log.dir != nil {
		err = w.Open(log.dir, inState(auditName), 0)
	}
	if err == nil {
		err = log.write(w.Packer, inState(auditName))
	}
	if err != nil {
		return err
	}
	return top.write(w.Packer, stateName)
}

// passing reports whether a name in the state folder is copied another way, or not at all.
func passing(entry fs.DirEntry) bool {
	name := entry.Name()
	_, runners := runner.Packings()[name]
	return runners || entry.Type() == fs.ModeSocket || strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, TemporaryPrefix) ||
		isDatabase(name) || holdsNoState(name) || name == auditName
}

func errorUnless(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
