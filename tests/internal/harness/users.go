package harness

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

// EachUser runs a test as "root" (when the tests run as root) and as "user",
// an ordinary one.
//
// If SUPERVISOR_TEST_SERVICE names the configuration file of a running
// service, [Everywhere] adds a third run against that service.
func EachUser(t *testing.T, test func(t *testing.T, in *Install)) {
	t.Helper()
	if os.Getuid() == 0 {
		t.Run("root", func(t *testing.T) { test(t, New(t)) })
	}
	t.Run("user", func(t *testing.T) { test(t, NewUser(t)) })
}

// Everywhere is [EachUser] plus, if SUPERVISOR_TEST_SERVICE is set, a run
// named "service" in which verbs go to that running service. That run needs
// root, replaces the service's agents for the length of the test, and must not
// be parallel.
func Everywhere(t *testing.T, test func(t *testing.T, in *Install)) {
	t.Helper()
	EachUser(t, test)
	if config := os.Getenv("SUPERVISOR_TEST_SERVICE"); config != "" {
		t.Run("service", func(t *testing.T) { test(t, newPackaged(t, config)) })
	}
}

// NewUser is [New] for an ordinary user: the current one, or under root an id
// that has no account.
func NewUser(t testing.TB) *Install {
	t.Helper()
	if os.Getuid() != 0 {
		return New(t)
	}
	id := UnusedID(60100)
	in := layOut(t, "", id, id)
	in.Configure(DefaultAgent)
	return in
}

// UnusedID returns the first id from start on that no account has.
func UnusedID(start int) int {
	for id := start; ; id++ {
		if _, err := user.LookupId(strconv.Itoa(id)); err != nil {
			return id
		}
	}
}

// Packaged reports whether verbs go to a service that the test did not start.
func (in *Install) Packaged() bool { return in.packaged != nil }

func newPackaged(t testing.TB, config string) *Install {
	t.Helper()
	original, err := os.ReadFile(config)
	Check(t, err)
	account, err := user.Lookup("agent-supervisor")
	Check(t, err)
	uid, err := strconv.Atoi(account.Uid)
	Check(t, err)
	gid, err := strconv.Atoi(account.Gid)
	Check(t, err)
	// The unit has a private /tmp, so its files go where it can see them.
	in := layOut(t, "/srv", uid, gid)
	in.Config, in.State, in.Socket, in.packaged = config, "", "", original
	in.Env = append(in.Env, "SUPERVISOR_CONFIG="+config)
	in.Write("allow-all.toml", AllowAll)
	t.Cleanup(func() { in.reloadWith(original) })
	in.Configure(DefaultAgent)
	return in
}

// configurePackaged keeps the service's own settings and replaces only the
// top-level keys that text has.
func (in *Install) configurePackaged(text string) {
	in.t.Helper()
	var merged, extra map[string]any
	Check(in.t, toml.Unmarshal(in.packaged, &merged))
	Check(in.t, toml.Unmarshal([]byte(text), &extra))
	for key, value := range merged {
		if _, replaced := extra[key]; !replaced {
			extra[key] = value
		}
	}
	data, err := toml.Marshal(extra)
	Check(in.t, err)
	in.reloadWith(data)
}

func (in *Install) reloadWith(config []byte) {
	in.t.Helper()
	Check(in.t, os.WriteFile(in.Config, config, 0o644))
	in.Run("reload", "--yes").WantCode(in.t, 0)
}

func (in *Install) credential() *syscall.Credential {
	if in.UID == os.Getuid() || in.Packaged() {
		return nil
	}
	return &syscall.Credential{Uid: uint32(in.UID), Gid: uint32(in.GID)}
}

// Delegate starts later verbs in version 1 cgroups that are made beneath the
// test's own and belong to the installation's user. It reports false where it
// cannot: without root, or on cgroup v2, where only systemd can delegate.
func (in *Install) Delegate() bool {
	in.t.Helper()
	if os.Getuid() != 0 || in.Packaged() {
		return false
	}
	for controllers, own := range ownCgroups() {
		controller, _, _ := strings.Cut(controllers, ",")
		if !slices.Contains([]string{"memory", "pids", "cpu", "cpuacct", "freezer"}, controller) {
			continue
		}
		dir := filepath.Join(own, filepath.Base(in.Dir))
		Check(in.t, os.Mkdir(dir, 0o755))
		in.t.Cleanup(func() { removeCgroup(in.t, dir) })
		Check(in.t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chown(path, in.UID, in.GID))
		}))
		in.cgroups = append(in.cgroups, dir)
	}
	return in.Delegated()
}

// Delegated reports whether [Install.Delegate] has succeeded.
func (in *Install) Delegated() bool { return len(in.cgroups) > 0 }

// CapMemory limits what later verbs and their sandboxes may use together. It
// needs [Install.Delegate] to have succeeded.
func (in *Install) CapMemory(bytes int) {
	in.t.Helper()
	i := slices.IndexFunc(in.cgroups, func(dir string) bool { return strings.HasPrefix(dir, "/sys/fs/cgroup/memory/") })
	if i < 0 {
		in.t.Fatal("no memory cgroup was delegated")
	}
	Check(in.t, os.WriteFile(in.cgroups[i]+"/memory.limit_in_bytes", []byte(strconv.Itoa(bytes)), 0))
}

// Cgroups lists the cgroups that exist beneath those made by [Install.Delegate].
func (in *Install) Cgroups() []string {
	var found []string
	for _, root := range in.cgroups {
		found = append(found, folders(root)[1:]...)
	}
	return found
}

func folders(root string) []string {
	var found []string
	_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func removeCgroup(t testing.TB, root string) {
	WaitFor(t, "the last process to leave "+root, func() bool {
		for _, dir := range slices.Backward(folders(root)) {
			if os.Remove(dir) != nil {
				return false
			}
		}
		return true
	})
}
