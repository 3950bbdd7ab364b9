//go:build projects

// Package projects runs the test suites of real projects outside the sandbox
// and inside it, and compares the results test by test.
//
//	PROJECTS  "ci" for one project of each language, or names apart by commas
//	ROUNDS    how many warm rounds to time, with and without a service; 1, or 0 with "ci"
package projects

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, printTable) }

func chosen(t *testing.T) (projects []project, rounds int) {
	choice := os.Getenv("PROJECTS")
	for _, p := range catalog {
		if choice == "" || choice == "ci" && p.ci || slices.Contains(strings.Split(choice, ","), p.name) {
			projects = append(projects, p)
		}
	}
	if len(projects) == 0 {
		t.Fatalf("no project is named %q", choice)
	}
	if choice != "ci" {
		rounds = 1
	}
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("ROUNDS"), strconv.Itoa(rounds)))
	harness.Check(t, err)
	return projects, rounds
}

func TestProjects(t *testing.T) {
	projects, rounds := chosen(t)
	if !t.Run("download", func(t *testing.T) { downloadAll(t, projects) }) {
		return
	}
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		d := newDeveloper(t, in)
		if rounds > 0 {
			d.served = d.withService()
		}
		for _, p := range projects {
			t.Run(p.name, func(t *testing.T) { d.compare(t, p, rounds) })
		}
	})
}

// retries is how many more pairs are run while a test differs. Some suites depend
// on timing, and fail now and then on either side.
const retries = 2

func (d developer) compare(t *testing.T, p project, rounds int) {
	folder, r := d.checkOut(t, p), row{project: p, user: d.name}
	var unexplained []string // the tests that have differed in every pair
	var outside, inside outcome
	var got results
	for pair := 0; pair <= rounds || pair <= retries && len(unexplained) > 0; pair++ {
		outside, r.results = d.runSuite(t, p, "outside", d.outside(folder, p.test...))
		inside, got = d.runSuite(t, p, "inside", d.inside(folder, p.test...))
		var served outcome
		if d.served != nil {
			served, _ = d.runSuite(t, p, "served", d.served.inside(folder, p.test...))
		}
		all := r.results.differing(got)
		differing := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return p.excuses(d.name, name) })
		if r.excused = len(all) - len(differing); len(all) == 0 && inside.code != outside.code {
			differing = []string{"the exit code"}
		}
		t.Logf("%d tests; outside %v, inside %v; %d differ at a wall, others: %q", len(got), outside.took, inside.took, r.excused, differing)
		// The first pair fills each side's caches, and is not timed.
		if pair == 0 {
			unexplained = differing
			continue
		}
		unexplained = slices.DeleteFunc(unexplained, func(name string) bool { return !slices.Contains(differing, name) })
		if d.served != nil {
			r.outside, r.inside, r.served = append(r.outside, outside.took), append(r.inside, inside.took), append(r.served, served.took)
		}
	}
	for _, name := range unexplained {
		t.Errorf("%s: %s outside, %s inside", name, cmp.Or(r.results[name], "absent"), cmp.Or(got[name], "absent"))
	}
	if t.Failed() {
		t.Logf("exit code %d outside and %d inside; the output is in %s", outside.code, inside.code, cache(t, "logs"))
	}
	table = append(table, r)
}

// runSuite runs a project's tests on one side, and saves the whole output.
func (d developer) runSuite(t *testing.T, p project, side string, cmd *exec.Cmd) (outcome, results) {
	o := run(t, cmd)
	harness.Check(t, os.MkdirAll(cache(t, "logs"), 0o755))
	harness.Check(t, os.WriteFile(cache(t, "logs/"+p.name+"."+d.name+"."+side), []byte(o.stdout+"\n--- stderr\n"+o.stderr), 0o644))
	r := cmp.Or(p.format, p.language.format).parse(o.stdout)
	if r.count("pass") <= r.count("fail") {
		t.Fatalf("the suite does not work %s: %v", side, o)
	}
	return o, r
}

func (p project) excuses(user, test string) bool {
	return slices.ContainsFunc(p.differences, func(d difference) bool {
		return cmp.Or(d.user, user) == user && regexp.MustCompile("^(?:"+d.tests+")$").MatchString(test)
	})
}

func TestDocsNameEveryProjectAndWall(t *testing.T) {
	docs, err := os.ReadFile("../../docs/projects.md")
	harness.Check(t, err)
	for _, p := range catalog {
		texts := []string{"| " + p.name + " "}
		for _, d := range p.differences {
			texts = append(texts, d.wall)
		}
		for _, text := range texts {
			if !strings.Contains(string(docs), text) {
				t.Errorf("docs/projects.md lacks %q", text)
			}
		}
	}
}
