//go:build layers

package layers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// The product's source has no switch. Patched copies of its files go to the compiler
// as an overlay, once for all protections. Which are off is then written into a copy
// of that binary, since init and the workers inherit no variable.

const stampMark = "layers taken away:"

// blankStamp is the room for that. It is a variable in the package below, so the
// compiler cannot fold it.
var blankStamp = stampMark + strings.Repeat(" ", 200)

const switchPackage = `package weaken

import "strings"

var stamp = %q

func Off(name string) bool { return strings.Contains(stamp, "|"+name+"|") }

// Folder is the host's folder that a sandbox with no namespaces is shown.
func Folder() string { return strings.TrimSpace(stamp[strings.LastIndexByte(stamp, '|')+1:]) }
`

// A patch changes the one place in a package that has its anchor. In its text, OFF
// stands for whether the protection is taken away, and $0 for the anchor.
type patch struct {
	pkg, anchor, text string
	// entry puts the text at the start of the body of the function that anchor begins.
	entry bool
}

func swap(pkg, anchor, text string) patch { return patch{pkg: pkg, anchor: anchor, text: text} }

// skip has a function do something else first.
func skip(pkg, function, instead string) patch {
	return patch{pkg, function, "if OFF { " + instead + " }", true}
}

// never and always force a condition.
func never(pkg, condition string) patch  { return swap(pkg, condition, "(!OFF && ($0))") }
func always(pkg, condition string) patch { return swap(pkg, condition, "(OFF || ($0))") }

// sources holds the files that are patched, by their path.
type sources map[string]string

var packageClause = regexp.MustCompile(`(?m)^package \w+`)

// apply keeps every line at its number.
func (s sources) apply(off string, p patch) error {
	paths, err := filepath.Glob(filepath.Join(root, p.pkg, "*.go"))
	if err != nil {
		return err
	}
	var path, text string
	found := 0
	for _, candidate := range paths {
		if strings.HasSuffix(candidate, "_test.go") {
			continue
		}
		source, patched := s[candidate]
		if !patched {
			data, err := os.ReadFile(candidate)
			if err != nil {
				return err
			}
			source = string(data)
		}
		if n := strings.Count(source, p.anchor); n > 0 {
			path, text, found = candidate, source, found+n
		}
	}
	if found != 1 {
		return fmt.Errorf("%s has %q %d times, and not once: move the patch in tests/layers to where that protection is now", p.pkg, p.anchor, found)
	}
	if _, patched := s[path]; !patched {
		text = packageClause.ReplaceAllString(text, `$0; import "agent-supervisor/internal/weaken"`)
	}
	before, after, _ := strings.Cut(text, p.anchor)
	change := strings.NewReplacer("OFF", off, "$0", p.anchor).Replace(p.text)
	if p.entry {
		signature, body, _ := strings.Cut(after, " {")
		change, after = p.anchor+signature+" { "+change+";", body
	}
	s[path] = before + change + after
	return nil
}

// fences are in force in every weakened binary. Whatever else is off, the proxy
// resolves no name that would leave the machine, and dials only loopback.
var fences = []patch{
	skip("internal/worker", "func Lookup(", `if _, err := netip.ParseAddr(host); err != nil && host != "localhost" { return nil, errors.New("fenced in") }`),
	skip("internal/egress", "func (n network) connect(",
		`if addresses = slices.DeleteFunc(slices.Clone(addresses), func(h hop) bool { return h.Addr().String() != "127.0.0.1" }); len(addresses) == 0 { return nil, errors.New("fenced in") }`),
}

func patched() (sources, error) {
	s := sources{root + "/internal/weaken/weaken.go": fmt.Sprintf(switchPackage, blankStamp)}
	var errs []error
	add := func(name, off string, patches []patch) {
		for _, p := range patches {
			if err := s.apply(off, p); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	add("the fences", `!weaken.Off("the fences")`, fences)
	all := maps.Clone(layers)
	for _, r := range removals {
		all[r.name] = r.patches
	}
	for _, name := range slices.Sorted(maps.Keys(all)) { // the same text each time, for the build cache
		add(name, fmt.Sprintf("weaken.Off(%q)", name), all[name])
	}
	return s, errors.Join(errs...)
}

// This takes no build, so it is the quick one to run after moving code.
func TestEveryPatchHasItsAnchor(t *testing.T) {
	_, err := patched()
	harness.Check(t, err)
}

func TestTheReleasedBinaryHasNoSwitch(t *testing.T) {
	for binary, want := range map[string]bool{harness.Binary(t): false, filepath.Join(programs(t), "supervisor"): true} {
		data, err := os.ReadFile(binary)
		harness.Check(t, err)
		if has := bytes.Contains(data, []byte(stampMark)); has != want {
			t.Errorf("that %s has a switch is %v", binary, has)
		}
	}
}

// programsDir is removed when the tests end.
var programsDir string

// ownProgram is the package whose test binary is itself the confined program.
const ownProgram = "internal/worker"

var buildPrograms = sync.OnceValue(func() error {
	files, err := patched()
	if err != nil {
		return err
	}
	if programsDir, err = os.MkdirTemp("", "sv-layers-"); err != nil {
		return err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range files {
		name := filepath.Join(programsDir, fmt.Sprint(len(overlay.Replace), "-", filepath.Base(path)))
		overlay.Replace[strings.TrimPrefix(path, root+"/")] = name
		err = errors.Join(err, os.WriteFile(name, []byte(text), 0o600))
	}
	list, _ := json.Marshal(overlay) // a map of strings always encodes
	if err := errors.Join(err, os.WriteFile(programsDir+"/overlay.json", list, 0o600), os.Chmod(programsDir, 0o755)); err != nil {
		return err
	}
	var suites []string
	for _, r := range removals {
		if r.pkg != ownProgram && !slices.Contains(suites, "./"+r.pkg) {
			suites = append(suites, "./"+r.pkg)
		}
	}
	weakened, out := "-overlay="+programsDir+"/overlay.json", "-o="+programsDir+"/"
	const small = "-ldflags=-s -w"
	for _, args := range [][]string{
		{"build", "-buildvcs=false", small, out, weakened, "./cmd/supervisor", "./tests/internal/probe"},
		{"test", "-c", "-vet=off", small, out, weakened, "./" + ownProgram},
		append([]string{"test", "-c", "-vet=off", small, out}, suites...),
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir = root
		if said, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", cmd, err, said)
		}
	}
	return os.Setenv("SUPERVISOR_TEST_PROBE", programsDir+"/probe")
})

// programs returns the folder with the weakened binary, the probe and the test binaries.
func programs(t *testing.T) string {
	t.Helper()
	harness.Check(t, buildPrograms())
	return programsDir
}

// weakened returns a copy of one of the programs, with some protections off.
func weakened(t *testing.T, program, folder string, off ...string) string {
	t.Helper()
	source := filepath.Join(programs(t), program)
	if len(off) == 0 {
		return source
	}
	data, err := os.ReadFile(source)
	harness.Check(t, err)
	stamp, at := stampMark+"|"+strings.Join(off, "|")+"|"+folder, bytes.Index(data, []byte(blankStamp))
	if at < 0 || len(stamp) > len(blankStamp) {
		t.Fatalf("%s has no room for %q", program, stamp)
	}
	copy(data[at:], stamp)
	dir, err := os.MkdirTemp(programsDir, "")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Check(t, os.Chmod(dir, 0o755))
	// A child that was forked meanwhile would hold it open, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	harness.Check(t, os.WriteFile(filepath.Join(dir, program), data, 0o755))
	return filepath.Join(dir, program)
}
