package workspace

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

const maxIndex = 64 << 20

// indexDigest returns a digest of the entries of a git index, or "" if p is no
// index that it understands. `git status`, which editors run all the time,
// rewrites the index to cache file times. That is not a change worth refusing
// for, and it leaves this digest as it was.
func indexDigest(dir *folder, p Path) string {
	if p.name() != "index" {
		return ""
	}
	if head, _ := dir.stat("HEAD"); head.Type != File {
		return ""
	}
	return indexDigestOf(dir, p.name(), p)
}

// indexDigestOf is indexDigest for a file that is on its way to p.
func indexDigestOf(dir *folder, name string, p Path) string {
	if p.name() != "index" {
		return ""
	}
	data, err := dir.read(name, maxIndex)
	if err != nil || len(data) == maxIndex {
		return ""
	}
	return entriesDigest(data)
}

// entriesDigest reads versions 2 and 3 with SHA-1 names, as gitformat-index(5)
// gives them.
func entriesDigest(data []byte) string {
	const (
		header, checksum          = 12, 20
		modeAt, objectAt, flagsAt = 24, 40, 60
		extended, nameLength      = 0x4000, 0xfff
	)
	be := binary.BigEndian
	if len(data) < header+checksum || string(data[:7]) != "DIRC\x00\x00\x00" || data[7] != 2 && data[7] != 3 {
		return ""
	}
	hash, rest := sha256.New(), data[header:len(data)-checksum]
	for range be.Uint32(data[8:]) {
		if len(rest) < flagsAt+4 {
			return ""
		}
		flags, nameAt := be.Uint16(rest[flagsAt:]), flagsAt+2
		if flags&extended != 0 {
			nameAt += 2
		}
		length := bytes.IndexByte(rest[nameAt:], 0)
		size := (nameAt + length + 8) &^ 7
		if length != int(flags&nameLength) || size > len(rest) {
			return ""
		}
		hash.Write(rest[modeAt : modeAt+4])
		hash.Write(rest[objectAt : nameAt+length])
		rest = rest[size:]
	}
	// An extension in capitals is a cache. Any other changes what entries mean.
	for len(rest) > 0 {
		if len(rest) < 8 || rest[0] < 'A' || rest[0] > 'Z' || uint64(be.Uint32(rest[4:])) > uint64(len(rest)-8) {
			return ""
		}
		rest = rest[8+be.Uint32(rest[4:]):]
	}
	return hex.EncodeToString(hash.Sum(nil))
}
