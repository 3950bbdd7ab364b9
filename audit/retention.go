package audit

import (
	"fmt"
	"os"
	"time"
)

// prune removes the segments whose records are all older than the retention.
// It signs the last record to go first, so that what stays has a verifiable
// start even if the process dies halfway.
func (l *Log) prune() error {
	if l.options.Retention <= 0 {
		return nil
	}
	cutoff := time.Now().Add(-l.options.Retention)
	segments, err := listSegments(l.dir)
	if err != nil {
		return err
	}
	expired, last, err := expiredSegments(segments, cutoff)
	if err != nil {
		return err
	}
	if len(expired) > 0 {
		if err := l.remove(expired, last); err != nil {
			return err
		}
	}
	// A quiet log would otherwise never fill a segment that could expire.
	first, err := l.active.lineAt(l.active.first)
	if when, ok := skimTime(first); ok && when.Before(cutoff) {
		return l.rotate()
	}
	return err
}

// expiredSegments returns the leading segments that ended before the cutoff,
// and their last record. The last segment is never among them.
func expiredSegments(segments []segment, cutoff time.Time) (expired []segment, last link, err error) {
	for i := 0; i < len(segments)-1; i++ {
		line, err := segments[i].lastLine()
		if err != nil {
			return nil, link{}, err
		}
		// A time that was edited must not have the evidence removed and signed for.
		f, whole := parseFrame(line)
		if when, ok := skimTime(line); !ok || !when.Before(cutoff) || !whole || digestOf(f.hashed) != f.hash {
			break
		}
		expired, last = segments[:i+1], f.link
	}
	return expired, last, nil
}

func (l *Log) remove(expired []segment, last link) error {
	reason := fmt.Sprintf(prunedRange+" were older than the retention of %s",
		expired[0].first, last.seq, l.options.Retention)
	if err := l.note(EventPruned, reason); err != nil {
		return err
	}
	if err := l.syncNow(); err != nil {
		return err
	}
	// The old checkpoint may name a record that is about to go.
	if _, err := l.sign(checkpointFile, checkpointTitle, l.head); err != nil {
		return err
	}
	if _, err := l.sign(startFile, startTitle, last); err != nil {
		return err
	}
	if err := l.folder.Sync(); err != nil {
		return err
	}
	for _, s := range expired {
		// Its output goes first, or a crash would leave that for ever.
		if err := os.RemoveAll(s.outputs()); err != nil {
			return err
		}
		if err := os.Remove(s.path); err != nil {
			return err
		}
	}
	return nil
}
