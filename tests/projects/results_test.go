//go:build projects

package projects

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// format is a regular expression for the line in which a test runner gives one
// test's name and result.
type format string

const (
	goTest    format = `^\s*--- (?P<result>PASS|FAIL|SKIP): (?P<name>.*) \(`
	pytest    format = `^(?P<name>\S+::.*) (?P<result>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b`
	tap       format = `^\s*(?P<result>ok|not ok) \d+ (?:- )?(?P<name>.*?)(?: # (?:(?P<skip>SKIP|skip)|time=).*)?$`
	cargoTest format = `^test (?P<name>.*) \.\.\. (?P<result>ok|FAILED|ignored)`
	surefire  format = `^\[\w+\] (?P<name>\S+\.\w[^,\n]*?) +(?:-- )?Time elapsed: [\d.]+ s(?: +<<< (?P<result>\w+)!)?$`
	automake  format = `^(?P<result>PASS|FAIL|SKIP|XFAIL|XPASS|ERROR): (?P<name>\S+)$`
	ctest     format = `Test +#\d+: (?P<name>\S+) \.+[ *]*(?P<result>\w+)`
	ninjaTest format = `^\[\d+/\d+\] (?P<name>\w+\.\w+)$(?:\n\*\*\* (?P<result>Failure))?`
)

// results maps each test to "pass", "fail" or "skip". A name that comes again
// is numbered.
type results map[string]string

func (f format) parse(output string) results {
	line := regexp.MustCompile("(?m)" + string(f))
	all, seen := results{}, map[string]int{}
	for _, match := range line.FindAllStringSubmatch(output, -1) {
		group := func(name string) string {
			if i := line.SubexpIndex(name); i > 0 {
				return match[i]
			}
			return ""
		}
		name := group("name")
		if seen[name]++; seen[name] > 1 {
			name += " #" + strconv.Itoa(seen[name])
		}
		switch strings.ToLower(cmp.Or(group("skip"), group("result"))) {
		case "", "ok", "pass", "passed", "xfail":
			all[name] = "pass"
		case "skip", "skipped", "ignored":
			all[name] = "skip"
		default:
			all[name] = "fail"
		}
	}
	return all
}

func (r results) count(result string) int {
	return len(slices.DeleteFunc(slices.Collect(maps.Values(r)), func(other string) bool { return other != result }))
}

// differing lists the tests with another result in other, or in only one of the two.
func (r results) differing(other results) []string {
	both := maps.Clone(r)
	maps.Copy(both, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(name string) bool { return r[name] == other[name] })
}

// The comparison is worth only as much as a failure is told from a pass.
func TestFormats(t *testing.T) {
	for f, output := range map[format]string{
		goTest:    "--- PASS: TestA (0.00s)\n    --- FAIL: TestB/x (0.01s)\nFAIL\n",
		pytest:    "t.py::a[x y] PASSED  [ 50%]\nt.py::b FAILED  [100%]\nFAILED t.py::b - assert\n",
		tap:       "ok 1 - a # time=3ms\nnot ok 2 a\nok 3 - c # SKIP no tty\n",
		cargoTest: "test a ... ok\ntest b ... FAILED\ntest result: FAILED. 1 passed\n",
		surefire:  "[ERROR] Tests run: 2, Failures: 1, Time elapsed: 0.1 s <<< FAILURE! -- in p.T\n[INFO] p.T skipped\n[INFO] p.T.a -- Time elapsed: 0.01 s\n[ERROR] p.T.b  Time elapsed: 0 s  <<< FAILURE!\n",
		automake:  "PASS: tests/a\nFAIL: tests/b\n# FAIL:  1\n",
		ctest:     "1/2 Test #1: a ......   Passed    0.1 sec\n2/2 Test #2: b ......***Failed    0.1 sec\n",
		ninjaTest: "[1/2] T.A\n[2/2] T.B\n*** Failure in b_test.cc:574\nbuild_res\n",
	} {
		if r := f.parse(output); r.count("pass") != 1 || r.count("fail") != 1 || strings.Contains(fmt.Sprint(r), "\n") {
			t.Errorf("got %v from\n%s", r, output)
		}
	}
	outside, inside := results{"same": "pass", "fails": "pass", "lost": "pass"}, results{"same": "pass", "fails": "fail", "new": "fail"}
	if got := outside.differing(inside); !slices.Equal(got, []string{"fails", "lost", "new"}) {
		t.Errorf("differing: %v", got)
	}
}
