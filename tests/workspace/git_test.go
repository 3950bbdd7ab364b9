package workspace

import (
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const asAgent = `git() { command git -c user.name=Agent -c user.email=a@example.com -c init.defaultBranch=main "$@"; }
	`

func TestADiffShowsCommitsAndTheIndex(t *testing.T) {
	harness.NeedProgram(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent)
		onHost(t, in, in.Workspace, asAgent+`git init -q; echo one | tee f kept; git add .; git commit -qm first
			git commit -q --allow-empty -m hosts; git branch back; git branch gone; git gc -q`)
		sh(t, in, asAgent+`echo two >f; git commit -qam "$(printf 'second\033[2J')"; git branch -qD gone; git branch -f back HEAD~2
			git checkout -qb side; echo tucked away >.envrc; git add .; git commit -qm third; git tag -am tag v1; git checkout -qb next main
			echo only staged >f; git add f; echo two >f; git rm -q --cached kept`)
		text := in.Run("workspace", "diff").WantCode(t, 0).Stdout
		harness.WantAll(t, text, "ref HEAD switched: refs/heads/main ", "ref refs/heads/main advanced", "ref refs/heads/gone deleted",
			"ref refs/heads/back rewound", "ref refs/heads/side new", "ref refs/tags/v1 new", "Agent <a@example.com>: second", "\n  changed f\n",
			": third\n  added .envrc, unlike the work tree\n--- /dev/null\n+++ b/.envrc\n", "+tucked away\n", "RISKY .envrc in commit ",
			"index .git/index, compared with HEAD\n  changed f, unlike the work tree\n", "-two\n+only staged\n", "deleted kept, unlike the work tree")
		wantNone(t, text, "\x1b", ": first", ": hosts", "NOT READ")
		harness.WantAll(t, in.Run("workspace", "diff", "--json").Stdout, "+tucked away", `"unseen"`)

		sh(t, in, `id=$(git rev-parse side); rm -f .git/objects/$(echo $id | sed 's,..,&/,'); echo junk >.git/index`)
		harness.WantAll(t, in.Run("workspace", "diff").WantCode(t, 0).Stdout, "NOT READ in .git: .git/index: the index is damaged", "is not in the repository")
	})
}
