package gitdata

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// sh runs a script with the real git, apart from the user's own settings.
func sh(t testing.TB, dir, script string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=Ana", "GIT_AUTHOR_EMAIL=ana@example.com",
		"GIT_COMMITTER_NAME=Ana", "GIT_COMMITTER_EMAIL=ana@example.com", "GIT_COMMITTER_DATE=1700000000 +0100",
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return string(out)
}

func project(t testing.TB) string {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	sh(t, dir, `git init -q -b main; mkdir -p 'a b/c'; echo x >'a b/c/d'; echo y >'a b/c/e'; chmod +x 'a b/c/e'; ln -s long link
		for i in 1 2 3 4; do seq $i 30000 | sed "s/^${i}00$/-/" >long; git add .; git commit -qm "step $i"; done
		git tag -am one v1; git branch x/y HEAD~`)
	return dir
}

func open(t testing.TB, dir string) *Repository {
	folder, err := OpenFolder(dir + "/.git")
	if err != nil {
		t.Fatal(err)
	}
	r := Open(t.Context(), folder, folder)
	t.Cleanup(func() { r.Close(); folder.Close() })
	return r
}

func TestObjectsAndReferencesAreThoseOfGit(t *testing.T) {
	dir := project(t)
	for _, step := range []string{"true", "git gc -q --aggressive", "git -c repack.useDeltaBaseOffset=false repack -qadf; git branch -f x/y main",
		`p=$(ls .git/objects/pack/*.pack); rm ${p%pack}idx; git index-pack --index-version=2,20 $p`} {
		sh(t, dir, step)
		r := open(t, dir)
		var all bytes.Buffer
		for _, name := range strings.Fields(sh(t, dir, "git cat-file --batch-all-objects '--batch-check=%(objectname)'")) {
			id, _ := ParseID(name)
			kind, data, err := r.Object(id)
			if err != nil {
				t.Fatal(step, err)
			}
			fmt.Fprintf(&all, "%v %s %d\n%s\n", id, kind, len(data), data)
		}
		if all.String() != sh(t, dir, "git cat-file --batch-all-objects --batch") {
			t.Errorf("%s: the objects differ", step)
		}
		refs, err := r.Refs()
		if got := fmt.Sprintln(refs["refs/heads/main"], refs["refs/heads/x/y"], refs["refs/tags/v1"]); err != nil || len(refs) != 3 || got != sh(t, dir, "echo $(git rev-parse main x/y v1)") {
			t.Errorf("%s: %v, %v", step, refs, err)
		}
		ref, head, err := r.Head()
		c, commitErr := r.Commit(head)
		tree, treeErr := r.Tree(c.Tree)
		if err := errors.Join(err, commitErr, treeErr); err != nil {
			t.Fatal(step, err)
		}
		got := fmt.Sprintf("%s %v %s %d %s", ref, c.Parents[0], c.Author, c.Time.Unix(), c.Message)
		for _, e := range tree {
			got += fmt.Sprintf("%06o %v %s\n", e.Mode, e.ID, e.Name)
		}
		if want := sh(t, dir, `git log -1 '--format=refs/heads/main %P %an <%ae> %ct %s'; git ls-tree '--format=%(objectmode) %(objectname) %(path)' HEAD`); got != want {
			t.Errorf("%s: got\n%swant\n%s", step, got, want)
		}
		if _, err := r.Blob(ID{1}); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: a missing object gives %v", step, err)
		}
	}
}

func TestIndexIsThatOfGit(t *testing.T) {
	dir := project(t)
	for _, step := range []string{"true", "touch new; git add -N new", "git update-index --index-version 4",
		"git rm -qf new; git checkout -q x/y; echo z >long; git commit -qam z; ! git merge -q main"} {
		sh(t, dir, step)
		entries, err := open(t, dir).Index()
		got := ""
		for _, e := range entries {
			if got += fmt.Sprintf("%06o %v %d\t%s\n", e.Mode, e.ID, e.Stage, e.Path); e.IntentToAdd != (e.Path == "new") {
				t.Errorf("%s: %+v", step, e)
			}
		}
		if want := sh(t, dir, "git ls-files -s"); err != nil || got != want {
			t.Errorf("%s: %v, got\n%swant\n%s", step, err, got, want)
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for script, want := range map[string]string{
		"git init -q --object-format=sha256; touch a; git add a":                    "SHA-256",
		"git init -q; touch a; git add a; git update-index --split-index":           "split",
		"git init -q; touch a; git add a; echo >>.git/index":                        "damaged",
		"git init -q; mkfifo .git/index":                                            "not an ordinary file",
		"git init -q; truncate -s 1G .git/index":                                    "too large",
		"git init -q; touch a; git add a; mv .git/index .git/i; ln -s i .git/index": "symbolic links",
	} {
		dir := t.TempDir()
		sh(t, dir, script)
		if _, err := open(t, dir).Index(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", script, err)
		}
	}
}

func TestLinkedRepository(t *testing.T) {
	main := project(t)
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	sh(t, dir, `git -C `+main+` worktree add -q --detach "$PWD/the tree"
		git init -q super; git -C super -c protocol.file.allow=always submodule -q add `+main+` 's#ub'
		mkdir copied plain forged forged/.x; cp 'the tree/.git' copied; echo gitdir: `+main+`/.git >plain/.git
		echo gitdir: ../own >forged/.git; mkdir own; echo `+main+`/.git >own/commondir; echo "$PWD/forged/.git" >own/gitdir`)
	for folder, want := range map[string]string{
		"the tree": main + "/.git", "super/s#ub": dir + "/super/.git/modules/s#ub",
		"super": "", "copied": "", "plain": "", "forged": "", "missing": "",
	} {
		if got, ok := LinkedRepository(dir + "/" + folder); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, %v", folder, got, ok)
		}
	}
	if os.Chown(dir+"/the tree", os.Getuid()+1, -1) == nil {
		if _, ok := LinkedRepository(dir + "/the tree"); ok {
			t.Error("another owner's repository counts")
		}
	}
}

func deflate(data string) []byte {
	var out bytes.Buffer
	w := zlib.NewWriter(&out)
	_, _ = w.Write([]byte(data))
	_ = w.Close()
	return out.Bytes()
}

// packOf lays out a pack whose one object is at its start.
func packOf(id ID, data []byte) fstest.MapFS {
	index := append([]byte("\xfftOc\x00\x00\x00\x02"), make([]byte, 4*int(id[0]))...)
	for range 256 - int(id[0]) {
		index = binary.BigEndian.AppendUint32(index, 1)
	}
	index = append(append(index, id[:]...), make([]byte, 8)...)
	return fstest.MapFS{"objects/pack/p.idx": {Data: index}, "objects/pack/p.pack": {Data: data}}
}

func TestHostileObjectsAreRefused(t *testing.T) {
	id := Sum(KindBlob, []byte("hi"))
	loose := func(text string) fstest.MapFS {
		return fstest.MapFS{"objects/" + id.String()[:2] + "/" + id.String()[2:]: {Data: deflate(text)}}
	}
	for name, c := range map[string]struct {
		in   fs.FS
		want error
	}{
		"sound":              {loose("blob 2\x00hi"), nil},
		"sound, in a pack":   {packOf(id, append([]byte{0x32}, deflate("hi")...)), nil},
		"under a wrong name": {loose("blob 2\x00ho"), ErrDamaged},
		"huge":               {loose("blob 99999999999\x00"), ErrTooLarge},
		"its own base":       {packOf(id, append([]byte{0x72}, id[:]...)), ErrDamaged},
		"before the start":   {packOf(id, []byte{0x62, 9}), ErrDamaged},
	} {
		if _, err := Open(t.Context(), c.in, c.in).Blob(id); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzRepository(f *testing.F) {
	dir := f.TempDir()
	for _, script := range []string{
		"git init -q; echo a >a; echo b >ab; git add .; git commit -qm x; git cat-file commit HEAD", "git cat-file tree HEAD:",
		"head -c -20 .git/index; head -c 20 /dev/zero", "git update-index --index-version 4; head -c -20 .git/index; head -c 20 /dev/zero",
		"git gc -q; cat .git/packed-refs", "cat .git/HEAD", "cat .git/objects/pack/*.idx", "tail -c +13 .git/objects/pack/*.pack",
	} {
		f.Add([]byte(sh(f, dir, script)))
	}
	f.Add([]byte("\x04\x05\x91\x01\x03\x02ab"))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := ParseIndex(data)
		for _, e := range entries {
			if !filepath.IsLocal(e.Path) {
				t.Errorf("the index names %q", e.Path)
			}
		}
		_, _ = applyDelta([]byte("base"), data)
		in := packOf(ID{}, data)
		in["HEAD"], in["packed-refs"], in["refs/a"], in["objects/pack/q.idx"] = &fstest.MapFile{Data: data}, &fstest.MapFile{Data: data}, &fstest.MapFile{Data: data}, &fstest.MapFile{Data: data}
		for _, kind := range []Kind{KindTree, KindCommit} {
			name := Sum(kind, data).String()
			in["objects/"+name[:2]+"/"+name[2:]] = &fstest.MapFile{Data: deflate(fmt.Sprintf("%s %d\x00%s", kind, len(data), data))}
		}
		r := Open(context.Background(), in, in)
		defer r.Close()
		_, _, _ = r.Head()
		_, _ = r.Refs()
		_, _ = r.Tree(Sum(KindTree, data))
		_, _ = r.Commit(Sum(KindCommit, data))
		for _, id := range []ID{{}, {0x80}} {
			if _, _, err := r.Object(id); err == nil {
				t.Errorf("read an object under the name %v", id)
			}
		}
	})
}
