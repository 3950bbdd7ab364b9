package workspace

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"testing"

	"agent-supervisor/internal/gitdata"
)

// A change that the digest does not see changes no entry.
func FuzzIndexDigest(f *testing.F) {
	entry := slices.Concat(make([]byte, 24), []byte("\x00\x00\x81\xa4"), make([]byte, 12), bytes.Repeat([]byte{7}, 20))
	f.Add(slices.Concat([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01"), entry, []byte("\x00\x01a\x00TREE\x00\x00\x00\x01x")), uint(13), byte(1))
	f.Add(slices.Concat([]byte("DIRC\x00\x00\x00\x03\x00\x00\x00\x01"), entry, []byte("\x40\x07\x20\x00a/b/c/d\x00")), uint(74), byte(0))
	f.Fuzz(func(t *testing.T, data []byte, at uint, value byte) {
		before := slices.Concat(data, make([]byte, 20))
		after := slices.Clone(before)
		after[at%uint(max(len(data), 1))] = value
		if digest := entriesDigest(before); digest == "" || digest != entriesDigest(after) {
			return
		}
		was, err := gitdata.ParseIndex(before)
		if now, nowErr := gitdata.ParseIndex(after); !slices.Equal(was, now) || (err == nil) != (nowErr == nil) {
			t.Errorf("%+v (%v) has the digest of %+v (%v)", was, err, now, nowErr)
		}
	})
}

func FuzzSparseContent(f *testing.F) {
	extents, _ := binary.Append(nil, binary.BigEndian, extent{4096, 2}) // of a fixed size
	f.Add(append(extents, "ab"...), int32(8192))
	f.Add(extents, int32(-1))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, size int32) {
		file, err := os.Create(dir + "/file")
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		h := &tar.Header{PAXRecords: map[string]string{sparseKey: strconv.Itoa(int(size))}}
		readErr := readContent(file, h, bytes.NewReader(data), make([]byte, 64))
		info, err := file.Stat()
		if err != nil || info.Size() > int64(max(size, 0)) || readErr == nil && info.Size() != int64(size) {
			t.Errorf("a file of %d bytes became %v: %v, %v", size, info, readErr, err)
		}
	})
}
