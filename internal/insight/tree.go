package insight

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// below yields the records of one task, request or child, and of all that it started.
// A number in place of the id stands for the id of that record.
func below(dir string, filter audit.Filter) iter.Seq2[audit.Record, error] {
	id := filter.ID
	if r, ok := numbered(dir, id, filter.Person); ok {
		id = cmp.Or(r.ID, r.Task, id)
	}
	// A child's id starts with its command's.
	filter.ID = ""
	filter.Search, _, _ = strings.Cut(id, ".")
	return func(yield func(audit.Record, error) bool) {
		known, found := map[string]bool{id: true}, false
		for r, err := range audit.Query(dir, filter) {
			if err == nil && (r.Task == "" || r.Task != id) && (r.ID == "" || !known[r.ID] && (r.Parent == "" || !known[r.Parent])) {
				continue
			}
			if known[r.ID], found = true, found || err == nil; !yield(r, err) {
				return
			}
		}
		if !found {
			yield(audit.Record{}, fault.Errorf("no record has the id %.64q", id).Hint("give the id of a result, or a SEQ from `supervisor audit list`"))
		}
	}
}

// A treePrinter gathers the records of each id in one line, under its parent's.
type treePrinter struct {
	to    io.Writer
	nodes map[string]*node
	roots []*node
}

type node struct {
	id, what, decision, rule, end string
	below                         []*node
	// text is quoted under the line, and note follows it.
	text, note, policy string
}

func (*treePrinter) begin() error { return nil }

func (p *treePrinter) print(r audit.Record) error {
	const most = 300
	if r.Event == audit.EventTask {
		p.tell(r)
		return nil
	}
	n, task := p.nodes[r.ID], p.nodes[r.Task]
	if r.ID == "" && task != nil { // a note, a flagged message, a tool that runs nothing
		what := join(" ", string(r.Event), Shorten(Subject(r), most))
		task.below = append(task.below, &node{what: what, end: cmp.Or(Outcome(r), r.Status), text: r.Excerpt})
		return nil
	}
	if n == nil {
		n = &node{id: r.ID, what: strings.Clone(Shorten(Subject(r), most))}
		if parent := cmp.Or(p.nodes[r.Parent], task); parent != nil {
			parent.below = append(parent.below, n)
		} else {
			p.roots, n.note = append(p.roots, n), labelled("asked for by a model: supervisor audit show", r.Task)
		}
		if r.ID != "" {
			p.nodes[r.ID] = n
		}
	}
	if task != nil && r.Parent == "" {
		n.inStory(r)
	}
	rule := r.Rule
	r.Rule, r.Reason = "", Shorten(r.Reason, most)
	switch {
	case r.Event == audit.EventStarted:
		n.decision, n.rule, n.end = Outcome(r), rule, "no result yet"
	case r.Event == audit.EventApproval:
		n.decision, n.rule = Outcome(r), rule
	case r.Event == audit.EventResult, r.Event == audit.EventInterrupted:
		n.end = Outcome(r)
	case n.end == "" && r.Denial():
		n.decision, n.rule = join(": ", string(r.Event), Outcome(r)), rule
	default: // a refused system call, or a request to the network
		n.below = append(n.below, &node{what: string(r.Event), decision: join(" ", r.Detail["host"], Outcome(r)), rule: rule})
	}
	return nil
}

func (p *treePrinter) end() error {
	for _, n := range p.roots {
		if err := p.draw(n, "", ""); err != nil {
			return err
		}
	}
	return nil
}

func (p *treePrinter) draw(n *node, branch, trunk string) error {
	outcome := join(", ", n.decision, n.end)
	if rule := join(" ", n.rule, labelled("under", n.policy)); rule != "" {
		outcome += " [" + rule + "]"
	}
	if _, err := fmt.Fprintf(p.to, "%-23s %s%s\n", escape.Line(n.id), branch, escape.Line(join("  → ", cmp.Or(n.what, "-"), outcome))); err != nil {
		return err
	}
	var under []string
	for line := range strings.Lines(n.text) {
		under = append(under, "> "+strings.TrimRight(line, "\r\n"))
	}
	if n.note != "" {
		under = append(under, "("+n.note+")")
	}
	for _, line := range under {
		if _, err := fmt.Fprintf(p.to, "%-23s %s%s\n", "", trunk, escape.Line(line)); err != nil {
			return err
		}
	}
	const deepest = 300 // bytes of trunk, past which levels are drawn no further in
	for i, next := range n.below {
		fork, rest := "├─ ", "│  "
		if i == len(n.below)-1 {
			fork, rest = "└─ ", "   "
		}
		if len(trunk) > deepest {
			rest = ""
		}
		if err := p.draw(next, trunk+fork, trunk+rest); err != nil {
			return err
		}
	}
	return nil
}
