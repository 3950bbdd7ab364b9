package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/gitdata"
)

// Limits on what a diff tells of git's data, over all repositories.
const (
	maxCommits  = 200 // in each
	maxGitFiles = 20_000
	maxGitShown = 8 << 20
	// maxGitWork bounds the bytes read, where a commit or a tree's entry counts as some.
	maxGitWork            = 512 << 20
	commitWork, entryWork = 4 << 10, 128
)

// A History is what the session did in one repository.
type History struct {
	// Path is its git folder.
	Path Path        `json:"path"`
	Refs []RefChange `json:"refs,omitempty"`
	// Commits are those that no reference led to before, nearest to one first.
	Commits []Commit `json:"commits,omitempty"`
	Indexes []Index  `json:"indexes,omitempty"`
	// Unread says what is missing from all this.
	Unread []string `json:"unread,omitempty"`
}

// A RefChange is a reference that moved, or a HEAD.
type RefChange struct {
	Name Path `json:"name"`
	// Action is new, deleted, advanced, rewound, rewritten or, of a HEAD, switched.
	Action string `json:"action"`
	Old    string `json:"old,omitempty"`
	New    string `json:"new,omitempty"`
	// The branches are those that a HEAD names.
	OldBranch Path   `json:"old_branch,omitempty"`
	NewBranch Path   `json:"new_branch,omitempty"`
	Risk      string `json:"risk,omitempty"`
}

// A Commit lists what differs from its first parent.
type Commit struct {
	ID      string    `json:"id"`
	Author  string    `json:"author"`
	Subject string    `json:"subject"`
	Notes   []string  `json:"notes,omitempty"`
	Files   []GitFile `json:"files,omitempty"`
}

// An Index lists its entries that differ from its HEAD.
type Index struct {
	Path  Path      `json:"path"`
	Files []GitFile `json:"files"`
}

// A review reads the repositories of one diff, within one set of limits.
type review struct {
	parts
	ctx         context.Context
	hooks       choice
	work, files int
	// unseen holds the files that get a patch, once all are known.
	unseen []unseenFile
	open   []*gitdata.Repository
}

var errGitLimit = fmt.Errorf("a diff reads up to %d MiB of git's data, and lists up to %d of its files", maxGitWork>>20, maxGitFiles)

func (r *review) spend(work int) error {
	if r.work += work; r.work > maxGitWork || r.files > maxGitFiles {
		return errGitLimit
	}
	return r.ctx.Err()
}

// histories tells what became of each repository that has one of the changes.
func (all parts) histories(ctx context.Context, changes []Change) (found []History, err error) {
	r := &review{parts: all, ctx: ctx}
	defer func() {
		for _, repository := range r.open {
			repository.Close()
		}
	}()
	changed := map[Path]bool{}
	for i := range changes {
		if dir := changes[i].git; dir.parent().name() == "worktrees" {
			changed[dir.parent().parent()] = true
		} else if dir != "" {
			changed[dir] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(changed)) {
		if all.after(dir).text("HEAD") == "" && all.before(dir).text("HEAD") == "" || all.after(dir).gone() {
			continue
		}
		if h := r.read(dir); len(h.Refs)+len(h.Commits)+len(h.Indexes)+len(h.Unread) > 0 {
			found = append(found, h)
		}
	}
	r.showUnseen()
	return found, ctx.Err()
}

// gone reports whether the folder is missing, as after the deletion of a repository,
// which the diff shows file by file.
func (l laid) gone() (missing bool) {
	_ = l.enter(l.dir, func(dir laid) error {
		missing = dir.upper == nil && dir.host == nil
		return nil
	})
	return missing
}

// A checkout is a repository's own HEAD and index, or those of a linked worktree.
type checkout struct {
	dir           Path
	before, after *gitdata.Repository
}

// A reader reads one repository.
type reader struct {
	*review
	History
	main checkout
	// trees are its work trees that lie in the workspace.
	trees   []Path
	commits map[gitdata.ID]*gitdata.Commit
	// known is what the host's references lead to, as far as frontier.
	known    map[gitdata.ID]bool
	frontier []gitdata.ID
	versions map[Path]version
	// recent holds some trees, since one commit's are the next one's parent's.
	recent map[gitdata.ID][]gitdata.TreeEntry
}

func (r *review) checkout(own, common Path) checkout {
	c := checkout{own, gitdata.Open(r.ctx, r.before(own), r.before(common)), gitdata.Open(r.ctx, r.after(own), r.after(common))}
	r.open = append(r.open, c.before, c.after)
	return c
}

// failed notes an error, and reports whether there was one.
func (r *reader) failed(what string, err error) bool {
	const most = 20
	switch {
	case err == nil:
		return false
	case len(r.Unread) < most:
		r.Unread = append(r.Unread, fmt.Sprintf("%s: %.400v", what, err))
	case len(r.Unread) == most:
		r.Unread = append(r.Unread, "and more")
	}
	return true
}

func (r *review) read(dir Path) History {
	w := &reader{
		review: r, History: History{Path: dir}, main: r.checkout(dir, dir),
		commits: map[gitdata.ID]*gitdata.Commit{}, known: map[gitdata.ID]bool{}, versions: map[Path]version{},
		recent: map[gitdata.ID][]gitdata.TreeEntry{},
	}
	checkouts := []checkout{w.main}
	linked, err := fs.ReadDir(r.after(dir), "worktrees")
	w.failed("its worktrees", ignore(err, fs.ErrNotExist))
	for _, entry := range linked {
		if entry.IsDir() && !w.failed("its worktrees", r.spend(maxShownFile)) {
			checkouts = append(checkouts, r.checkout(dir.join("worktrees").join(entry.Name()), dir))
		}
	}
	for _, c := range checkouts {
		if tree := r.workTree(c.dir); tree != "" && !tree.outside() {
			w.trees = append(w.trees, tree)
		}
	}
	r.hooks = r.liveHooks(append([]Path{top}, w.trees...))

	var tips []gitdata.ID
	for _, c := range checkouts {
		tips = append(tips, w.readHead(c)...)
	}
	w.readCommits(append(tips, w.readRefs()...))
	return w.History
}

var coreWorktree = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?im)^\s*worktree\s*=\s*"?([^"\r\n]+)`) })

// workTree returns the folder that a git folder checks out to, or "".
func (r *review) workTree(dir Path) Path {
	s, git := r.parts[0], r.after(dir)
	if link, ok := strings.CutPrefix(r.after(top).text(".git"), "gitdir: "); ok && s.relative(s.absolute(top, link)) == dir {
		return top
	}
	if link := git.text("gitdir"); link != "" {
		return s.relative(s.absolute(dir, link)).parent()
	}
	if match := coreWorktree().FindStringSubmatch(git.text("config")); match != nil {
		return s.relative(s.absolute(dir, match[1]))
	}
	if dir.name() == ".git" {
		return dir.parent()
	}
	return ""
}

// readHead reads a checkout's HEAD and index, and returns the commit that it moved to.
func (r *reader) readHead(c checkout) (tips []gitdata.ID) {
	name, _ := c.dir.join("HEAD").beneath(r.Path)
	// What cannot be read on the host's side only makes more count as new.
	oldBranch, old, _ := c.before.Head()
	r.know(old)
	branch, now, err := c.after.Head()
	r.failed(name.String(), err)
	if err == nil && (branch != oldBranch || branch == "" && now != old) {
		action := "switched"
		if branch == oldBranch || oldBranch == "" && old == (gitdata.ID{}) {
			action = r.movement(old, now)
		}
		r.Refs = append(r.Refs, RefChange{Name: name, Action: action, Old: idText(old), New: idText(now), OldBranch: Path(oldBranch), NewBranch: Path(branch)})
	}
	entries, err := c.after.Index()
	index := Index{Path: c.dir.join("index")}
	if !errors.Is(err, fs.ErrNotExist) && (old != now || side(r.staged).find(index.Path).Type != absent) && !r.failed(index.Path.String(), err) {
		if was, _ := c.before.Index(); old != now || !slices.Equal(was, entries) {
			index.Files, err = r.indexFiles(entries, now)
			if r.failed(index.Path.String(), err); len(index.Files) > 0 {
				r.Indexes = append(r.Indexes, index)
				r.judge(index.Files)
			}
		}
	}
	if old == now || now == (gitdata.ID{}) {
		return nil
	}
	return []gitdata.ID{now}
}

func idText(id gitdata.ID) string {
	if id == (gitdata.ID{}) {
		return ""
	}
	return id.String()
}

// readRefs returns what the references that moved lead to.
func (r *reader) readRefs() (tips []gitdata.ID) {
	old, _ := r.main.before.Refs()
	now, err := r.main.after.Refs()
	if r.failed("the references", err) {
		return nil
	}
	both := maps.Clone(now)
	maps.Copy(both, old)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if r.know(old[name]); old[name] == now[name] {
			continue
		}
		if r.files++; r.failed("the references", r.spend(0)) {
			break
		}
		change := RefChange{Name: Path(name), Action: r.movement(old[name], now[name]), Old: idText(old[name]), New: idText(now[name])}
		if change.New != "" {
			tips = append(tips, now[name])
			if strings.HasPrefix(name, "refs/replace/") {
				change.Risk = "it makes git show and check out one object in place of another"
			}
		}
		r.Refs = append(r.Refs, change)
	}
	return tips
}

func (r *reader) movement(old, now gitdata.ID) string {
	switch {
	case old == gitdata.ID{}:
		return "new"
	case now == gitdata.ID{}:
		return "deleted"
	case r.descends(now, old):
		return "advanced"
	case r.descends(old, now):
		return "rewound"
	}
	return "rewritten"
}

// commit keeps only the start of the author and the message.
func (r *reader) commit(id gitdata.ID) (*gitdata.Commit, error) {
	if c := r.commits[id]; c != nil {
		return c, r.spend(entryWork)
	}
	if err := r.spend(commitWork); err != nil {
		return nil, err
	}
	c, err := r.main.after.Commit(id)
	if err != nil {
		return nil, err
	}
	r.work += len(c.Author) + len(c.Message) + len(c.Parents)*entryWork
	subject, _, _ := strings.Cut(strings.TrimSpace(c.Message), "\n")
	c.Author, c.Message = fmt.Sprintf("%.200s", c.Author), fmt.Sprintf("%.200s", subject)
	r.commits[id] = &c
	return &c, nil
}

// descends goes by the commits' times so as not to read all of history. Where they
// lie it says no, which makes a change look graver and never milder.
func (r *reader) descends(id, ancestor gitdata.ID) bool {
	goal, err := r.commit(ancestor)
	seen := map[gitdata.ID]bool{}
	for queue := []gitdata.ID{id}; err == nil && len(queue) > 0; queue = queue[1:] {
		if queue[0] == ancestor {
			return true
		}
		if !seen[queue[0]] {
			if c, err := r.commit(queue[0]); err == nil && !c.Time.Before(goal.Time.AddDate(0, 0, -1)) {
				queue = append(queue, c.Parents...)
			}
		}
		seen[queue[0]] = true
	}
	return false
}

func (r *reader) know(id gitdata.ID) {
	if id != (gitdata.ID{}) && !r.known[id] {
		r.known[id], r.frontier = true, append(r.frontier, id)
	}
}

// isOld reports whether a reference of the host's leads to a commit. That the host
// has the object is not enough: an earlier apply may have brought it unseen.
func (r *reader) isOld(id gitdata.ID) bool {
	if r.known[id] {
		return true
	}
	if _, _, err := r.main.before.Object(id); err != nil {
		return false
	}
	// Half of the work is kept for showing what then counts as new.
	for ; !r.known[id] && len(r.frontier) > 0 && r.work < maxGitWork/2; r.frontier = r.frontier[1:] {
		r.work += commitWork
		if target, err := peel(r.main.before, r.frontier[0]); err == nil {
			c, _ := r.main.before.Commit(target) // a shallow clone ends here
			for _, next := range append(c.Parents, target) {
				r.know(next)
			}
		}
	}
	return r.known[id]
}

// peel follows tags to a commit.
func peel(in *gitdata.Repository, id gitdata.ID) (gitdata.ID, error) {
	for range 8 {
		kind, data, err := in.Object(id)
		if err != nil || kind == gitdata.KindCommit {
			return id, err
		}
		line, _, _ := strings.Cut(string(data), "\n")
		next, ok := gitdata.ParseID(strings.TrimPrefix(line, "object "))
		if kind != gitdata.KindTag || !ok {
			break
		}
		id = next
	}
	return id, errors.New("a reference leads to it, but it is no commit")
}

func (r *reader) readCommits(tips []gitdata.ID) {
	var queue, listed []gitdata.ID
	for _, tip := range tips {
		if !r.failed("the commits", r.spend(commitWork)) {
			if id, err := peel(r.main.after, tip); !r.failed(tip.String(), err) {
				queue = append(queue, id)
			}
		}
	}
	seen := map[gitdata.ID]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		if seen[id] || r.isOld(id) {
			continue
		}
		if len(listed) == maxCommits {
			r.failed("the earlier commits", fmt.Errorf("a diff lists up to %d", maxCommits))
			break
		}
		c, err := r.commit(id)
		if seen[id] = true; !r.failed("the commit "+id.String(), err) {
			listed, queue = append(listed, id), append(queue, c.Parents...)
		}
	}
	_, head, _ := r.main.before.Head()
	for _, id := range listed {
		c := r.commits[id]
		shown, parent := Commit{ID: id.String(), Author: c.Author, Subject: c.Message}, gitdata.ID{}
		if len(c.Parents) > 1 {
			shown.Notes = append(shown.Notes, "a merge, which is compared with its first parent")
		}
		if len(c.Parents) > 0 {
			// What a commit inherits from one that is not listed must show too.
			if parent = c.Parents[0]; !slices.Contains(listed, parent) && !r.known[parent] {
				parent, shown.Notes = head, append(shown.Notes, "its parent is not listed, so it is compared with the host's HEAD")
			}
		}
		from, err := r.treeOf(parent)
		if err == nil {
			err = r.compareTrees(top, from, c.Tree, &shown.Files)
		}
		r.failed("the files of the commit "+shown.ID, err)
		r.Commits = append(r.Commits, shown)
		r.judge(shown.Files)
	}
}
