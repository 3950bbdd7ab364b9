package audit

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// markerFormat names a marker: a writer's id, and a record before which all
// of that writer's commands have results.
const markerFormat = "writer-%s-%d"

// writer tells other processes that this one has commands under way. It holds
// a lock on an empty marker file, which the kernel lets go however the process
// ends. A marker that nobody holds therefore belongs to a dead writer.
type writer struct {
	id      string
	marker  *os.File
	path    string
	running map[string]uint64 // the number of each started record that has no result, by ID
}

// announce makes the marker, before the first started record.
func (w *writer) announce(dir string, from uint64) error {
	if w.marker != nil {
		return nil
	}
	if w.id == "" {
		w.id, w.running = rand.Text()[:10], map[string]uint64{}
	}
	path := filepath.Join(dir, fmt.Sprintf(markerFormat, w.id, from))
	marker, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := flock(marker, unix.LOCK_EX); err != nil {
		return errors.Join(err, marker.Close())
	}
	w.marker, w.path = marker, path
	return nil
}

func (w *writer) track(r *Record) {
	switch {
	case r.opens():
		w.running[r.ID] = r.Seq
	case r.closes():
		delete(w.running, r.ID)
	}
}

// advance moves the marker up to the oldest running command, or else to next,
// so that a search after a crash reads little of the log.
func (w *writer) advance(dir string, next uint64) error {
	if len(w.running) == 0 {
		return w.retire()
	}
	from := min(next, slices.Min(slices.Collect(maps.Values(w.running))))
	path := filepath.Join(dir, fmt.Sprintf(markerFormat, w.id, from))
	err := os.Rename(w.path, path)
	if errors.Is(err, fs.ErrNotExist) { // the folder was emptied or replaced
		return errors.Join(w.retire(), w.announce(dir, from))
	}
	if err == nil {
		w.path = path
	}
	return err
}

// retire lets go of the marker, and leaves it only if commands lack results.
func (w *writer) retire() error {
	if w.marker == nil {
		return nil
	}
	var err error
	if len(w.running) == 0 {
		err = removeIfThere(w.path)
	}
	err = errors.Join(err, flock(w.marker, unix.LOCK_UN), w.marker.Close())
	w.marker = nil
	return err
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RecordInterrupted adds an interrupted record for each started record that
// has no result and whose writer is dead or closed, and returns how many it
// added. It reads no records unless such a writer exists.
func (l *Log) RecordInterrupted() (int, error) {
	entries, err := os.ReadDir(l.dir)
	if err != nil {
		return 0, l.explain(err)
	}
	total := 0
	for _, entry := range entries {
		var id string
		var from uint64
		name := strings.ReplaceAll(entry.Name(), "-", " ")
		if _, err := fmt.Sscanf(name, "writer %s %d", &id, &from); err != nil || from == 0 {
			continue
		}
		n, err := l.closeOut(filepath.Join(l.dir, entry.Name()), id, from)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}

// closeOut records the unfinished commands of one writer, if it is dead.
// Taking its marker's lock keeps a second process from doing the same.
func (l *Log) closeOut(path, id string, from uint64) (int, error) {
	var marker *os.File
	// Under the folder's lock, since a live writer locks its marker under it.
	err := l.change(func() error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := flock(f, unix.LOCK_EX|unix.LOCK_NB); err != nil {
			return errors.Join(err, f.Close())
		}
		marker = f
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer marker.Close()
	started, err := unfinished(l.dir, id, from)
	if err != nil {
		return 0, err
	}
	for i, r := range started {
		if err := l.Append(interruption(r)); err != nil {
			return i, err
		}
	}
	return len(started), l.explain(removeIfThere(path))
}

// unfinished returns a writer's started records that nothing has closed.
func unfinished(dir, writer string, from uint64) ([]Record, error) {
	open := map[string]Record{}
	for r, err := range Query(dir, Filter{After: from - 1}) {
		switch {
		case errors.Is(err, ErrDamaged):
		case err != nil:
			return nil, err
		case r.opens() && r.Writer == writer:
			open[r.ID] = r
		case r.closes():
			delete(open, r.ID)
		}
	}
	return slices.SortedFunc(maps.Values(open), func(a, b Record) int { return cmp.Compare(a.Seq, b.Seq) }), nil
}

func interruption(started Record) Record {
	r := Record{
		Event: EventInterrupted, ID: started.ID, Parent: started.Parent,
		Agent: started.Agent, Channel: started.Channel, Sender: started.Sender,
		Session: started.Session, Trust: started.Trust, Person: started.Person, Task: started.Task,
		Tool: started.Tool, Command: started.Command, Rule: started.Rule, Policy: started.Policy,
		Reason: fmt.Sprintf("the supervisor stopped before it recorded a result for record %d", started.Seq),
	}
	if started.Event == EventTask {
		r.Event, r.Status, r.Model = EventTask, TaskInterrupted, started.Model
	}
	return r
}
