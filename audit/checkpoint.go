package audit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
)

// The files that lie beside the segments.
const (
	checkpointFile = "checkpoint"  // the latest checkpoint
	conflictPrefix = "conflict-"   // a checkpoint that the log stopped matching
	startFile      = "start"       // the last record that retention removed
	privateKeyFile = "signing.key" // signs checkpoints
	publicKeyFile  = "signing.pub" // verifies them
)

// The first line of a signed note says what it states, so that a checkpoint
// cannot be passed off as permission to drop the records before it.
const (
	checkpointTitle = "agent-supervisor audit checkpoint v1"
	startTitle      = "agent-supervisor audit start v1"
	signerName      = "agent-supervisor"
)

// Checkpoint is a signed statement of the hash of one record, and so of all
// the records before it.
type Checkpoint struct {
	Seq  uint64    `json:"seq"`
	Hash string    `json:"hash"`
	Time time.Time `json:"time"`
	// Note is the statement with its signature, in the format of
	// golang.org/x/mod/sumdb/note. It is the text to keep elsewhere.
	Note string `json:"note"`
}

func (c Checkpoint) link() link {
	l := link{seq: c.Seq}
	copy(l.hash[:], c.Hash)
	return l
}

// ParseCheckpoint reads the Note of a checkpoint. It does not check the
// signature; Verify does.
func ParseCheckpoint(text string) (Checkpoint, error) {
	return parseNote(checkpointTitle, text)
}

func parseNote(title, text string) (Checkpoint, error) {
	c := Checkpoint{Note: strings.ReplaceAll(trimSaved(text), "\r\n", "\n") + "\n"}
	var when string
	_, err := fmt.Sscanf(c.Note, title+"\n%d\n%s\n%s\n", &c.Seq, &c.Hash, &when)
	if err == nil {
		c.Time, err = time.Parse(time.RFC3339, when)
	}
	if err != nil || len(c.Hash) != hexLen || c.Seq == 0 || c.Seq >= 1<<62 {
		return Checkpoint{}, fmt.Errorf("not a signed note that begins %q", title)
	}
	return c, nil
}

// trimSaved drops what an editor adds around a text.
func trimSaved(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
}

func readCheckpoint(path string) (Checkpoint, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Checkpoint{}, err
	}
	return ParseCheckpoint(string(data))
}

// LatestCheckpoint returns the checkpoint beside the log in dir, unverified.
// The error is fs.ErrNotExist if none has been signed.
func LatestCheckpoint(dir string) (Checkpoint, error) {
	return readCheckpoint(filepath.Join(dir, checkpointFile))
}

// PublicKey returns the key beside the log in dir that verifies its
// checkpoints. The error is fs.ErrNotExist if none has been signed.
func PublicKey(dir string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dir, publicKeyFile))
	return trimSaved(string(data)), err
}

// Checkpoint applies the retention, syncs the log and signs its end. The log
// does so by itself periodically and in Close.
func (l *Log) Checkpoint() error {
	var signed Checkpoint
	err := l.change(func() error {
		if l.head.seq == 0 {
			return nil
		}
		err := errors.Join(l.keepConflict(), l.prune(), l.writer.advance(l.dir, l.head.seq+1))
		// A checkpoint must never be on disk before the record that it names.
		if syncErr := l.syncNow(); syncErr != nil {
			return errors.Join(err, syncErr)
		}
		var signErr error
		l.signAt = l.head.seq + checkpointRecords
		signed, signErr = l.sign(checkpointFile, checkpointTitle, l.head)
		return errors.Join(err, signErr)
	})
	l.mu.Lock()
	if stop(&l.checkpointTimer); !l.closed && l.head.seq > signed.Seq {
		l.armTimers() // records came meanwhile, or it failed and is tried again
	}
	l.mu.Unlock()
	if signed.Seq > 0 && l.options.OnCheckpoint != nil {
		l.options.OnCheckpoint(signed)
	}
	return err
}

// planSigning has the first record signed at once if the last writer died before it
// signed. A service that never lives for the interval would otherwise sign nothing.
func (l *Log) planSigning() error {
	if c, _ := LatestCheckpoint(l.dir); c.Seq >= l.head.seq { // a missing one covers nothing
		l.signAt = l.head.seq + checkpointRecords
	}
	return nil
}

// signIfDue brings the armed timer forward, so that no caller waits for the signing.
func (l *Log) signIfDue() {
	if l.head.seq >= l.signAt {
		l.signAt = l.head.seq + checkpointRecords
		l.checkpointTimer.Reset(0)
	}
}

// keepConflict sets the latest checkpoint aside if it is forged or the log no
// longer matches it, and leaves an empty file for one that is missing. Merely
// replacing it would put a good signature on a rewritten chain.
func (l *Log) keepConflict() error {
	path, aside := filepath.Join(l.dir, checkpointFile), filepath.Join(l.dir, fmt.Sprint(conflictPrefix, l.head.seq))
	key, keyErr := PublicKey(l.dir)
	old, err := readCheckpoint(path)
	const doubt = ", so records before this one may have been cut or rewritten"
	switch {
	case errors.Is(err, fs.ErrNotExist) && keyErr != nil: // none was ever signed
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return errors.Join(l.note(EventRecovered, "the checkpoint was missing"+doubt), replaceFile(aside, nil))
	case err != nil || !l.holds(old.link()):
		return os.Rename(path, aside)
	case keyErr == nil && !(signatures{key: key}).valid(old.Note):
		return errors.Join(l.note(EventRecovered, "the checkpoint was not signed by the log's key"+doubt), os.Rename(path, aside))
	}
	return nil
}

func (l *Log) holds(want link) bool {
	s := l.active.segment
	if want.seq < s.first {
		segments, err := listSegments(l.dir)
		if err != nil || len(segments) == 0 {
			return false
		}
		s = segmentsFrom(segments, want.seq)[0]
	}
	line, err := s.lineAt(want.seq)
	f, ok := parseFrame(line)
	return err == nil && ok && f.link == want
}

// sign writes a signed note about a record to the named file.
func (l *Log) sign(file, title string, at link) (Checkpoint, error) {
	signer, newPublicKey, err := loadSigner(l.dir)
	if err != nil {
		return Checkpoint{}, err
	}
	c := Checkpoint{Seq: at.seq, Hash: at.hash.String(), Time: time.Now().UTC().Truncate(time.Second)}
	text := fmt.Sprintf("%s\n%d\n%s\n%s\n", title, c.Seq, c.Hash, c.Time.Format(time.RFC3339))
	signed, err := note.Sign(&note.Note{Text: text}, signer)
	if err == nil {
		err = replaceFile(filepath.Join(l.dir, file), signed)
	}
	if err == nil && newPublicKey != "" {
		// Last, since a public key tells Verify that a checkpoint must exist.
		err = replaceFile(filepath.Join(l.dir, publicKeyFile), []byte(newPublicKey+"\n"))
	}
	if err != nil {
		return Checkpoint{}, err
	}
	c.Note = string(signed)
	return c, nil
}

// loadSigner reads the key, or makes it. The key file holds both halves, and
// the public one is returned while it has no file of its own.
func loadSigner(dir string) (signer note.Signer, newPublicKey string, err error) {
	path := filepath.Join(dir, privateKeyFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		var private, public string
		if private, public, err = note.GenerateKey(rand.Reader, signerName); err == nil {
			data = []byte(private + "\n" + public + "\n")
			err = replaceFile(path, data)
		}
	}
	if err != nil {
		return nil, "", err
	}
	private, public := splitKeyFile(data)
	if signer, err = note.NewSigner(private); err != nil {
		return nil, "", fmt.Errorf("%s: %w", path, err)
	}
	if _, err := PublicKey(dir); !errors.Is(err, fs.ErrNotExist) {
		public = ""
	}
	return signer, public, nil
}

func splitKeyFile(data []byte) (private, public string) {
	private, public, _ = strings.Cut(trimSaved(string(data)), "\n")
	return strings.TrimSpace(private), public
}
