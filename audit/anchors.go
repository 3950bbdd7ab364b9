package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/note"
)

// anchors are the signed notes that a log has to agree with.
type anchors struct {
	start   link     // the last record that retention removed, or the origin
	pending []anchor // those that the walk has not reached, in order
	signed  uint64   // the last record that matched a checkpoint
	// fault is about a note or a key. It is reported after the chain has been
	// walked, because a bad record is the more useful thing to name.
	fault *TamperError
	// pruning is gathered once a given checkpoint is found to be older than start.
	pruning Pruning
	// prunedAfter is when the last of those was signed. The start was written later.
	prunedAfter time.Time
}

type anchor struct {
	link
	name  string
	given bool      // it was kept elsewhere
	when  time.Time // a given one was signed
}

func newVerifier(key string) (note.Verifier, error) {
	return note.NewVerifier(trimSaved(key))
}

func loadAnchors(dir string, conflicts []string, o VerifyOptions) (*anchors, error) {
	key, keyName := o.PublicKey, "the given public key"
	if key == "" {
		var err error
		if key, err = PublicKey(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		keyName = "the public key beside the log"
	}
	// A crash while the first checkpoint was being signed leaves the public
	// key only in the key file.
	required := key != ""
	if data, err := os.ReadFile(filepath.Join(dir, privateKeyFile)); key == "" && err == nil {
		_, key = splitKeyFile(data)
	}
	a := &anchors{start: origin()}
	s := signatures{key: key, keyName: keyName}
	for _, file := range append([]string{startFile, checkpointFile}, conflicts...) {
		data, err := os.ReadFile(filepath.Join(dir, file))
		switch {
		case err == nil:
			a.addFile(file, string(data), s)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		case file == checkpointFile && required:
			a.blame(file, "the checkpoint is missing, so the log may have been cut or rewritten")
		}
	}
	for _, c := range o.Checkpoints {
		a.pending = append(a.pending, anchor{link: c.link(), name: "the given checkpoint", given: true, when: c.Time})
		if !s.valid(c.Note) {
			a.blame("", "the given checkpoint is not signed by "+keyName)
		}
	}
	slices.SortStableFunc(a.pending, func(x, y anchor) int { return cmp.Compare(x.seq, y.seq) })
	return a, nil
}

type signatures struct{ key, keyName string }

func (s signatures) valid(signed string) bool {
	verifier, err := newVerifier(s.key)
	if err == nil {
		_, err = note.Open([]byte(signed), note.VerifierList(verifier))
	}
	return err == nil
}

func (a *anchors) addFile(file, text string, s signatures) {
	title, name := checkpointTitle, "the checkpoint"
	switch file {
	case startFile:
		title, name = startTitle, "the signed start"
	case checkpointFile:
	default:
		if name = "the earlier checkpoint in " + file; text == "" {
			a.blame(file, "an earlier checkpoint is missing, so the log may have been cut or rewritten")
		}
	}
	c, err := parseNote(title, text)
	if err != nil {
		a.blame(file, fmt.Sprintf("%s is damaged: %v", name, err))
		return
	}
	if !s.valid(c.Note) {
		a.blame(file, fmt.Sprintf("%s, of record %d, is not signed by %s: the log up to that record may have been rewritten", name, c.Seq, s.keyName))
	}
	if file == startFile {
		a.start = c.link()
	} else {
		a.pending = append(a.pending, anchor{link: c.link(), name: name})
	}
}

func (a *anchors) blame(file, reason string) {
	if a.fault == nil {
		a.fault = &TamperError{File: file, Reason: reason}
	}
}

// before returns the link that the log's first record has to follow.
func (a *anchors) before(first frame) link {
	if first.seq > a.start.seq {
		return a.start
	}
	// Retention was cut short, or old segments were put back. The signed start
	// vouches for them when the walk comes to it.
	return link{seq: first.seq - 1, hash: first.prev}
}

// check compares a record with the notes that name it.
func (a *anchors) check(at link) *TamperError {
	if at.seq == a.start.seq && at != a.start {
		return a.rewritten(at.seq, "the signed start")
	}
	for ; len(a.pending) > 0 && a.pending[0].seq <= at.seq; a.pending = a.pending[1:] {
		switch next := a.pending[0]; {
		case next.link == at, next.link == a.start:
			a.signed = next.seq
			// One of the start itself vouches for no record that is left.
			a.pruning.Vouched = a.pruning.Vouched || next.given && next.seq > a.start.seq
		case next.seq == at.seq, next.seq == a.start.seq:
			return a.rewritten(next.seq, next.name)
		case next.given && next.seq < a.start.seq:
			a.pruning.Checkpoints, a.prunedAfter = append(a.pruning.Checkpoints, next.seq), next.when
		default:
			a.blame("", fmt.Sprintf("%s is of record %d, which retention has removed; it takes a later checkpoint to vouch for this log", next.name, next.seq))
		}
	}
	return nil
}

func (a *anchors) rewritten(seq uint64, name string) *TamperError {
	return problem(seq, "record %d does not match %s: the chain was rewritten somewhere from record %d to record %d",
		seq, name, min(max(a.signed, a.start.seq)+1, seq), seq)
}

// finish reports what the end of the log leaves unanswered.
func (a *anchors) finish(r Report) error {
	next := max(r.Last, a.start.seq) + 1
	if len(a.pending) > 0 {
		last := a.pending[len(a.pending)-1]
		return problem(next, "record %d is missing: the log was cut, since %s covers records up to %d", next, last.name, last.seq)
	}
	if a.fault != nil {
		return a.fault
	}
	return nil
}
