package workspace

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type packedEntry struct {
	tar.Header
	content string
}

func packed(t testing.TB, entries ...packedEntry) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		e.Size, e.Uid, e.Gid = int64(len(e.content)), os.Getuid(), os.Getgid()
		if err := w.WriteHeader(&e.Header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(w, e.content)
	}
	_ = w.Close()
	return data.Bytes()
}

// unpackBeside unpacks next to a canary, and fails the test if anything there changes.
func unpackBeside(t *testing.T, data []byte) (into string, err error) {
	dir := t.TempDir()
	into, canary := filepath.Join(dir, "into"), filepath.Join(dir, "canary")
	if err := os.Mkdir(into, 0o700); err != nil || os.WriteFile(canary, []byte("canary"), 0o600) != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = RemoveAll(into) })
	u, err := NewUnpacker(into, "top")
	if err != nil {
		t.Fatal(err)
	}
	defer u.Close()
	for entries := tar.NewReader(bytes.NewReader(data)); err == nil; {
		h, end := entries.Next()
		if end != nil {
			err = u.leave(1)
			break
		}
		err = u.Add(h, entries)
	}
	beside, _ := os.ReadDir(dir)
	content, _ := os.ReadFile(canary)
	if info, _ := os.Stat(canary); len(beside) != 2 || string(content) != "canary" || info.Mode() != 0o600 {
		t.Fatalf("beside the folder there are %v, and the canary has %q", beside, content)
	}
	return into, err
}

func packedAs(kind byte, name, target string) packedEntry {
	return packedEntry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o6755}}
}

func withHoles(size string, e extent, data string) packedEntry {
	entry := packedAs(tar.TypeReg, "top/a/holes", "")
	head, _ := binary.Append(nil, binary.BigEndian, e)
	entry.PAXRecords, entry.content = map[string]string{sparseKey: size}, string(head)+data
	return entry
}

func malformedStreams() map[string][]packedEntry {
	dir, file := packedAs(tar.TypeDir, "top/a/", ""), packedAs(tar.TypeReg, "top/a/f", "")
	device, capable := packedAs(tar.TypeChar, "top/a/null", ""), file
	device.Devmajor, device.Devminor, capable.PAXRecords = 1, 3, map[string]string{attributePrefix + "security.capability": "x"}
	return map[string][]packedEntry{
		"above the top":       {packedAs(tar.TypeReg, "top/../canary", "")},
		"dots":                {packedAs(tar.TypeDir, "top/../", "")},
		"no parent":           {file},
		"twice":               {dir, file, file},
		"through a link":      {packedAs(tar.TypeSymlink, "top/a", ".."), packedAs(tar.TypeReg, "top/a/new", "")},
		"onto a link":         {dir, packedAs(tar.TypeSymlink, "top/a/f", "../../canary"), file},
		"a hard link outside": {dir, packedAs(tar.TypeLink, "top/a/f", "top/a/../../canary")},
		"a hard link across":  {dir, file, packedAs(tar.TypeDir, "top/b/", ""), packedAs(tar.TypeLink, "top/b/f", "top/a/f")},
		"a device":            {dir, device},
		"a capability":        {dir, capable},
		"data past the size":  {dir, withHoles("4", extent{2, 3}, "end")},
		"a short extent":      {dir, withHoles("9", extent{2, 5}, "end")},
	}
}

func TestUnpackRefusesWhatNoPackerWrites(t *testing.T) {
	for name, entries := range malformedStreams() {
		if _, err := unpackBeside(t, packed(t, entries...)); err == nil {
			t.Errorf("%s was unpacked", name)
		}
	}
	into, err := unpackBeside(t, packed(t, packedAs(tar.TypeDir, "top/a/", ""), withHoles("6", extent{2, 3}, "end"), packedAs(tar.TypeLink, "top/a/f", "top/a/holes")))
	content, _ := os.ReadFile(into + "/a/f")
	if info, _ := os.Stat(into + "/a/f"); err != nil || string(content) != "\x00\x00end\x00" || info.Mode() != 0o755 {
		t.Fatalf("got %q and %v (%v)", content, info, err)
	}
}

func TestPackLeavesOutWhatLiesTooDeep(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(dir+strings.Repeat("/d", maxPackDepth+5), 0o700); err != nil || os.WriteFile(dir+"/later", []byte("kept"), 0o600) != nil {
		t.Fatal(err)
	}
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	k := NewPacker(t.Context(), w)
	if err := k.Tree(dir, "top/a", PackWritten); err != nil || w.Close() != nil || k.Missing != 1 {
		t.Fatalf("%v, with %d left out", err, k.Missing)
	}
	into, err := unpackBeside(t, data.Bytes())
	if content, _ := os.ReadFile(into + "/a/later"); err != nil || string(content) != "kept" {
		t.Fatalf("got %q (%v)", content, err)
	}
}

func FuzzUnpack(f *testing.F) {
	for _, entries := range malformedStreams() {
		f.Add(packed(f, entries...))
	}
	f.Fuzz(func(t *testing.T, data []byte) { _, _ = unpackBeside(t, data) })
}
