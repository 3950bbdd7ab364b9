package gitdata

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// indexOf writes entries as version 3, with no checksum.
func indexOf(entries []Entry) []byte {
	be := binary.BigEndian
	data := be.AppendUint32([]byte("DIRC\x00\x00\x00\x03"), uint32(len(entries)))
	for _, e := range entries {
		entry := slices.Concat(be.AppendUint32(make([]byte, 24), uint32(e.Mode)), make([]byte, 12), e.ID[:])
		flags := uint16(e.Stage<<12 | min(len(e.Path), 0xfff))
		if e.IntentToAdd {
			entry = be.AppendUint16(be.AppendUint16(entry, flags|0x4000), 0x2000)
		} else {
			entry = be.AppendUint16(entry, flags)
		}
		entry = append(entry, e.Path...)
		data = slices.Concat(data, entry, make([]byte, 8-len(entry)%8))
	}
	return append(data, make([]byte, len(ID{}))...)
}

func FuzzIndex(f *testing.F) {
	dir := f.TempDir()
	for _, script := range []string{
		"git init -q; mkdir d; echo a >a; echo b >d/b; ln -s a d/bc; git add .", "git write-tree >/dev/null; echo n >n; git add -N n", "git update-index --index-version 4",
	} {
		f.Add([]byte(sh(f, dir, script+"; head -c -20 .git/index")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := ParseIndex(slices.Concat(data, make([]byte, len(ID{})))) // as with index.skipHash
		if err != nil {
			return
		}
		for i, e := range entries {
			if !filepath.IsLocal(e.Path) || strings.Contains(e.Path, "\x00") || i > 0 && e.Path < entries[i-1].Path {
				t.Errorf("entry %d is %+v", i, e)
			}
		}
		if again, err := ParseIndex(indexOf(entries)); err != nil || !slices.Equal(again, entries) {
			t.Errorf("%+v came back as %+v, %v", entries, again, err)
		}
	})
}

// The path comes back as git wrote it, whatever the file has before it.
func FuzzWorktreeSetting(f *testing.F) {
	f.Add("[core]\n\tworktree = old\n[other]\nworktree=x", "../a \"b\"\\c\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, before, path string) {
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\t", `\t`, "\n", `\n`).Replace(path)
		if err := os.WriteFile(dir+"/config", []byte(before+"\n[core]\n\tworktree = \""+quoted+"\"\n[user]\n\tworktree = no\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := worktreeSetting(dir); got != path {
			t.Errorf("got %q, want %q", got, path)
		}
	})
}
