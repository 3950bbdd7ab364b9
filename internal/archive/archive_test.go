package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// paths lists what lies beneath a folder.
func paths(t testing.TB, dir string) string {
	var found []string
	check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		found = append(found, strings.TrimPrefix(path, dir+"/"))
		return err
	}))
	return strings.Join(found[1:], " ")
}

func TestPlacesAsCpDoes(t *testing.T) {
	from := t.TempDir()
	check(t, errors.Join(os.Mkdir(from+"/d", 0o755), os.WriteFile(from+"/d/f", []byte("text"), 0o644), os.Symlink("d", from+"/l")))
	for _, c := range []struct{ source, target, want string }{
		{"d/f", "new", "dir file link new"},
		{"d/f", "file", "dir file link"},
		{"d/f", "dir", "dir dir/f file link"},
		{"d/f", "link/", "dir dir/f file link"},
		{"d/f", "link", "is a link"},
		{"d/f", "new/", "no such file"},
		{"d/f", "new/f", "no such file"},
		{"d", "new", "dir file link new new/f"},
		{"d/", "new/", "dir file link new new/f"},
		{"d", "dir", "dir dir/d dir/d/f file link"},
		{"d/.", "dir", "dir dir/f file link"},
		{"d", "file", "cannot replace the file"},
		{"l", "dir", "dir dir/l file link"},
		{"l/", "dir", "dir dir/l dir/l/f file link"},
	} {
		to := t.TempDir()
		check(t, errors.Join(os.Mkdir(to+"/dir", 0o755), os.WriteFile(to+"/file", nil, 0o644), os.Symlink("dir", to+"/link")))
		var stream bytes.Buffer
		check(t, Pack(&stream, Host, from+"/"+c.source, nil))
		err := Unpack(&stream, Host, from+"/"+c.source, to+"/"+c.target, nil)
		if got := paths(t, to); err == nil && got != c.want || err != nil && (got != "dir file link" || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s to %s: %q, %v; want %q", c.source, c.target, got, err, c.want)
		}
	}
}

// build makes an archive of entries such as "d/", "f" and "l>target".
func build(t testing.TB, entries string) []byte {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for entry := range strings.FieldsSeq(entries) {
		h := &tar.Header{Typeflag: tar.TypeReg, Name: entry, Mode: 0o4755}
		if name, target, isLink := strings.Cut(entry, ">"); isLink {
			h.Typeflag, h.Name, h.Linkname = tar.TypeSymlink, name, target
		} else if name, isFolder := strings.CutSuffix(entry, "/"); isFolder {
			h.Typeflag, h.Name = tar.TypeDir, name
		}
		check(t, w.WriteHeader(h))
	}
	check(t, w.Close())
	return stream.Bytes()
}

// unpackBeside unpacks to a new name, and fails the test if anything beside that changes.
func unpackBeside(t *testing.T, stream []byte) error {
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/beside", 0o755))
	err := Unpack(bytes.NewReader(stream), Host, "source", dir+"/target", func(string) {})
	_ = filepath.WalkDir(dir+"/target", func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	check(t, os.RemoveAll(dir+"/target"))
	if got := paths(t, dir); got != "beside" {
		t.Errorf("beside the target: %s", got)
	}
	return err
}

var misplaced = []string{
	"f", "../f", ". f", ".>beside f", "./ ../f", "./ ../", "./ /f", "./ ./", "./ a/../../f", "./ d/f", "./ l>../beside l/f", "./ l>../beside l/ l/f", "./ a/ a/../",
}

func TestAnArchiveStaysInItsTarget(t *testing.T) {
	whole := build(t, "./ a/ a/f l>../beside l b/")
	check(t, unpackBeside(t, whole))
	for _, entries := range misplaced {
		if unpackBeside(t, build(t, entries)) == nil {
			t.Errorf("%q was taken", entries)
		}
	}
	for size := 0; size < len(whole); size += 256 {
		if err := unpackBeside(t, whole[:size]); !errors.Is(err, ErrCut) {
			t.Errorf("cut at %d: %v", size, err)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, entries := range misplaced {
		f.Add(build(f, entries))
	}
	f.Fuzz(func(t *testing.T, stream []byte) { _ = unpackBeside(t, stream) })
}
