package workspace

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/gitdata"
)

// A GitFile is a change that a commit or an index holds.
type GitFile struct {
	// Path is from the top of the repository.
	Path   Path   `json:"path"`
	Action Action `json:"action"`
	// The modes are git's.
	OldMode string `json:"old_mode,omitempty"`
	NewMode string `json:"new_mode,omitempty"`
	// Unseen says that the work tree does not have it so, and that no other part of
	// the diff tells what a checkout would write. Only those have a Patch.
	Unseen bool     `json:"unseen,omitempty"`
	Binary bool     `json:"binary,omitempty"`
	Risk   string   `json:"risk,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	Patch  string   `json:"patch,omitempty"`

	from, to version
}

// A version is what git has under a name. The zero one is nothing.
type version struct {
	mode gitdata.Mode
	id   gitdata.ID
}

const typeBits = 0o170000

// versionOf reads a mode as git does, which takes any permissions for one of two.
func versionOf(mode gitdata.Mode, id gitdata.ID) version {
	switch kind := mode & typeBits; {
	case kind == gitdata.ModeTree || kind == gitdata.ModeLink:
		return version{kind, id}
	case kind != gitdata.ModeFile&typeBits:
		return version{gitdata.ModeSubmodule, id}
	case mode&0o100 != 0:
		return version{gitdata.ModeExecutable, id}
	}
	return version{gitdata.ModeFile, id}
}

func (v version) modeText() string {
	if v.mode == 0 {
		return ""
	}
	return fmt.Sprintf("%06o", v.mode)
}

// split returns what is no tree, and the tree. One of them is nothing.
func (v version) split() (file version, tree gitdata.ID) {
	if v.mode == gitdata.ModeTree {
		return version{}, v.id
	}
	return v, gitdata.ID{}
}

func (r *reader) list(into *[]GitFile, p Path, from, to version, notes ...string) error {
	f := GitFile{Path: p, Action: Changed, OldMode: from.modeText(), NewMode: to.modeText(), Notes: notes, from: from, to: to}
	switch {
	case from == to:
		return nil
	case from.mode == 0:
		f.Action = Added
	case to.mode == 0:
		f.Action = Deleted
	case from.id == to.id:
		f.Action = Mode
	}
	*into, r.files = append(*into, f), r.files+1
	return r.spend(0)
}

func (r *reader) treeOf(commit gitdata.ID) (tree gitdata.ID, err error) {
	if commit == (gitdata.ID{}) {
		return tree, nil
	}
	c, err := r.commit(commit)
	if err != nil {
		return tree, err
	}
	return c.Tree, nil
}

// tree returns the names in the tree of the folder dir. The zero ID is an empty one.
func (r *reader) tree(dir Path, id gitdata.ID) (map[string]version, error) {
	names := map[string]version{}
	// Git knows the empty tree without storing it.
	if id == (gitdata.ID{}) || id == gitdata.Sum(gitdata.KindTree, nil) {
		return names, nil
	}
	entries, known := r.recent[id]
	if !known {
		var err error
		if entries, err = r.main.after.Tree(id); err != nil {
			return nil, err
		}
		if len(r.recent) == 256 {
			clear(r.recent)
		}
		r.recent[id] = entries
	}
	for _, e := range entries {
		if _, twice := names[e.Name]; twice || len(dir)+len(e.Name) > maxPath {
			return nil, fmt.Errorf("the tree %v has a name twice, or a path of over %d bytes", id, maxPath)
		}
		names[e.Name] = versionOf(e.Mode, e.ID)
		r.work += entryWork + len(dir) + len(e.Name)
	}
	return names, r.spend(entryWork)
}

func (r *reader) compareTrees(dir Path, from, to gitdata.ID, into *[]GitFile) error {
	if from == to {
		return nil
	}
	old, err := r.tree(dir, from)
	if err != nil {
		return err
	}
	now, err := r.tree(dir, to)
	if err != nil {
		return err
	}
	both := maps.Clone(now)
	maps.Copy(both, old)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		oldFile, oldTree := old[name].split()
		file, tree := now[name].split()
		if err := r.list(into, dir.join(name), oldFile, file); err != nil {
			return err
		}
		if err := r.compareTrees(dir.join(name), oldTree, tree, into); err != nil {
			return err
		}
	}
	return nil
}

// flatten notes the files in a tree. A folder that a sparse index has as one entry
// stays one.
func (r *reader) flatten(dir Path, id gitdata.ID, sparse map[Path]bool, into map[Path]version) error {
	names, err := r.tree(dir, id)
	for name, v := range names {
		if p := dir.join(name); v.mode != gitdata.ModeTree || sparse[p] {
			into[p] = v
		} else if err == nil {
			err = r.flatten(p, v.id, sparse, into)
		}
	}
	return err
}

func (r *reader) indexFiles(entries []gitdata.Entry, head gitdata.ID) (files []GitFile, err error) {
	committed, sparse, present := map[Path]version{}, map[Path]bool{}, map[Path]bool{}
	for _, e := range entries {
		if dir, ok := strings.CutSuffix(e.Path, "/"); ok {
			sparse[Path(dir)] = true
		}
	}
	tree, err := r.treeOf(head)
	if err == nil {
		err = r.flatten(top, tree, sparse, committed)
	}
	for _, e := range entries {
		p := Path(strings.TrimSuffix(e.Path, "/"))
		if present[p] = true; err != nil || e.IntentToAdd {
			continue
		}
		var notes []string
		if e.Stage > 0 {
			notes = []string{fmt.Sprintf("it is version %d of an unresolved merge", e.Stage)}
		}
		oldFile, oldTree := committed[p].split()
		file, tree := versionOf(e.Mode, e.ID).split()
		if err = r.list(&files, p, oldFile, file, notes...); err == nil {
			err = r.compareTrees(p, oldTree, tree, &files)
		}
	}
	for _, p := range slices.Sorted(maps.Keys(committed)) {
		if err == nil && !present[p] {
			err = r.list(&files, p, committed[p], version{})
		}
	}
	return files, err
}

// inWorkTree returns what git would make of a file as the session has it. What is
// hidden or cannot be read equals nothing that git has.
func (r *reader) inWorkTree(p Path) version {
	v, known := r.versions[p]
	if known {
		return v
	}
	s := r.parts[0]
	unknown := version{mode: typeBits}
	err := r.after(top).at(string(p), func(in *folder, name string, found stamp) error {
		hidden := func(p Path) bool { return in == s.host && s.hides(p) }
		switch {
		case found.Type == absent || found.Type == Folder:
		case hidden(p) || slices.ContainsFunc(slices.Collect(p.parents()), hidden) || found.Size > gitdata.MaxObject || r.spend(int(found.Size)) != nil:
			v = unknown
		case found.Type == Link:
			target, err := in.target(name)
			v = version{gitdata.ModeLink, gitdata.Sum(gitdata.KindBlob, []byte(target))}
			return err
		default:
			data, err := in.read(name, gitdata.MaxObject)
			v = versionOf(gitdata.ModeFile&typeBits|gitdata.Mode(found.Mode), gitdata.Sum(gitdata.KindBlob, data))
			return err
		}
		return nil
	})
	if err != nil {
		v = unknown
	}
	r.versions[p] = v
	return v
}

type unseenFile struct {
	*GitFile
	in *gitdata.Repository
}

const gitHidden = "the name is hidden from the session, and once git tracks it, git commit -a on the host commits what the real file holds"

// judge sets Risk and Unseen. The files must not move in memory afterwards.
func (r *reader) judge(files []GitFile) {
	for i := range files {
		f := &files[i]
		if f.Risk = riskOf(r.parts[0].Workspace.name(), f.Path, f.to.mode == gitdata.ModeLink); strings.Contains(strings.ToLower("/"+string(f.Path)+"/"), "/.git/") {
			f.Risk = gitConfig
		}
		if f.Risk == "" && slices.ContainsFunc(r.trees, func(tree Path) bool { return r.hooks.has(tree.join(string(f.Path))) }) {
			f.Risk = gitHook
		}
		if f.Action != Deleted && slices.ContainsFunc(r.trees, func(tree Path) bool { return r.parts[0].hides(tree.join(string(f.Path))) }) {
			f.Risk = strings.TrimSuffix(gitHidden+"; "+f.Risk, "; ")
		}
		if f.to.mode == gitdata.ModeSubmodule {
			f.Notes = append(f.Notes, "a submodule, at the commit "+f.to.id.String())
			continue
		}
		if f.Unseen = !slices.ContainsFunc(r.trees, func(tree Path) bool { return r.inWorkTree(tree.join(string(f.Path))) == f.to }); f.Unseen {
			r.unseen = append(r.unseen, unseenFile{f, r.main.after})
		}
	}
}

func (r *review) showUnseen() {
	room := maxGitShown
	for _, risky := range []bool{true, false} { // bulk must not crowd those out
		for _, f := range r.unseen {
			if (f.Risk != "") == risky && f.Action != Deleted && f.Action != Mode {
				if err := r.show(f, &room); err != nil {
					f.Notes = append(f.Notes, fmt.Sprintf("%s%.400v", NotShown, err))
				}
			}
		}
	}
}

func (r *review) show(f unseenFile, room *int) error {
	if *room <= 0 {
		return fmt.Errorf("the patches of git's data are over %d MiB", maxGitShown>>20)
	}
	if r.work > maxGitWork {
		return errGitLimit
	}
	after, err := f.in.Blob(f.to.id)
	if err != nil {
		return err
	}
	var before []byte
	if f.from.mode != 0 {
		before, _ = f.in.Blob(f.from.id) // without it, all of the file shows as new
	}
	r.work += len(before) + len(after)
	switch f.Binary = isBinary(before) || isBinary(after); {
	case isBinary(after) && !readAsText(before, after):
	case max(len(before), len(after)) > maxShownFile:
		return fmt.Errorf("it is over %d MiB", maxShownFile>>20)
	default:
		f.Patch = hunks(before, after)
		*room -= len(f.Patch)
	}
	return nil
}
