package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/who"
)

// write makes a folder with the given files, and returns its supervisor.toml.
func write(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "mes données")
	t.Setenv("HOME", filepath.Join(dir, "home"))
	t.Setenv("XDG_STATE_HOME", "")
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, fileName)
}

func mustLoad(t *testing.T, path string) *Config {
	t.Helper()
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDefaults(t *testing.T) {
	c := mustLoad(t, write(t, map[string]string{fileName: ""}))
	a := c.Agents[DefaultAgent]
	want := Limits{Timeout: Duration{10 * time.Second}, Memory: 512 << 20, Pids: 128, CPUs: 2, Output: 8 << 20, Tmp: 256 << 20, Stage: 2 << 30, Home: 10 << 30}
	if a.Limits != want || a.Access != ReadOnly || a.Policy.Name() != "inspect" || a.Model.Name != "qwen3:8b" {
		t.Errorf("default agent: %+v", a)
	}
	if want := filepath.Join(os.Getenv("HOME"), ".local/state/agent-supervisor/supervisor.sock"); c.Channels.Socket.Path != want {
		t.Errorf("socket %q, want %q", c.Channels.Socket.Path, want)
	}
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	path := write(t, map[string]string{
		fileName: "\ufeffstate_dir = \"état\"\r\n[model]\r\napi_key_file = \"key\"\r\n[agents.a]\r\nmodel.name = \"small\"\r\n" +
			"instructions_file = \"i.txt\"\r\nmounts = [{ source = \"~/d\", target = \"/d/\" }]\r\n" +
			"[agents.b]\r\nmodel = { url = \"http://127.0.0.1:1/v1\" }\r\nlimits = { memory = \"1.5 GiB\", timeout = \"2d\" }\r\n",
		"i.txt": "\ufeffone\r\ntwo\r\n",
		"key":   "\ufeffsecret\r\n",
	})
	c, dir := mustLoad(t, path), filepath.Dir(path)
	a, b := c.Agents["a"], c.Agents["b"]
	if c.StateDir != dir+"/état" || a.Instructions != "one\ntwo" || a.Model.Name != "small" || a.Mounts[0] != (Mount{Source: dir + "/home/d", Target: "/d"}) {
		t.Errorf("state %q, agent %+v", c.StateDir, a)
	}
	if b.Limits.Memory != 1536<<20 || b.Limits.Timeout.Duration != 48*time.Hour || b.Model.Name != "qwen3:8b" {
		t.Errorf("agent %+v", b)
	}
	if b.Model.APIKeyFile != "" {
		t.Error("the key followed an agent to another server")
	}
	if key, err := ReadSecret(a.Model.APIKeyFile); key != "secret" || err != nil {
		t.Errorf("key %q, %v", key, err)
	}
	restored, err := Restore(c.Path, c.Sources)
	if err != nil || restored.Agents["a"].Instructions != a.Instructions || len(c.Sources) != 2 {
		t.Errorf("restoring %d sources: %v", len(c.Sources), err)
	}
}

func TestMistakesNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		`stat_dir = "x"`:                                                  "state_dir",
		`require = ["selinux"]`:                                           "landlock, cgroup",
		`model.url = "localhost:11434"`:                                   "model.url",
		`agents.a.access = "rw"`:                                          "read-only, staged",
		`agents.a.access = "staged"`:                                      "set workspace",
		`agents.a.policy = "missing.toml"`:                                "missing.toml",
		`agents."../a".max_steps = 1`:                                     "cannot be a name",
		`agents.a.limits.timeout = "10"`:                                  "with a unit",
		`agents.a.limits.timeout = "0s"`:                                  "positive",
		`agents.a.limits.memory = "5 apples"`:                             "512MiB",
		`agents.a.limits.pids = -1`:                                       "limits.pids",
		`agents.a.limits.cpus = nan`:                                      "limits.cpus",
		`agents.a.reveal = [".shh"]`:                                      ".ssh",
		`agents.a.mounts = [{ source = "d", target = "d" }]`:              "target must be absolute",
		`agents.a.mounts = [{ source = "d", target = "/usr" }]`:           "overlaps",
		`agents.a.mounts = [{ source = "d", target = "/x/../proc/1" }]`:   "overlaps /proc",
		`routes = [{ agent = "nobody" }]`:                                 "the agents are default",
		`routes = [{ tools = ["bash"] }]`:                                 "read_file",
		`routes = [{ trust = "host" }]`:                                   "only the socket",
		`routes = [{ when = { channel = "http" }, trust = "host" }]`:      "only the socket",
		`routes = [{ when = { channel = "telgram" }, tools = ["shell"]}]`: "telegram",
	} {
		if _, err := Load(write(t, map[string]string{fileName: text})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a mention of %q", text, err, want)
		}
	}
}

func TestFoldersThatWouldShowSecrets(t *testing.T) {
	const base = "state_dir = \"var/state\"\nchannels.socket.path = \"run/s.sock\"\nmodel.api_key_file = \"keys/k\"\n"
	for folder, want := range map[string]string{
		"notes": "", "var/state/workspaces/a": "", "var/stately": "",
		".": "state folder", "var": "state folder", "link": "state folder", "var/state/audit": "state folder",
		"run": "socket", "keys": "token or key", "absent": "cannot be used",
	} {
		for _, key := range []string{"workspace = \"" + folder + "\"", "mounts = [{ source = \"" + folder + "\", target = \"/m\" }]"} {
			path := write(t, map[string]string{
				fileName: base + "agents.a." + key, "notes/f": "", "keys/k": "", "run/f": "",
				"var/state/audit/f": "", "var/stately/f": "", "var/state/workspaces/a/f": "",
			})
			if err := os.Symlink("var", filepath.Join(filepath.Dir(path), "link")); err != nil {
				t.Fatal(err)
			}
			err := mustLoad(t, path).CheckFolders()
			if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", key, err, want)
			}
		}
	}
}

func TestSocketIsFoundPastAMistake(t *testing.T) {
	path := write(t, map[string]string{fileName: "state_dir = \"/s\"\n[agents.a\n"})
	if socket, err := SocketPath(path); socket != "/s/supervisor.sock" || err != nil {
		t.Errorf("got %q, %v", socket, err)
	}
	if socket, err := SocketPath(write(t, map[string]string{fileName: "oops\nstate_dir = \"/s\"\n"})); err == nil {
		t.Errorf("guessed %q", socket)
	}
}

func TestGrant(t *testing.T) {
	c := mustLoad(t, write(t, map[string]string{fileName: `
[agents.other]
[[routes]]
when = { channel = "telegram", group = true }
tools = []
[[routes]]
when = { channel = "telegram", sender = "7" }
agent = "other"
tools = ["shell"]
approvals = "owner"
[[routes]]
when = { channel = "socket", sender = "1001" }
`}))
	narrow := Grant{Agent: DefaultAgent, Tools: []string{ToolListFiles, ToolReadFile, ToolRemember}}
	for origin, want := range map[who.Caller]Grant{
		{Channel: "telegram", Sender: "7", Group: true}: {Agent: DefaultAgent, Tools: []string{}},
		{Channel: "telegram", Sender: "7"}:              {Agent: "other", Tools: []string{ToolShell}, Owners: true},
		{Channel: "telegram", Sender: "77"}:             narrow,
		{Channel: "http", Sender: "7"}:                  narrow,
		{}:                                              narrow,
		{Channel: "socket", Sender: "1001"}:             narrow,
		{Channel: "socket", Sender: "1000"}:             {Agent: DefaultAgent, Trust: who.HostTrust, Tools: allTools()},
	} {
		if got := c.Grant(origin); !reflect.DeepEqual(got, want) {
			t.Errorf("%+v: got %+v, want %+v", origin, got, want)
		}
	}
}

func TestHidden(t *testing.T) {
	hidden := (&Agent{Reveal: []string{".env"}, Hide: []string{"*.pem"}}).Hidden()
	if slices.Contains(hidden, ".env") || !slices.Contains(hidden, ".ssh") || !slices.Contains(hidden, "*.pem") {
		t.Errorf("hidden: %q", hidden)
	}
}

func TestStarter(t *testing.T) {
	path := write(t, map[string]string{"it's \"here\"/f": ""})
	workspace := filepath.Join(filepath.Dir(path), "it's \"here\"")
	if err := WriteStarter(path, who.Here{Preset: "inspect", Folder: workspace}, false); err != nil {
		t.Fatal(err)
	}
	if got := mustLoad(t, path).Agents[DefaultAgent].Workspace; got != workspace {
		t.Errorf("workspace %q, want %q", got, workspace)
	}
	if err := WriteStarter(path, who.Here{Preset: "inspect"}, false); err == nil || mustLoad(t, path).Agents[DefaultAgent].Workspace != workspace {
		t.Errorf("a second init gave %v, or replaced the file", err)
	}
}

func TestStateAndSecretsStayOutOfSystemFolders(t *testing.T) {
	for text, refused := range map[string]bool{
		"state_dir = '/usr/local/var/state'":                             true,
		"state_dir = '/state'\nchannels.http.token_file = '/usr/token'":  true,
		"state_dir = '/state'\nchannels.http.token_file = '/usrs/token'": false,
	} {
		cfg, err := load("/c.toml", func(string) ([]byte, error) { return []byte(text), nil })
		if err != nil {
			t.Fatal(err)
		}
		if err := cfg.CheckSystemFolders(); (err != nil) != refused {
			t.Errorf("%s: %v", text, err)
		}
	}
}
