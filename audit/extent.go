package audit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Extent says which records a log holds. Nothing in it is verified.
type Extent struct {
	// First and Last are 0 in an empty log.
	First, Last uint64
	// Begins is the time of record First, or zero if that is damaged.
	Begins time.Time
	// Pruned is the last record that retention says it has removed.
	Pruned uint64
}

// ReadExtent reads the two ends of the log in dir.
func ReadExtent(dir string) (Extent, error) {
	e, err := readExtent(dir)
	if errors.Is(err, fs.ErrNotExist) {
		e, err = readExtent(dir) // retention took a segment meanwhile
	}
	if err != nil {
		return Extent{}, readError(dir, err)
	}
	return e, nil
}

func readExtent(dir string) (Extent, error) {
	segments, err := listSegments(dir)
	if err != nil {
		return Extent{}, err
	}
	last, err := chainEnd(segments)
	if err != nil || last.seq == 0 {
		return Extent{}, err
	}
	line, err := segments[0].lineAt(0)
	if err != nil {
		return Extent{}, err
	}
	e := Extent{First: segments[0].first, Last: last.seq}
	if seq, ok := parseSeq(line); ok {
		e.First = seq
		e.Begins, _ = skimTime(line)
	}
	// After the listing, since the start is signed before a segment goes. A
	// missing or damaged one accounts for no record.
	text, _ := os.ReadFile(filepath.Join(dir, startFile))
	start, _ := parseNote(startTitle, string(text))
	e.Pruned = start.Seq
	return e, nil
}
