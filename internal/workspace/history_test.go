package workspace

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// told words a diff's histories, a line for each commit, file and gap.
func told(d Diff) (lines []string) {
	files := func(files []GitFile) {
		for _, f := range files {
			lines = append(lines, fmt.Sprintf("%s %v unseen=%t", f.Action, f.Path, f.Unseen))
		}
	}
	for _, h := range d.Git {
		lines = append(lines, string(h.Path))
		for _, c := range h.Commits {
			lines = append(lines, c.Subject)
			files(c.Files)
		}
		for _, index := range h.Indexes {
			lines = append(lines, string(index.Path))
			files(index.Files)
		}
		lines = append(lines, h.Unread...)
	}
	return lines
}

func TestHistories(t *testing.T) {
	const plain = "git init -q work; cd work; echo one >f; git add .; git commit -qm first; "
	for _, c := range []struct {
		name, repository, setup, script string
		want                            []string
	}{
		{"a status changes nothing", "", plain + "echo two >f; git add f", "touch f; git status", nil},
		{
			"a linked worktree", "main/.git", linkedWorktree, "echo two >f; git commit -qam second; echo x >g; git add g; echo y >g",
			[]string{"../main/.git", "second", "changed f unseen=false", "../main/.git/worktrees/work/index", "added g unseen=true"},
		},
		{
			"a submodule", "", "git init -q lib; (cd lib; echo one >f; git add .; git commit -qm first); " + plain + "git submodule -q add ../lib a/b",
			"cd a/b; echo two >f; git commit -qam second", []string{".git/modules/a/b", "second", "changed f unseen=false"},
		},
		{
			"a commit that the host has but no reference led to", "", plain + "echo two >f; git commit -qam planted; git reset -q --hard HEAD~",
			"git branch side ORIG_HEAD", []string{".git", "planted", "changed f unseen=true"},
		},
		{
			"a mode", "", plain, "git update-index --chmod=+x f; git commit -qm second", []string{".git", "second", "mode f unseen=true"},
		},
		{
			"a new repository", "", "mkdir work", "git init -q new; cd new; ln -s x l; git add l; git commit -qm first",
			[]string{"new/.git", "first", "added l unseen=false"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, _ := session(t, c.repository, c.setup, c.script)
			if got := told(diffOf(t, s)); !slices.Equal(got, c.want) {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestHistoriesPastTheLimitsSaySo(t *testing.T) {
	s, _ := session(t, "", "git init -q work", `for i in $(seq 205); do
			printf 'commit refs/heads/long\ncommitter A <a@example.com> 1 +0000\ndata 0\n'
			test $i != 1 || printf 'M 644 inline early\ndata 2\nx\n'
		done | git fast-import --quiet`)
	got := strings.Join(told(diffOf(t, s)), "\n")
	if !strings.Contains(got, "added early unseen=true") || !strings.Contains(got, "lists up to 200") {
		t.Errorf("got %s", got)
	}

	// Each tree holds the last one twice.
	s, _ = session(t, "", "git init -q work", `id=$(printf '100644 blob %s\tf\n' $(git hash-object /dev/null | tr 0-9 1-90) | git mktree --missing)
		for i in $(seq 16); do id=$(printf '40000 tree %s\t%s\n' $id a $id b | git mktree); done
		git branch vast $(git commit-tree -m vast $id)`)
	if h := diffOf(t, s).Git[0]; len(h.Unread) != 1 || len(h.Commits[0].Files) > maxGitFiles+1 {
		t.Errorf("%d files are listed, and unread is %q", len(h.Commits[0].Files), h.Unread)
	}
}
