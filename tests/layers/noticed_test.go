//go:build layers

package layers

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// A removal is a protection, how to take it away, and a test that must then fail.
type removal struct {
	name    string
	patches []patch
	// test is a test of pkg, or one of its subtests.
	pkg, test string
	// sign matches the failure that shows the harm, and no other.
	sign string
}

// waits reports whether the test fails by waiting for what never comes.
func (r removal) waits() bool { return strings.HasPrefix(r.sign, "gave up waiting") }

// run runs the removal's test against a build with some protections off.
func (r removal) run(t *testing.T, env []string, off ...string) (output string, passed bool) {
	suite := path.Base(r.pkg) + ".test"
	if r.pkg == ownProgram {
		suite = weakened(t, suite, "", off...)
	} else {
		suite, env = filepath.Join(programs(t), suite), append(env, "SUPERVISOR_TEST_BINARY="+weakened(t, "supervisor", "", off...))
	}
	cmd := exec.Command(suite, "-test.v", "-test.timeout=10m", "-test.run=^"+strings.ReplaceAll(r.test, "/", "$/^")+"$")
	cmd.Dir, cmd.Env = filepath.Join(root, r.pkg), env
	said, err := cmd.CombinedOutput()
	if output = string(said); !strings.Contains(output, "=== RUN   "+r.test+"\n") {
		t.Fatalf("%s has no %s (%v):\n%s", r.pkg, r.test, err, output)
	}
	return output, err == nil
}

func TestEachRemovalIsNoticed(t *testing.T) {
	programs(t)
	t.Parallel()
	type control struct {
		once   sync.Once
		output string
		passed bool
	}
	controls := map[string]*control{}
	// Those that wait use no core, so they start at once and take no turn.
	turns := make(chan struct{}, 3)
	var all sync.WaitGroup
	defer all.Wait()
	for _, r := range removals {
		if controls[r.test] == nil {
			controls[r.test] = &control{}
		}
		intact := controls[r.test]
		all.Go(func() {
			if !r.waits() {
				turns <- struct{}{}
				defer func() { <-turns }()
			}
			t.Run(r.name, func(t *testing.T) {
				intact.once.Do(func() { intact.output, intact.passed = r.run(t, os.Environ()) })
				if !intact.passed {
					t.Fatalf("%s does not pass with nothing taken away:\n%s", r.test, intact.output)
				} else if strings.Contains(intact.output, "--- SKIP") {
					harness.Missing(t, "what this needs:\n"+intact.output)
				}
				harm := regexp.MustCompile(r.sign)
				var output string
				var passed bool
				if r.waits() { // With little patience first. A busy machine may run out of that too early.
					output, passed = r.run(t, append(os.Environ(), "SUPERVISOR_TEST_SLOW=0.25"), r.name)
				}
				if !passed && !harm.MatchString(output) {
					output, passed = r.run(t, os.Environ(), r.name)
				}
				if passed {
					t.Fatalf("%s still passes", r.test)
				}
				sign := harm.FindString(output)
				if sign == "" {
					t.Fatalf("%s fails, but not with %#q:\n%.6000q", r.test, r.sign, output)
				}
				t.Logf("%s: %.160q", r.test, sign)
			})
		})
	}
}

func TestTheTableOfRemovals(t *testing.T) {
	got := table{{"Taken away", "Test that fails"}}
	for _, r := range removals {
		name, _, _ := strings.Cut(r.test, "/")
		got = append(got, []string{r.name, "`" + name + "`"})
	}
	got.wantDocumented(t)
}
