package workspace

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/tree"
)

// randomScript makes file operations on so few names that they often collide.
// Many fail, in the same way on both sides. Links lead only downwards, so that
// the script stays in its folder on the host too.
func randomScript(r *rand.Rand, length int) string {
	names := []string{"a", "a", "b", "b", "c", "-rf", "é x", "new\nline", "\xff\x1b", `"q\`, ".wh.a"}
	path := func() string {
		p := "."
		for range 1 + r.IntN(2) + r.IntN(2)*r.IntN(2) {
			p += "/" + names[r.IntN(len(names))]
		}
		return "'" + p + "'"
	}
	operations := []string{
		"mkdir -p $1", "mkdir -p $1/a; echo $3 >$1/b", "echo $3 >$1", "echo $3 >>$1", `printf '\0$3' >$1`, "true >$1",
		"rm -rf $1", "rm -rf $1; mkdir $1", "rm -rf $1; echo $3 >$1", "rm -rf $1; ln -sT $2 $1",
		"test -e $2 || test -L $2 || mv -T $1 $2", "rm -rf $2; mv -T $1 $2",
		// How far cp gets with a copy into the source itself depends on inode numbers,
		// so it goes by way of another name.
		"test -e $2 || { cp -aT $1 .copy && mv -T .copy $2; rm -rf .copy; }",
		"chmod 700 $1", "chmod 755 $1", "ln -sT $2 $1",
	}
	script := "exec 2>/dev/null; set +e; umask 022\n"
	for i := range length {
		script += strings.NewReplacer("$1", path(), "$2", path(), "$3", fmt.Sprint(" ", i, " ")).Replace(operations[r.IntN(len(operations))]) + "\n"
	}
	return script + "true"
}

func TestApplyEqualsWorkInAPlainCopy(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent)
		in.Serve()
		plain := in.Mkdir("plain")
		r := rand.New(rand.NewPCG(1, uint64(min(in.UID, 1))))
		for round := range 20 {
			grow := randomScript(r, 20)
			onHost(t, in, in.Workspace, grow)
			onHost(t, in, in.Dir, "rm -r plain; cp -a workspace plain")
			before := tree.Read(t, in.Workspace)
			for range 2 {
				script := randomScript(r, 15)
				if out := in.RunInput(script, "exec", "-i", "-c", "sh"); out.Code != 0 {
					t.Fatalf("%v after\n%s", out, script)
				}
				onHost(t, in, plain, script)
			}
			when := fmt.Sprint("round ", round)
			before.Want(t, in.Workspace, when+", while staged")
			changed := len(diffOf(t, in).Changes) > 0
			in.Run("workspace", "apply", "--yes").WantCode(t, 0)
			tree.Read(t, plain).Want(t, in.Workspace, when+", after apply")
			if changed {
				in.Run("workspace", "undo").WantCode(t, 0)
			}
			before.Want(t, in.Workspace, when+", after undo")
		}
	})
}
