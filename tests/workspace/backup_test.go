package workspace

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// elsewhere returns the installation with another state folder and socket.
func elsewhere(in *harness.Install, agent, state string) *harness.Install {
	other := *in
	other.State = in.Path(state)
	other.Config = in.Write("other.toml", fmt.Sprintf("state_dir = %q\n%s\n[channels.socket]\npath = 'other.sock'\n", state, strings.ReplaceAll(agent, "$DIR", in.Dir)))
	other.Env = slices.Concat(in.Env, []string{"SUPERVISOR_CONFIG=" + other.Config})
	return &other
}

func TestABackupFromUnderLoadIsRestoredElsewhere(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		harness.EachUser(t, func(t *testing.T, in *harness.Install) {
			const agent = stagedAgent + "home = 'kept'\n[audit]\nsegment_size = '8KiB'\nkeep_output = '1MiB'\n"
			for _, name := range []string{"gone", "old", "dir/a", "dir/b", "replaced/x", "kept"} {
				in.Write("workspace/"+name, name+"\n")
			}
			in.Configure(agent)
			start(in)
			sh(t, in, `rm gone; mv old new; mv dir moved; rm -r replaced; mkdir replaced; echo y >replaced/y; echo home >~/note
				mkdir shut; echo inside >shut/f; ln shut/f twin; chmod 0 shut; ln -s /etc/passwd link; printf odd >"$(printf 'a\n\377')"`)
			in.Run("workspace", "checkpoint", "one").WantCode(t, 0)
			in.Run("exec", "--session", "holes", "--", "sh", "-ec", "truncate -s 100M big; echo end >>big; mkfifo pipe; echo z >z; chmod 0 z").WantCode(t, 0)
			printed := in.Exec("--", "seq", "2000")
			before := in.Run("workspace", "diff").WantCode(t, 0).Stdout

			// Each command leaves two files alike, unless it is caught halfway.
			var stop atomic.Bool
			var ran atomic.Int64
			var load sync.WaitGroup
			load.Go(func() {
				for !stop.Load() {
					if out, err := in.Command("exec", "--session", "busy", "--", "sh", "-ec", "date +%N >a; sleep 0.02; cp a b").CombinedOutput(); err != nil {
						t.Errorf("a command beside the backup: %v: %s", err, out)
					}
					ran.Add(1)
				}
			})
			harness.WaitFor(t, "load", func() bool { return ran.Load() > 0 })
			taken := in.Run("backup", "all.tar.gz")
			stop.Store(true)
			load.Wait()
			taken.WantCode(t, 0)
			if info, err := os.Stat(in.Path("all.tar.gz")); err != nil || info.Mode().Perm() != 0o600 || info.Size() > 64<<10 {
				t.Fatalf("the archive is %v (%v)", info, err)
			}
			in.Run("backup", "all.tar.gz").WantError(t, "exists")
			in.Run("restore", "all.tar.gz").WantError(t, "hint:")

			other := elsewhere(in, agent, "deep/other")
			other.Run("restore", "all.tar.gz").WantCode(t, 0)
			other.Run("restore", "all.tar.gz").WantError(t, "never overwrites")
			other.Run("audit", "verify", "--key", in.Write("key", in.Run("audit", "key").Stdout)).WantCode(t, 0)
			harness.WantAll(t, other.Run("audit", "list", "--json").Stdout, `"status":"backup"`, `"status":"restored"`, "rm gone")
			other.Run("audit", "output", printed.ID).Want(t, 0, printed.Stdout)
			other.Run("workspace", "diff").Want(t, 0, before)
			if taken.Stderr == "" { // or a command outlasted the backup's patience, and it said so
				other.Run("exec", "--session", "busy", "--", "cmp", "a", "b").WantCode(t, 0)
			}
			other.Run("exec", "--session", "holes", "--", "sh", "-c", "stat -c '%s %F' big pipe; stat -c %a z; tail -c 4 big; cat ~/note").
				Want(t, 0, "104857604 regular file\n0 fifo\n0\nend\nhome\n")
			other.Run("workspace", "fork", "one", "forked").WantCode(t, 0)
			other.Run("exec", "--session", "forked", "--", "sh", "-c", "stat -c %a shut; stat -c %h twin; ls replaced").Want(t, 0, "0\n2\ny\n")

			other.Run("workspace", "apply", "--yes").WantCode(t, 0)
			for name, content := range map[string]string{
				"gone": "", "old": "", "new": "old\n", "dir/a": "", "moved/a": "dir/a\n", "replaced/x": "", "replaced/y": "y\n", "kept": "kept\n", "twin": "inside\n",
			} {
				wantFile(t, in, name, content)
			}
		})
	})
}

func TestADamagedBackupChangesNothing(t *testing.T) {
	in := harness.NewUser(t)
	in.Configure(stagedAgent)
	in.Run("backup", "none").WantError(t, "no state")
	sh(t, in, "mkdir shut; head -c 200000 /dev/urandom >shut/f; chmod 0 shut")
	whole := []byte(in.Run("backup", "-").WantCode(t, 0).Stdout)
	flipped := bytes.Clone(whole)
	flipped[len(whole)/2] ^= 1

	other := elsewhere(in, stagedAgent, "deep/other")
	for name, data := range map[string][]byte{
		"flipped": flipped, "cut": whole[:len(whole)/2], "last byte": whole[:len(whole)-1], "longer": append(bytes.Clone(whole), "more"...), "empty": nil,
	} {
		other.RunInput(string(data), "restore", "-").WantError(t, "damaged", "hint:")
		if _, err := os.Lstat(in.Path("deep")); !os.IsNotExist(err) {
			t.Fatalf("an archive that is %s left something: %v", name, err)
		}
	}
	in.Mkdir("deep/other")
	other.RunInput(string(flipped), "restore", "-").WantError(t, "damaged")
	if left, err := os.ReadDir(other.State); err != nil || len(left) > 0 {
		t.Fatalf("the empty folder has %v (%v)", left, err)
	}

	in.Write("deep/other/.restoring/half", "of a restore that was killed")
	other.Run("exec", "--", "true").WantError(t, "interrupted")
	other.RunInput(string(whole), "restore", "-").WantCode(t, 0)
	other.Run("exec", "--", "stat", "-c", "%a", "shut").Want(t, 0, "0\n")
}
