// Package rulebook keeps the text of each set of rules that has been in force, under the
// hash by which records name it, and a list of when each came into force.
//
// They lie in the folder "policies" of the audit log, and retention leaves them.
package rulebook

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

const (
	folderName  = "policies"
	historyName = "history"
	version     = 1
)

// An Entry says that an agent's rules have been these since a time.
type Entry struct {
	Version int `json:"v"`
	// Hash is the SHA-256 of their text.
	Hash  string    `json:"id"`
	Time  time.Time `json:"time"`
	Agent string    `json:"agent"`
	// Here marks the rules of the folders' agents that start from Agent, with this Policy.
	Here   bool   `json:"here,omitempty"`
	Policy string `json:"policy"`
}

// Follows reports whether e takes the place of an earlier entry.
func (e Entry) Follows(earlier Entry) bool {
	return e.Agent == earlier.Agent && e.Here == earlier.Here && (!e.Here || e.Policy == earlier.Policy)
}

// textOf returns an agent's policy and network rules.
func textOf(agent *config.Agent) string {
	text := agent.Policy.Text()
	if !agent.HasNetwork() {
		return text
	}
	type rule struct {
		Host         string   `toml:"host"`
		Port         int      `toml:"port,omitempty"`
		Methods      []string `toml:"methods,omitempty"`
		Paths        []string `toml:"paths,omitempty"`
		Credential   string   `toml:"credential,omitempty"`
		Upstream     string   `toml:"upstream,omitempty"`
		CAFile       string   `toml:"ca_file,omitempty"`
		Programs     []string `toml:"programs,omitempty"`
		Decision     string   `toml:"decision,omitempty"`
		Protocol     string   `toml:"protocol,omitempty"`
		EncodedSlash string   `toml:"encoded_slash,omitempty"`
		CA           string   `toml:"-"`
	}
	network := struct {
		Network string `toml:"network"`
		Egress  []rule `toml:"egress,omitempty"`
	}{Network: agent.Network}
	for _, e := range agent.Egress {
		network.Egress = append(network.Egress, rule(e)) // so that a new key cannot be left out
	}
	written, _ := toml.Marshal(network) // always encodes
	return text + "\n# ==== The agent's network ====\n" + string(written)
}

func hashOf[T string | []byte](text T) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// A Book takes note of rules at once, and writes them when it is told to.
type Book struct {
	dir string

	mu      sync.Mutex
	unsaved []page
}

type page struct {
	Entry
	text string
}

// New returns the Book of the audit log in a folder. It touches nothing.
func New(auditDir string) *Book { return &Book{dir: filepath.Join(auditDir, folderName)} }

// Note returns the hash of an agent's rules, which are in force from now on.
func (b *Book) Note(agent *config.Agent) string {
	text := textOf(agent)
	base, folder := config.SplitAgent(agent.Name)
	entry := Entry{version, hashOf(text), time.Now().UTC(), base, folder != "", agent.Policy.Name()}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsaved = append(b.unsaved, page{entry, text})
	return entry.Hash
}

// Save puts on disk all that was noted. It must come before a record that names any of it.
func (b *Book) Save() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unsaved) == 0 {
		return nil
	}
	if err := b.save(); err != nil {
		return fault.Errorf("cannot keep the policy's text: %w", err).Hintf("make room in %s, and let this user write there", b.dir)
	}
	b.unsaved = nil
	return nil
}

func (b *Book) save() error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(b.dir, historyName), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// Other processes keep the same book.
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	defer func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }() // a child before its exec would hold it
	history, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	stored := len(history)
	for _, p := range b.unsaved {
		path := filepath.Join(b.dir, p.Hash)
		if _, err := os.Lstat(path); err != nil {
			if err := replaceFile(path, []byte(p.text)); err != nil {
				return err
			}
		}
		if last := latest(history, p.Entry); last.Hash != p.Hash || last.Policy != p.Policy {
			if len(history) > 0 && !bytes.HasSuffix(history, []byte("\n")) { // torn by a crash
				history = append(history, '\n')
			}
			line, _ := json.Marshal(p.Entry) // always encodes
			history = append(append(history, line...), '\n')
		}
	}
	if len(history) == stored {
		return nil
	}
	if _, err := file.Write(history[stored:]); err != nil {
		return err
	}
	return errors.Join(file.Sync(), syncFolder(b.dir), syncFolder(filepath.Dir(b.dir)))
}

// latest returns the entry that next would follow. It decodes no more than it must.
func latest(history []byte, next Entry) Entry {
	for _, line := range slices.Backward(bytes.Split(history, []byte("\n"))) {
		if e, ok := parseEntry(line); ok && next.Follows(e) {
			return e
		}
	}
	return Entry{}
}

func parseEntry(line []byte) (e Entry, ok bool) {
	ok = json.Unmarshal(line, &e) == nil && e.Version == version && len(e.Hash) == 2*sha256.Size && strings.Trim(e.Hash, hexDigits) == ""
	return e, ok
}

const hexDigits = "0123456789abcdef"

// replaceFile leaves the old content or the new after a crash, never a part.
func replaceFile(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}

func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// History lists the entries of the audit log in a folder, the oldest first.
func History(auditDir string) (entries []Entry, _ error) {
	data, err := os.ReadFile(filepath.Join(auditDir, folderName, historyName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the history of policies: %w", err)
	}
	for line := range bytes.Lines(data) {
		if e, ok := parseEntry(line); ok {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// Text returns the rules of the one entry among some whose hash starts with prefix, and
// that hash in full.
func Text(auditDir string, among []Entry, prefix string) (hash, text string, _ error) {
	const shortest, where = 6, "give a record's policy, or a hash from: supervisor policy history"
	if prefix = strings.ToLower(prefix); len(prefix) < shortest || strings.Trim(prefix, hexDigits) != "" {
		return "", "", fault.Invalid.Of(fault.Errorf("%.80q is not %d or more of a hash's hex digits", prefix, shortest).Hint(where))
	}
	for _, e := range among {
		if strings.HasPrefix(e.Hash, prefix) {
			if hash != "" && hash != e.Hash {
				return "", "", fault.Invalid.Of(fault.Errorf("more than one hash starts with %s", prefix).Hint("give more of it"))
			}
			hash = e.Hash
		}
	}
	if hash == "" {
		return "", "", fault.NotFound.Of(fault.Errorf("no policy with the hash %.80s has been in force", prefix).Hint(where))
	}
	path := filepath.Join(auditDir, folderName, hash)
	data, err := os.ReadFile(path)
	if err == nil && hashOf(data) != hash {
		err = fmt.Errorf("%s was changed, and no longer has that hash", path)
	}
	if err != nil {
		return "", "", fault.Errorf("cannot show the policy: %w", err).Hint("take the file from a backup")
	}
	return hash, string(data), nil
}
