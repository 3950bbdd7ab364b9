package service

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// archive is an installation that the first release, commit 1b5d2d8, wrote and stopped
// in: its configuration, workspace and whole state folder, and in "printed" what
// it said of them. Its keys were made for it, and guard nothing.
//
// It must never be written by a later version. SUPERVISOR_TEST_RELEASE, naming that
// release's binary, writes it again with writeArchive.
const archive = "testdata/release-1b5d2d8.tar.gz"

// sender is the uid that wrote the archive, and so names its sessions.
const sender = 60100

const releasePolicy = `version = 1
children = "any"
rule = [{ id = "sh", program = "sh", decision = "allow" }, { id = "cat", program = "cat", decision = "allow" }]
`

const releaseConfig = `[model]
url = %q
[agents.default]
policy = "policy.toml"
workspace = "workspace"
access = "staged"
limits = { timeout = "1m" }
[channels.socket]
path = "state/s"
`

// listings holds the verbs whose output must stay the same.
var listings = map[string][]string{
	"audit":  {"audit", "list", "--json"},
	"memory": {"memory", "list", "--json"},
}

func run(t *testing.T, argv ...string) {
	t.Helper()
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%q: %v: %s", argv, err, out)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(data)
}

func asSender(t *testing.T) *harness.Install {
	in := newUser(t)
	in.UID, in.GID, in.Socket = sender, sender, in.State+"/s"
	run(t, "chown", "-R", fmt.Sprintf("%d:%[1]d", sender), in.Dir)
	return in
}

func writeArchive(t *testing.T, binary string) {
	in := asSender(t)
	in.Binary = binary
	model := fake.Start(t, fake.Tool("remember", `{"text":"the cat is called Miso"}`), fake.Say("noted, said the first release"))
	in.Write("policy.toml", releasePolicy)
	for _, name := range []string{"applied", "changed", "deleted", "folder/inner"} {
		in.Write("workspace/"+name, "old\n")
	}
	in.Configure(fmt.Sprintf(releaseConfig, model.URL))
	s := in.Serve()
	in.Run("ask", "--session", "chat", "remember my cat").WantCode(t, 0)
	in.Run("exec", "--", "id").WantCode(t, 126)
	in.Exec("--", "sh", "-c", "echo new >applied").Want(t, "")
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
	in.Exec("--", "sh", "-c", "echo new >changed; echo new >added; rm -r deleted folder; mkdir folder; ln -s added link").Want(t, "")
	in.Write("policy.toml", strings.Replace(releasePolicy, "[{", `[{ id = "id", program = "id", decision = "allow" }, {`, 1))
	in.Run("reload")
	for name, verb := range listings {
		in.Write("printed/"+name, in.Run(verb...).WantCode(t, 0).Stdout)
	}
	in.Write("printed/diff", in.Run("workspace", "diff").WantCode(t, 0).Stdout)
	in.Write("printed/folder", in.Dir)
	s.Stop().WantCode(t, 0)
	run(t, "sh", "-c", `cd "$0" && find workspace state -printf "%i %p\n" >printed/inodes`, in.Dir)
	harness.Check(t, os.MkdirAll(filepath.Dir(archive), 0o755))
	run(t, "tar", "--create", "--gzip", "--format=posix", "--xattrs", "--numeric-owner", "--file", archive, "-C", in.Dir,
		"supervisor.toml", "policy.toml", "workspace", "state", "printed")
}

// unpack changes only what no copy can keep: the folder's path, the inodes and ctimes by
// which a stage knows files, and the model's address.
func unpack(t *testing.T, model *fake.Server) *harness.Install {
	in := asSender(t)
	run(t, "tar", "--extract", "--xattrs", "--xattrs-include=*", "--numeric-owner", "--file", archive, "-C", in.Dir)
	copies := map[string]unix.Stat_t{}
	for line := range strings.Lines(read(t, in.Path("printed/inodes"))) {
		was, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		var now unix.Stat_t
		harness.Check(t, unix.Lstat(in.Path(name), &now))
		copies[was] = now
	}
	stamp := regexp.MustCompile(`"inode":(\d+)(?:(,"mtime":\d+),"ctime":\d+)?`)
	stored, err := filepath.Glob(in.State + "/stages/*/*.json")
	harness.Check(t, err)
	for _, file := range append(stored, in.State+"/accepted.json") {
		text := stamp.ReplaceAllStringFunc(read(t, file), func(was string) string {
			parts := stamp.FindStringSubmatch(was)
			now := copies[parts[1]]
			if parts[2] == "" { // a folder
				return fmt.Sprintf(`"inode":%d`, now.Ino)
			}
			return fmt.Sprintf(`"inode":%d%s,"ctime":%d`, now.Ino, parts[2], now.Ctim.Nano())
		})
		harness.Check(t, os.WriteFile(file, []byte(strings.ReplaceAll(text, read(t, in.Path("printed/folder")), in.Dir)), 0))
	}
	in.Write("supervisor.toml", regexp.MustCompile(`http://[^"]*`).ReplaceAllString(read(t, in.Config), model.URL))
	return in
}

func TestWhatTheFirstReleaseWroteOpensWhole(t *testing.T) {
	if binary := os.Getenv("SUPERVISOR_TEST_RELEASE"); binary != "" {
		writeArchive(t, binary)
	}
	t.Run("one user", func(t *testing.T) {
		model := fake.Start(t, fake.Say("Miso"))
		in := unpack(t, model)
		in.Serve()
		wantTheArchive(t, in)
		in.Run("ask", "--session", "chat", "what is it called?").WantCode(t, 0)
		harness.WantAll(t, fmt.Sprint(model.Requests()[0].Messages), "remember my cat", "noted, said the first release")
		in.Exec("--", "cat", "applied", "link").Want(t, "old\nnew\n")
	})
	t.Run("every query", func(t *testing.T) { wantEveryQuery(t, unpack(t, fake.Start(t))) })
	t.Run("two users", func(t *testing.T) {
		p := pairOf(t, unpack(t, fake.Start(t)))
		p.serve()
		wantTheArchive(t, p.operator)
	})
}

func wantTheArchive(t *testing.T, in *harness.Install) {
	printed := func(name string) string { return read(t, in.Path("printed/"+name)) }
	in.Run("audit", "verify").WantCode(t, 0)
	if log := in.Run(listings["audit"]...).Stdout; !strings.Contains(printed("audit"), `"denied"`) || !strings.HasPrefix(log, printed("audit")) {
		t.Errorf("the log was\n%s\nand is\n%s", printed("audit"), log)
	}
	harness.WantAll(t, in.Run(listings["memory"]...).Want(t, 0, printed("memory")).Stdout, "Miso")

	// The rule that was held still is.
	in.Run("exec", "--", "id").WantCode(t, 126)
	held := in.Run("policy", "proposals", "--json").WantCode(t, 0).Stdout
	harness.WantAll(t, held, "id: deny → allow")
	in.Run("policy", "accept", harness.JSONLines[struct{ ID string }](t, held)[0].ID).WantCode(t, 0)
	in.Exec("--", "id", "-u").Want(t, "1000\n")

	var stage string
	for _, record := range harness.JSONLines[struct{ Detail struct{ Stage string } }](t, printed("audit")) {
		stage = max(stage, record.Detail.Stage)
	}
	in.Run("workspace", "diff", "--session", stage).Want(t, 0, printed("diff"))
	in.Run("workspace", "undo", "--session", stage).WantCode(t, 0)
	if got := read(t, in.Workspace+"/applied"); got != "old\n" {
		t.Errorf("the release's apply was not undone: %q", got)
	}
	in.Run("workspace", "apply", "--yes", "--session", stage).WantCode(t, 0)
	files, err := exec.Command("sh", "-c", `cd "$0" && grep -R . . | sort`, in.Workspace).Output()
	if want := "./added:new\n./applied:old\n./changed:new\n./link:new\n"; string(files) != want {
		t.Errorf("the workspace holds %q, %v", files, err)
	}
	in.Run("audit", "verify").WantCode(t, 0)
}
