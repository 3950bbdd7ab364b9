//go:build projects

package projects

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// patience bounds one download, build or suite.
const patience = 10 * time.Minute

func cache(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("../../.cache/projects", name))
	harness.Check(t, err)
	return path
}

func (p project) variables() []string {
	return []string{"NAME=" + p.pkg, "VERSION=" + p.version, "MORE=" + p.more}
}

// download fetches a project unless that was done by the same script, and
// returns its folder.
func (p project) download(t *testing.T) string {
	script := cmp.Or(p.fetch, p.language.fetch)
	folder := cache(t, fmt.Sprintf("%s-%.4x", p.name, sha256.Sum256([]byte(script+fmt.Sprint(p.variables())))))
	if _, err := os.Stat(folder); err == nil {
		return folder
	}
	// Away from this repository, whose files the tools would take for the project's.
	work, shared := t.TempDir(), cache(t, p.language.name)
	harness.Check(t, os.MkdirAll(shared, 0o755))
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = work, slices.Concat(os.Environ(), p.variables(), []string{"SHARED=" + shared})
	must(t, cmd)
	harness.Check(t, os.RemoveAll(folder+".part"))
	must(t, exec.Command("cp", "-a", work, folder+".part"))
	harness.Check(t, os.Rename(folder+".part", folder))
	return folder
}

// downloadAll takes the languages side by side. The projects of one share a cache.
func downloadAll(t *testing.T, projects []project) {
	byLanguage := map[string][]project{}
	for _, p := range projects {
		byLanguage[p.language.name] = append(byLanguage[p.language.name], p)
	}
	for language, projects := range byLanguage {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			for _, p := range projects {
				t.Run(p.name, func(t *testing.T) { p.download(t) })
			}
		})
	}
}

// developer is a user with a fresh home, toolchains, and no configuration.
type developer struct {
	*harness.Install
	name, home string
	served     *developer // the same one with a service, if runs are timed
}

// withService starts a service with a state folder of its own, which d's commands do
// not find. A project's sandbox then lives between its commands.
func (d developer) withService() *developer {
	in, state := *d.Install, d.Mkdir("served")
	in.Env, in.Socket = append(slices.Clone(in.Env), "XDG_STATE_HOME="+state), state+"/agent-supervisor/supervisor.sock"
	in.Serve()
	d.Install = &in
	return &d
}

func newDeveloper(t *testing.T, in *harness.Install) developer {
	d := developer{Install: in, name: filepath.Base(t.Name()), home: in.Path("home")}
	in.Env = slices.DeleteFunc(in.Env, func(pair string) bool { return strings.HasPrefix(pair, "SUPERVISOR_CONFIG=") })
	in.Write("home/.gitconfig", "[user]\nname = Dev\nemail = dev@example.invalid\n")
	// Java asks the account database for the home, and not HOME.
	in.Env = append(in.Env, "MAVEN_OPTS=-Duser.home="+d.home)
	in.Env = append(in.Env, "npm_config_update_notifier=false")
	// Suites leave folders of fixed names, which the next user could not write.
	in.Env = append(in.Env, "TMPDIR="+in.Mkdir("tmp"), "JAVA_TOOL_OPTIONS=-Djava.io.tmpdir="+in.Path("tmp"))
	if in.UID == os.Getuid() {
		own, err := os.UserHomeDir()
		harness.Check(t, err)
		in.Env = append(in.Env, "PATH="+os.Getenv("PATH"), "JAVA_HOME="+os.Getenv("JAVA_HOME"),
			"PYENV_ROOT="+cmp.Or(os.Getenv("PYENV_ROOT"), own+"/.pyenv"), "RUSTUP_HOME="+cmp.Or(os.Getenv("RUSTUP_HOME"), own+"/.rustup"))
		return d
	}
	// Another user cannot enter root's home, so it gets those toolchains in its own.
	path := "/usr/local/bin:/usr/bin:/bin"
	for name, query := range map[string][]string{"go": {"go", "env", "GOROOT"}, "rust": {"rustc", "--print", "sysroot"}} {
		root := strings.TrimSpace(must(t, exec.Command(query[0], query[1:]...)))
		if !strings.HasPrefix(root, "/usr/") && root != "/usr" {
			own := in.Path("home/" + name + "-sdk")
			must(t, exec.Command("sh", "-c", `cp -al "$0/." "$1" 2>/dev/null || cp -a --remove-destination "$0/." "$1"`, root, own))
			root = own
		}
		path = root + "/bin:" + path
	}
	in.Env = append(in.Env, "PATH="+path)
	return d
}

// take copies the contents of a folder for the developer to own.
func (d developer) take(t *testing.T, from, to string) {
	work := d.Path("taking")
	must(t, exec.Command("sh", "-ec", `cp -a "$0" "$1"; chown -hR "$3" "$1"; cp -alf "$1/." "$2"; rm -rf "$1"`,
		from, work, to, fmt.Sprint(d.UID, ":", d.GID)))
}

// checkOut makes the developer's own copy of a project ready to test, and
// returns its folder.
func (d developer) checkOut(t *testing.T, p project) string {
	fetched := d.Mkdir("home/work/" + p.name)
	d.take(t, p.download(t), fetched)
	d.take(t, cache(t, p.language.name), d.home)
	cmd := d.outside(fetched+"/src", "bash", "-ec", cmp.Or(p.prepare, p.language.prepare))
	cmd.Env = slices.Concat(cmd.Env, p.variables(), []string{"FETCHED=" + fetched})
	must(t, cmd)
	return cmd.Dir
}

func (d developer) inside(folder string, argv ...string) *exec.Cmd {
	cmd := d.Command(append([]string{"exec", "--here", "--yes", "--"}, argv...)...)
	cmd.Dir = folder
	return cmd
}

// outside has the user, session and variables of inside. env finds the program
// by the developer's PATH.
func (d developer) outside(folder string, argv ...string) *exec.Cmd {
	cmd := d.inside(folder)
	cmd.Path, cmd.Args = "/usr/bin/env", append([]string{"env"}, argv...)
	return cmd
}

// cost is a command's time by the clock, and on the CPU with all that it waited for.
type cost struct{ wall, cpu time.Duration }

func (c cost) String() string {
	return fmt.Sprintf("%.2f s (CPU %.2f s)", c.wall.Seconds(), c.cpu.Seconds())
}

// outcome is how a command ended.
type outcome struct {
	stdout, stderr string
	code           int
	took           cost
}

func (o outcome) String() string {
	tail := func(text string) string { return text[max(0, len(text)-2000):] }
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", o.code, tail(o.stdout), tail(o.stderr))
}

func run(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	start := time.Now()
	harness.Check(t, cmd.Start())
	defer time.AfterFunc(harness.Scale(patience), func() { _ = cmd.Process.Signal(syscall.SIGKILL) }).Stop()
	_ = cmd.Wait() // the outcome is read from ProcessState
	state := cmd.ProcessState
	return outcome{stdout.String(), stderr.String(), state.ExitCode(), cost{time.Since(start), state.UserTime() + state.SystemTime()}}
}

func must(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	o := run(t, cmd)
	if o.code != 0 {
		t.Fatalf("%q: %v", cmd.Args, o)
	}
	return o.stdout
}
