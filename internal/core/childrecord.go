package core

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/policy"
)

// Statuses that only a child's result has.
const (
	statusReplaced = "replaced" // its process executed another program
	statusEnded    = "ended"    // its exit code is not known
)

// childRecord returns what all of an exec's records share. Stages and Programs
// have the words and file of each link in its chain.
func childRecord(exec runner.Exec, first bool) audit.Record {
	asked := exec.Chain[0]
	r := audit.Record{Detail: map[string]string{"dir": exec.Dir}}
	for _, image := range exec.Chain {
		r.Stages, r.Programs = append(r.Stages, image.Argv), append(r.Programs, image.File)
		if image.Loaded {
			r.Detail["loader"] = "true"
		}
	}
	if asked.Path != asked.File {
		r.Detail["path"] = asked.Path
	}
	if first {
		r.Detail["first"] = "true"
	}
	// Whoever starts a program can give it any name, which must mislead nobody.
	words := asked.Argv
	if len(words) == 0 || words[0] != path.Base(asked.Path) && words[0] != asked.Path && strings.TrimSuffix(exec.Dir, "/")+"/"+words[0] != asked.Path {
		words = slices.Concat([]string{asked.Path}, words[min(1, len(words)):])
	}
	r.Command = escape.Shell(words)
	return r
}

// runsAs returns the words of a child's chain that its command does not show: a
// name that it was given, or an interpreter's.
func runsAs(r audit.Record) (lines []string) {
	for _, argv := range r.Stages {
		if line := escape.Shell(argv); r.Parent != "" && line != r.Command {
			lines = append(lines, line)
		}
	}
	return lines
}

// ChildOf returns what the policy decided on, from a child's started, denied or
// declined record.
func ChildOf(r audit.Record) policy.Child {
	links := make([]policy.Child, max(min(len(r.Stages), len(r.Programs)), 1))
	for i := range min(len(r.Stages), len(r.Programs)) {
		c := &links[i]
		*c = policy.Child{Path: r.Programs[i], File: r.Programs[i], Argv: r.Stages[i], Dir: r.Detail["dir"]}
		switch {
		case i == 0:
			c.Path, c.First = cmp.Or(r.Detail["path"], c.File), r.Detail["first"] != ""
		case i == len(links)-1 && r.Detail["loader"] != "":
			links[i-1].Loaded, c.First = c, links[i-1].First
		default:
			if links[i-1].Interpreter = c; len(c.Argv) > 0 && path.IsAbs(c.Argv[0]) {
				c.Path = c.Argv[0]
			}
		}
	}
	return links[0]
}

// A session may start childBurst programs at once, and childrenPerSecond in the
// long run. One counts once more for each childUnit bytes in its record.
const (
	childBurst, childrenPerSecond, childUnit = 100_000, 20, 2 << 10

	childRateRule = "children/rate"
)

func childRateReason() string {
	return fault.Join(fmt.Sprintf("this session has started more than %d programs, and then %d a second", childBurst, childrenPerSecond),
		"stop any loop that starts them, and wait")
}

// childRate keeps an exec loop from filling the disk with records.
type childRate struct {
	mu sync.Mutex
	// rested is when all that was started will have been made up for.
	rested time.Time
}

func (c *childRate) admits(r *audit.Record, now time.Time) bool {
	const each = time.Second / childrenPerSecond
	size := len(r.Command) + len(r.Detail["dir"]) + len(r.Detail["path"])
	for _, words := range append(slices.Clip(r.Stages), r.Programs) {
		for _, word := range words {
			size += len(word) + len(`"",`)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	debt := max(c.rested.Sub(now), 0) + time.Duration(1+size/childUnit)*each
	if debt > childBurst*each {
		return false
	}
	c.rested = now.Add(debt)
	return true
}
