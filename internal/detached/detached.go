// Package detached keeps what is known of detached processes, and their latest output,
// so that both outlast the process and the service.
//
// Each has a file, STATE/processes.v1/ID: a line of JSON with its core.ProcessInfo and
// its result, and then a line with its chunks of output. It is replaced whole.
package detached

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

const (
	folder = "processes.v1"
	// MaxExited is how many processes that have ended are kept.
	MaxExited = 100
	// saveEvery bounds what a crash loses of the output.
	saveEvery = 2 * time.Second
)

// Saved is the first line of a process's file.
type Saved struct {
	Info core.ProcessInfo `json:"info"`
	// Result is nil if the service died first.
	Result *core.Result `json:"result,omitempty"`
}

// A Shelf holds the detached processes of one state folder.
type Shelf struct {
	dir     string
	keeping sync.WaitGroup
	// live holds, by id, each process whose file may not be final yet.
	live sync.Map
}

// New touches nothing until it is used.
func New(stateDir string) *Shelf { return &Shelf{dir: filepath.Join(stateDir, folder)} }

// Keep detaches a process, and keeps its file up to date until it has ended.
func (s *Shelf) Keep(process *core.Process) {
	if !process.Detach() {
		return
	}
	id := process.Info().ID
	s.live.Store(id, process)
	s.save(process, nil)
	s.keeping.Go(func() {
		defer s.live.Delete(id)
		// An idle process costs no wake-up, and a busy one a save now and then.
		printed := make(chan struct{}, 1)
		var saving sync.WaitGroup
		saving.Go(func() {
			for range printed {
				select {
				case <-time.After(saveEvery):
					s.save(process, nil)
				case <-process.Done():
				}
			}
		})
		result, _ := process.Watch(context.Background(), 0, func(core.Chunk) error { // it ends only with the process
			select {
			case printed <- struct{}{}:
			default:
			}
			return nil
		})
		close(printed)
		saving.Wait()
		s.save(process, &result)
		s.prune()
	})
}

// Live returns a detached process that runs, or has only just ended.
func (s *Shelf) Live(id string) (*core.Process, bool) {
	process, ok := s.live.Load(id)
	if !ok {
		return nil, false
	}
	return process.(*core.Process), true
}

// Close waits for the files of the processes that have ended.
func (s *Shelf) Close() error {
	s.keeping.Wait()
	return nil
}

func (s *Shelf) save(process *core.Process, result *core.Result) {
	info := process.Info()
	chunks, err := process.Output()
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	path := filepath.Join(s.dir, info.ID)
	err = cmp.Or(err, encoder.Encode(Saved{info, result}), encoder.Encode(chunks), os.MkdirAll(s.dir, 0o700))
	if err == nil {
		err = os.WriteFile(path+".new", data.Bytes(), 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		slog.Warn("cannot keep a process's output", "id", info.ID, "error", err)
	}
}

func (s *Shelf) prune() {
	entries, _ := os.ReadDir(s.dir) // there are none before the first
	for _, entry := range entries {
		// A full disk or a kill leaves a draft.
		if id, draft := strings.CutSuffix(entry.Name(), ".new"); draft {
			if _, live := s.Live(id); !live {
				_ = os.Remove(filepath.Join(s.dir, entry.Name())) // the next end tries again
			}
		}
	}
	exited := slices.DeleteFunc(s.List(), func(info core.ProcessInfo) bool { return info.State != core.StateExited })
	slices.SortStableFunc(exited, func(a, b core.ProcessInfo) int { return cmp.Or(b.Ended, b.Started).Compare(cmp.Or(a.Ended, a.Started)) })
	for _, info := range exited[min(len(exited), MaxExited):] {
		_ = os.Remove(filepath.Join(s.dir, info.ID)) // the next end tries again
	}
}

// List describes every detached process, running or not.
func (s *Shelf) List() (all []core.ProcessInfo) {
	entries, _ := os.ReadDir(s.dir) // there are none before the first
	for _, entry := range entries {
		if process, ok := s.Live(entry.Name()); ok {
			all = append(all, process.Info())
		} else if saved, err := s.read(entry.Name(), nil); err == nil { // logs reports one that is damaged
			all = append(all, saved.Info)
		}
	}
	return all
}

// Read returns what was kept of a process that has ended.
func (s *Shelf) Read(id string) (saved Saved, chunks []core.Chunk, err error) {
	saved, err = s.read(id, &chunks)
	return saved, chunks, err
}

func (s *Shelf) read(id string, chunks *[]core.Chunk) (saved Saved, err error) {
	unknown := fault.NotFound.Of(fault.Errorf("there is no process %.64q", id).
		Hintf("see the ids with: supervisor ps; only the last %d detached processes are kept after their end", MaxExited))
	if id == "" || strings.ContainsAny(id, "./\x00") || len(id) > 64 {
		return saved, unknown
	}
	file, err := os.Open(filepath.Join(s.dir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return saved, unknown
	} else if err != nil {
		return saved, err
	}
	defer file.Close()
	decoder := json.NewDecoder(file)
	if err = decoder.Decode(&saved); err == nil && chunks != nil {
		err = decoder.Decode(chunks)
	}
	if err != nil {
		return saved, fault.Errorf("%s is damaged: %w", file.Name(), err).Hint("remove it; the audit log has how the process ended")
	}
	saved.Info.ID, saved.Info.State = id, core.StateExited // one that ran when the service died ended with it
	return saved, nil
}
