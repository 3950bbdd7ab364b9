package harness

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// AllowAll is a policy that leaves everything to the kernel. Every
// installation has it as $DIR/allow-all.toml.
const AllowAll = `version = 1
pipelines = true
children = "any"

[[rule]]
id = "anything"
program = "*"
decision = "allow"
`

// DefaultAgent is the configuration that an installation starts with. It ends
// inside the agent's table, so more of the agent's keys can be appended.
const DefaultAgent = `[agents.default]
policy = "$DIR/allow-all.toml"
workspace = "$DIR/workspace"
`

// Install is one installation in a temporary folder, which is removed when
// the test ends.
type Install struct {
	Dir       string   // holds all the rest; "$DIR" in a configuration
	Config    string   // the configuration file
	Workspace string   // the default agent's workspace
	State     string   // state_dir
	Socket    string   // where the service listens
	Binary    string   // the program that verbs run
	Env       []string // the verbs' whole environment
	UID, GID  int      // who runs the verbs and owns the files

	t        testing.TB
	killed   *atomic.Bool // a signal ended one of its verbs
	cgroups  []string     // see Delegate
	packaged []byte       // the original configuration of a running service
}

// New makes an installation for the current user, with [DefaultAgent].
func New(t testing.TB) *Install {
	t.Helper()
	in := layOut(t, "", os.Getuid(), os.Getgid())
	in.Configure(DefaultAgent)
	return in
}

func layOut(t testing.TB, parent string, uid, gid int) *Install {
	t.Helper()
	// Not t.TempDir: its long names overflow a socket's address, and other
	// users cannot enter it.
	dir, err := os.MkdirTemp(parent, "sv-")
	Check(t, err)
	t.Cleanup(func() { removeAll(t, dir) })
	Check(t, os.Chmod(dir, 0o755))
	Check(t, os.Chown(dir, uid, gid))
	in := &Install{Dir: dir, Binary: Binary(t), UID: uid, GID: gid, t: t, killed: new(atomic.Bool)}
	t.Cleanup(in.sweepCgroups)
	in.Config, in.State, in.Socket = in.Path("supervisor.toml"), in.Path("state"), in.Path("supervisor.sock")
	in.Workspace = in.Mkdir("workspace")
	in.Env = append(homeEnv(in.Mkdir("home"), in.Mkdir("run")), "PATH="+systemPath, "SUPERVISOR_CONFIG="+in.Config)
	in.Write("allow-all.toml", AllowAll)
	return in
}

func homeEnv(home, runtime string) []string {
	return append(reportsEnv(),
		"HOME="+home,
		"XDG_CONFIG_HOME="+home+"/.config",
		"XDG_STATE_HOME="+home+"/.local/state",
		"XDG_DATA_HOME="+home+"/.local/share",
		"XDG_CACHE_HOME="+home+"/.cache",
		"XDG_RUNTIME_DIR="+runtime,
		"LANG=C.UTF-8",
	)
}

// removeAll also removes folders of mode 0, such as overlayfs leaves.
func removeAll(t testing.TB, dir string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	if err := os.RemoveAll(dir); err != nil {
		t.Error(err)
	}
}

// Path returns the absolute path of a name inside the installation.
func (in *Install) Path(name string) string { return filepath.Join(in.Dir, name) }

// Mkdir makes a folder and its parents for the installation's user, and
// returns its path.
func (in *Install) Mkdir(name string) string {
	in.t.Helper()
	path := in.Path(name)
	if _, err := os.Stat(path); err != nil {
		in.Mkdir(filepath.Dir(name))
		Check(in.t, os.Mkdir(path, 0o755))
		Check(in.t, os.Chown(path, in.UID, in.GID))
	}
	return path
}

// Write makes a file of mode 0600 for the installation's user, and returns
// its path.
func (in *Install) Write(name, content string) string {
	in.t.Helper()
	in.Mkdir(filepath.Dir(name))
	path := in.Path(name)
	Check(in.t, os.WriteFile(path, []byte(content), 0o600))
	Check(in.t, os.Chown(path, in.UID, in.GID))
	if in.Packaged() { // whose monitor has another user, in the same group
		Check(in.t, os.Chmod(path, 0o640))
	}
	return path
}

// Configure replaces the configuration, with "$DIR" standing for Dir. Unless
// the text has its own, it adds state_dir, [channels.socket] and a [model]
// that refuses every request, so that no test reaches anything of the
// machine's.
func (in *Install) Configure(text string) {
	in.t.Helper()
	text = strings.ReplaceAll(text, "$DIR", in.Dir)
	if in.Packaged() {
		in.configurePackaged(text)
		return
	}
	in.Write("supervisor.toml", selfContained(text))
}

func selfContained(config string) string {
	if !strings.Contains(config, "state_dir") {
		config = "state_dir = \"state\"\n" + config
	}
	if !strings.Contains(config, "[channels.socket]") {
		config += "\n[channels.socket]\npath = \"supervisor.sock\"\n"
	}
	if !strings.Contains(config, "[model]") {
		config += fmt.Sprintf("\n[model]\nurl = %q\n", noModel()+"/v1")
	}
	return config
}

var noModel = sync.OnceValue(func() string {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this test configured no model", http.StatusNotImplemented)
	})).URL
})

// For returns the same installation for use in a subtest.
func (in *Install) For(t testing.TB) *Install {
	same := *in
	same.t = t
	return &same
}
