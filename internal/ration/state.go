package ration

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/audit"
)

const (
	stateName    = "usage.json"
	stateVersion = 1
	// measureEvery bounds how long an estimate can drift from the disk.
	measureEvery = time.Hour
)

// state is the account up to a record. Its file only spares reading the log again, so
// one that is missing, damaged or of another version is worked out anew.
type state struct {
	Version int    `json:"version"`
	Seq     uint64 `json:"seq"`
	// Size is what the folder took when it was Measured, and an estimate of all since.
	Size     int64          `json:"size"`
	Measured time.Time      `json:"measured"`
	Senders  map[string]use `json:"senders"`
}

// Open returns the Book of a log that is open, or nil if that has no bound.
func Open(o Options) *Book {
	if o.MaxSize == 0 {
		return nil
	}
	b := &Book{options: o, promised: map[string]int64{}, refused: map[string]*refusals{}}
	var last uint64
	for r, err := range audit.Query(o.Dir, audit.Filter{Last: 1, Brief: true}) {
		if err == nil {
			last = r.Seq
		}
	}
	data, _ := os.ReadFile(filepath.Join(o.Dir, stateName))
	if json.Unmarshal(data, &b.state) != nil || b.Version != stateVersion || b.Senders == nil || b.Seq > last {
		b.state = state{Version: stateVersion, Senders: map[string]use{}}
	}
	// What is older than four memories has faded to a fiftieth.
	for r, err := range audit.Query(o.Dir, audit.Filter{After: b.Seq, Since: time.Now().Add(-4 * memory)}) {
		if err != nil {
			continue // the folder is measured all the same
		}
		if r.Event == audit.EventPruned {
			b.Measured = time.Time{}
		}
		last = max(last, r.Seq)
		r.Prev, r.Hash = "", "" // they are in the framing
		b.charge(senderOf(r), sizeOf(r), r.Time)
	}
	b.Seq, b.loaded = last, last
	return b
}

// Written hears of each record that this process has written.
func (b *Book) Written(r audit.Record) {
	if b == nil || r.Seq <= b.loaded {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.Event == audit.EventPruned {
		b.Measured = time.Time{}
	}
	b.unseen += int64(max(r.Seq, b.Seq)-b.Seq) - 1
	b.Seq = max(r.Seq, b.Seq)
}

// Save stores the account, unless it lacks another process's records.
func (b *Book) Save() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	now := time.Now()
	maps.DeleteFunc(b.Senders, func(sender string, _ use) bool { return b.usedBy(sender, now) < framing })
	data, err := json.Marshal(b.state)
	whole := b.unseen == 0
	b.mu.Unlock()
	if err != nil || !whole {
		return err
	}
	file, err := os.CreateTemp(b.options.Dir, stateName+".")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), filepath.Join(b.options.Dir, stateName))
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// measure replaces the estimate, if that is old or if it must. Others write meanwhile.
func (b *Book) measure(must bool) {
	if !b.measuring.TryLock() {
		return
	}
	defer b.measuring.Unlock()
	b.mu.Lock()
	before, due := b.Size, must || time.Since(b.Measured).Abs() > measureEvery
	if due {
		b.Measured = time.Now()
	}
	b.mu.Unlock()
	if !due {
		return
	}
	size := Measure(b.options.Dir)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Size += size - before
}

// Measure returns what a log's folder takes, with each file in whole blocks.
func Measure(dir string) (size int64) {
	_ = filepath.WalkDir(dir+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // retention may be at work
		}
		if info, err := entry.Info(); err == nil {
			size += inBlocks(info.Size())
		}
		return nil
	})
	return size
}
