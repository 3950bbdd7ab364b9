package review

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

const (
	ledgerName    = "accepted.json"
	ledgerVersion = 1
)

// A Ledger is the service's account of what a person has accepted. It lives in
// the state folder, so that a restart changes nothing.
type Ledger struct {
	Version int `json:"version"`
	// Layers is the accepted configuration, and then each held one that also
	// narrowed something. What all of them permit is in force.
	Layers []Snapshot `json:"layers"`
	// Held is the latest configuration, if it widens.
	Held *Held `json:"held,omitempty"`

	stateDir string
}

// A Snapshot is the files of a configuration as they were read.
type Snapshot struct {
	Path    string            `json:"path"`
	Sources map[string][]byte `json:"sources"`
}

// Held is a proposal and what became of it.
type Held struct {
	Proposal Proposal `json:"proposal"`
	Rejected bool     `json:"rejected,omitempty"`
}

// A Proposal is a change that waits for a person.
type Proposal struct {
	// ID is a digest of the files, so it names this content and no other.
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Config  string    `json:"config"`
	Changes Changes   `json:"changes"`
}

// Summary is the proposal in one line.
func (p *Proposal) Summary() string {
	wider := p.Changes.With(Widens)
	summary := "a change of policy is waiting, held because it widens"
	if len(wider) > 0 {
		summary += fmt.Sprintf(" %.100s", wider[0])
	}
	if len(wider) > 1 {
		summary += fmt.Sprintf(" and %d more", len(wider)-1)
	}
	return summary
}

// Command is what accepts the proposal.
func (p *Proposal) Command() string { return "supervisor policy accept " + p.ID }

func idOf(cfg *config.Config) string {
	digest := sha256.New()
	fmt.Fprintf(digest, "%q", cfg.Path)
	for _, path := range slices.Sorted(maps.Keys(cfg.Sources)) {
		fmt.Fprintf(digest, "%q%q", path, cfg.Sources[path])
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:10])
}

// Read returns the ledger in a state folder, which is empty if there is none.
func Read(stateDir string) (*Ledger, error) {
	l := &Ledger{Version: ledgerVersion, stateDir: stateDir}
	data, err := os.ReadFile(l.path())
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err == nil {
		err = json.Unmarshal(data, l)
	}
	if err == nil && (l.Version != ledgerVersion || len(l.Layers) == 0) {
		err = errors.New("it is damaged, or from a later version")
	}
	if err != nil {
		return nil, l.unusable(err)
	}
	return l, nil
}

func (l *Ledger) path() string { return filepath.Join(l.stateDir, ledgerName) }

func (l *Ledger) unusable(err error) error {
	return fault.Errorf("cannot tell which configuration was accepted: %w", err).
		Hintf("check the configuration yourself, remove %s, and start the service, which then accepts what it finds", l.path())
}

// Update lets change alter the ledger while no other process or goroutine can,
// and stores the outcome unless it fails.
func Update(stateDir string, change func(*Ledger) error) error {
	lock, err := os.OpenFile(filepath.Join(stateDir, ledgerName+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("cannot lock %s: %w", lock.Name(), err)
	}
	l, err := Read(stateDir)
	if err != nil {
		return err
	}
	before, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := change(l); err != nil {
		return err
	}
	after, err := json.Marshal(l)
	if err != nil || slices.Equal(before, after) {
		return err
	}
	if err := replaceFile(l.path(), after); err != nil {
		return fault.Errorf("cannot store what was accepted: %w", err).Hint("make room in the state folder, and try again")
	}
	return nil
}

// replaceFile leaves the old content or the new after a crash, never a part.
func replaceFile(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Waiting returns the proposal that waits for a person, or nil.
func (l *Ledger) Waiting() *Proposal {
	if l.Held == nil || l.Held.Rejected {
		return nil
	}
	return &l.Held.Proposal
}

func (l *Ledger) inForce() (*config.Config, error) {
	var all *config.Config
	for _, layer := range l.Layers {
		cfg, err := config.Restore(layer.Path, layer.Sources)
		if err != nil {
			return nil, l.unusable(err)
		}
		cfg.StateDir = l.stateDir // The folder may have been moved.
		if all != nil {
			cfg = Stricter(all, cfg)
		}
		all = cfg
	}
	return all, nil
}

// Offer takes in the configuration now on disk. It returns the one to put in
// force, and how next differs from what was. If next widens, it is held.
func (l *Ledger) Offer(next *config.Config) (*config.Config, Changes, error) {
	snapshot := Snapshot{next.Path, next.Sources}
	old, err := l.inForce()
	if err != nil {
		return nil, nil, err
	}
	changes, both := Changes{}, next
	if old != nil {
		changes, both = compare(old, next)
	}
	switch id := idOf(next); {
	case len(changes.With(Widens)) == 0:
		l.Layers, l.Held = []Snapshot{snapshot}, nil
		return next, changes, nil
	case l.Held == nil || l.Held.Proposal.ID != id:
		l.Held = &Held{Proposal: Proposal{id, time.Now().UTC(), next.Path, changes}}
		if len(changes.With(Narrows)) > 0 {
			l.Layers = append(l.Layers, snapshot)
		}
	}
	return both, l.Held.Proposal.Changes, nil
}

// find returns the waiting proposal, if id names it.
func (l *Ledger) find(id string) (*Proposal, error) {
	p := l.Waiting()
	switch {
	case p == nil:
		return nil, fault.New("no change of policy is waiting").Hint("after editing the configuration, run: supervisor reload")
	case p.ID != id:
		return nil, fault.Errorf("the change that waits is %s, not %.40q", p.ID, id).Hint("read it with: supervisor policy proposals")
	}
	return p, nil
}

// Accept makes the waiting proposal the accepted configuration. onDisk must
// still be what was reviewed.
func (l *Ledger) Accept(id string, onDisk *config.Config) (*Proposal, error) {
	p, err := l.find(id)
	if err != nil {
		return nil, err
	}
	if idOf(onDisk) != id {
		return nil, fault.New("the files have changed since this change was reviewed").Hint("review them as they are now with: supervisor reload")
	}
	l.Layers, l.Held = []Snapshot{{onDisk.Path, onDisk.Sources}}, nil
	return p, nil
}

// Reject ends the wait. What the proposal narrowed stays narrowed.
func (l *Ledger) Reject(id string) (*Proposal, error) {
	p, err := l.find(id)
	if err == nil {
		l.Held.Rejected = true
	}
	return p, err
}

// Reopen makes a rejected proposal wait again.
func (l *Ledger) Reopen() {
	if l.Held != nil {
		l.Held.Rejected = false
	}
}
