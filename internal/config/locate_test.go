package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/locate"
	"agent-supervisor/internal/stricttoml"
)

const fileName = "supervisor.toml"

func TestLocateKnowsTheKeysOnTheWayToTheSocket(t *testing.T) {
	for table, typ := range map[string]reflect.Type{
		"": reflect.TypeFor[Config](), "channels": reflect.TypeFor[Channels](), "channels.socket": reflect.TypeFor[Socket](),
	} {
		var keys []string
		for field := range typ.Fields() {
			if key := field.Tag.Get("toml"); key != "-" && field.IsExported() {
				keys = append(keys, key)
			}
		}
		if !slices.Equal(keys, strings.Fields(locate.Keys[table])) {
			t.Errorf("locate.Keys[%q] must be %q", table, strings.Join(keys, " "))
		}
	}
}

// Where the quick look is sure, a configuration that loads has the same socket.
func FuzzLocateSocket(f *testing.F) {
	f.Setenv("HOME", "/h")
	f.Setenv("XDG_STATE_HOME", "")
	path := filepath.Join(f.TempDir(), fileName)
	look := func(t testing.TB, text string) (string, bool) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return locate.Socket(path)
	}
	const byDefault, unsure = "/h/.local/state/agent-supervisor/supervisor.sock", ""
	for text, want := range map[string]string{
		"":                             byDefault,
		"[agents.a]\npolcy = 1":        byDefault,
		"state_dir = '~/s'":            "/h/s/supervisor.sock",
		`"state_dir" = "/\u0073/../t"`: "/t/supervisor.sock",
		"channels.socket.path = '/p'":  "/p",
		"state_dir = '/s'\r\n[[routes]]\n[channels]\nsocket.path = '/p'":      "/p",
		"[agents.a]\ninstructions = '''\n[channels.socket]\npath = '/p'\n'''": byDefault,
		"stat_dir = '/s'":                    unsure,
		"State_dir = '/s'":                   unsure,
		"[model]\nstate_dir = '/s'":          unsure,
		"[channel.socket]\npath = '/p'":      unsure,
		"[channels.sockets]\npath = '/p'":    unsure,
		"[channels.socket]\npth = '/p'":      unsure,
		"[[channels.socket]]\npath = '/p'":   unsure,
		"channels.socket = { path = '/p' }":  unsure,
		"'channels.socket'.path = '/p'":      unsure,
		"state_dir = 1":                      unsure,
		"state_dir.a = '/s'":                 unsure,
		"state_dir = '/s'\nstate_dir = '/t'": unsure,
		"state_dir = '/s'\n[agents":          unsure,
	} {
		if got, sure := look(f, text); got != want || sure != (want != unsure) {
			f.Errorf("%q: got %q, %v, want %q", text, got, sure, want)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, sure := look(t, text)
		l := newLoader(path, stricttoml.ReadFile)
		if c, err := l.decode(); sure && err == nil {
			if l.locate(c); c.Channels.Socket.Path != got {
				t.Errorf("got %q, want %q", got, c.Channels.Socket.Path)
			}
		}
	})
}
