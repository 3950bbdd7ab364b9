package gitdata

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // the format's own
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

const (
	maxIndex     = 256 << 20
	maxPathBytes = 256 << 20 // of all entries: version 4 lets them share a prefix
)

// Mode is the type and permission that git notes for a name.
type Mode uint32

// The modes that git writes.
const (
	ModeFile       Mode = 0o100644
	ModeExecutable Mode = 0o100755
	ModeLink       Mode = 0o120000
	ModeSubmodule  Mode = 0o160000
	ModeTree       Mode = 0o040000 // in an index, a folder that a sparse checkout leaves out
)

// An Entry is one name in the index. Its Path is relative and clean, but may
// hold any byte other than NUL. That of a ModeTree ends in a slash.
type Entry struct {
	Path string
	Mode Mode
	ID   ID
	// Stage is 0, or 1 to 3 for the base, ours and theirs of a conflict.
	Stage int
	// IntentToAdd marks what `git add -N` left, which has no content yet.
	IntentToAdd bool
}

var (
	errIndex  = fmt.Errorf("the index %w", ErrDamaged)
	errSHA256 = errors.New("the repository names its objects by SHA-256, and only SHA-1 can be read")
)

// Index returns the index's entries, in order of path and then of stage.
func (r *Repository) Index() ([]Entry, error) {
	data, err := readFile(r.own, "index", maxIndex)
	if err != nil {
		return nil, err
	}
	return ParseIndex(data)
}

// ParseIndex reads versions 2 to 4, as gitformat-index(5) gives them.
func ParseIndex(data []byte) ([]Entry, error) {
	const header = 12
	if len(data) < header+sha1.Size || string(data[:4]) != "DIRC" {
		return nil, errIndex
	}
	version := binary.BigEndian.Uint32(data[4:])
	if version < 2 || version > 4 {
		return nil, fmt.Errorf("the index has version %d, and only 2 to 4 can be read", version)
	}
	// With index.skipHash the checksum is all zeros.
	body, sum := data[:len(data)-sha1.Size], ID(data[len(data)-sha1.Size:])
	if sum != (ID{}) && sum != sha1.Sum(body) { //nolint:gosec // the format's own
		if at := len(data) - sha256.Size; sha256.Sum256(data[:at]) == [sha256.Size]byte(data[at:]) {
			return nil, errSHA256
		}
		return nil, errIndex
	}
	var entries []Entry
	rest, last, pathBytes, sound := body[header:], Entry{}, 0, true
	for range binary.BigEndian.Uint32(data[8:]) {
		entry, size := parseEntry(rest, version, last.Path)
		if size == 0 {
			return nil, errIndex
		}
		if pathBytes += len(entry.Path); pathBytes > maxPathBytes {
			return nil, fmt.Errorf("the index %w", ErrTooLarge)
		}
		sound = sound && cleanPath(strings.TrimSuffix(entry.Path, "/")) && (entry.Path > last.Path || entry.Path == last.Path && entry.Stage > last.Stage)
		entries, rest, last = append(entries, entry), rest[size:], entry
	}
	// First, as a split index has entries with no name.
	if err := checkExtensions(rest); err != nil {
		return nil, err
	}
	if !sound {
		return nil, errIndex
	}
	return entries, nil
}

// parseEntry returns a size of 0 for a damaged entry.
func parseEntry(data []byte, version uint32, previous string) (e Entry, size int) {
	const (
		modeAt, idAt, flagsAt = 24, 40, 60
		extended, intentToAdd = 0x4000, 0x2000
	)
	if len(data) < flagsAt+4 {
		return e, 0
	}
	flags, at, prefix := binary.BigEndian.Uint16(data[flagsAt:]), flagsAt+2, ""
	e = Entry{Mode: Mode(binary.BigEndian.Uint32(data[modeAt:])), ID: ID(data[idAt:]), Stage: int(flags >> 12 & 3)}
	if flags&extended != 0 {
		e.IntentToAdd = binary.BigEndian.Uint16(data[at:])&intentToAdd != 0
		at += 2
	}
	if version == 4 {
		drop, n := offsetNumber(data[at:])
		if n == 0 || drop > int64(len(previous)) {
			return e, 0
		}
		prefix, at = previous[:len(previous)-int(drop)], at+n
	}
	length := bytes.IndexByte(data[at:], 0)
	if size = at + length + 1; version < 4 {
		size = (size + 7) &^ 7
	}
	if length < 0 || size > len(data) {
		return e, 0
	}
	e.Path = prefix + string(data[at:at+length])
	return e, size
}

// checkExtensions passes those in capitals, which are caches. Any other changes
// what the entries mean.
func checkExtensions(rest []byte) error {
	for len(rest) > 0 {
		if len(rest) < 8 || uint64(binary.BigEndian.Uint32(rest[4:])) > uint64(len(rest)-8) {
			return errIndex
		}
		switch name := string(rest[:4]); {
		case name == "link":
			return errors.New("the index is split in two (core.splitIndex), which cannot be read")
		case name != "sdir" && (name[0] < 'A' || name[0] > 'Z'):
			return fmt.Errorf("the index has the unknown extension %q", name)
		}
		rest = rest[8+int(binary.BigEndian.Uint32(rest[4:])):]
	}
	return nil
}

// cleanPath is fs.ValidPath for names that need not be UTF-8.
func cleanPath(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return true
}

// offsetNumber reads the encoding that packs use for the distance to a delta's
// base. It returns a length of 0 for a number that is cut short or absurd.
func offsetNumber(data []byte) (number int64, length int) {
	for i, b := range data[:min(len(data), 8)] {
		if number |= int64(b & 0x7f); b&0x80 == 0 {
			return number, i + 1
		}
		number = (number + 1) << 7
	}
	return 0, 0
}
