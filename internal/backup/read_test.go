package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/core/runner"
)

// entry returns the blocks of one entry of an archive.
func entry(t testing.TB, kind byte, name, content string) []byte {
	var blocks bytes.Buffer
	h := &tar.Header{Typeflag: kind, Name: name, Mode: 0o700, Uid: os.Getuid(), Gid: os.Getgid()}
	if kind == tar.TypeReg {
		h.Size = int64(len(content))
	} else {
		h.Linkname, content = content, ""
	}
	w := tar.NewWriter(&blocks)
	if w.WriteHeader(h) != nil {
		return nil // tar has no way to say it
	}
	_, err := io.WriteString(w, content)
	if err := errors.Join(err, w.Flush()); err != nil {
		t.Fatal(err)
	}
	return blocks.Bytes()
}

// Each line of the list is an entry: its type, its name, a space and its content. The
// digest is right, since whoever makes an archive can make that too.
func FuzzRead(f *testing.F) {
	const manifest = `{"format":"agent-supervisor backup","version":1,"accounts":[{"uid":1,"gid":1}]}`
	const sound = "5state/audit/\n0state/audit/key k\n5state/stages/\n2state/stages/link target"
	f.Add(manifest, sound)
	f.Add(manifest, "2state/audit ../beside\n0state/audit/file x")
	f.Add(manifest, "5state/stages/\n0state/stages/a x\n1state/stages/b state/stages/a\n0state/stages/../../beside x")
	f.Fuzz(func(t *testing.T, described, list string) {
		body := append(entry(t, tar.TypeReg, manifestName, described), entry(t, tar.TypeDir, stateName+"/", "")...)
		for line := range strings.SplitSeq(list, "\n") {
			if name, content, _ := strings.Cut(line, " "); name != "" {
				body = append(body, entry(t, name[0], name[1:], content)...)
			}
		}
		body = append(body, entry(t, tar.TypeReg, digestName, fmt.Sprintf("%x\n", sha256.Sum256(body)))...)
		var zipped bytes.Buffer
		w, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression) // the level is valid
		_, err := w.Write(body)
		around := t.TempDir()
		state := filepath.Join(around, stateName)
		if err := errors.Join(err, w.Close(), os.Mkdir(state, 0o700)); err != nil {
			t.Fatal(err)
		}
		r, err := newReader(&zipped)
		if err == nil {
			err = r.unpack(t.Context(), state)
		}
		if err != nil && described == manifest && list == sound {
			t.Error(err)
		}
		_ = filepath.WalkDir(around, func(path string, d fs.DirEntry, _ error) error {
			name, inside := strings.CutPrefix(path, state+"/")
			part, _, beneath := strings.Cut(name, "/")
			_, runners := runner.Packings()[part]
			if path != around && path != state && (!inside || !d.IsDir() && !d.Type().IsRegular() && (!runners || !beneath)) {
				t.Errorf("it made %s, of the type %v", path, d.Type())
			}
			return nil
		})
	})
}
