package insight

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"agent-supervisor/audit"
)

// taskSubject says what a task's record is about.
func taskSubject(r audit.Record) string {
	const most = 300
	switch r.Status {
	case audit.TaskStarted:
		return "task: " + cmp.Or(Shorten(r.Prompt, most), unkept("prompt", r))
	case audit.TaskCall:
		return join(" ", "model call", r.Detail["call"])
	case audit.TaskAnswered, audit.TaskDeclined:
		return "answer: " + cmp.Or(Shorten(r.Answer, most), unkept("answer", r))
	}
	return "task"
}

// taskOutcome is the rest of its line.
func taskOutcome(r audit.Record) string {
	var tokens string
	if r.InputTokens+r.OutputTokens > 0 {
		tokens = fmt.Sprintf("%d tokens in and %d out", r.InputTokens, r.OutputTokens)
	}
	took := fmt.Sprintf("%.1f ms", r.DurationMS)
	switch {
	case r.Status == audit.TaskStarted:
		return "given to " + r.Model
	case r.Status == audit.TaskInterrupted:
		return r.Status
	case r.Status != audit.TaskCall:
		return join(", ", r.Status+" after "+took, tokens)
	case r.Detail["tools"] != "":
		return join(", ", tokens, took, "asks for "+r.Detail["tools"])
	}
	return join(", ", tokens, took)
}

func unkept(what string, r audit.Record) string {
	if r.TextBytes == 0 {
		return "(empty)"
	}
	return fmt.Sprintf("(the %s is not kept: %d bytes, SHA-256 %s)", what, r.TextBytes, r.TextHash)
}

// tell adds one of a task's own records to its tree.
func (p *treePrinter) tell(r audit.Record) {
	task := p.nodes[r.ID]
	if task == nil {
		task = &node{id: r.ID, end: "no end is recorded yet", what: join(", ",
			"task from "+join(" as ", Origin(r), r.Person), "agent "+r.Agent, labelled("session", r.Session),
			"model "+r.Model, r.Time.Local().Format(time.DateTime))}
		p.nodes[r.ID], p.roots = task, append(p.roots, task)
	}
	quote := func(what, text string) {
		if text == "" {
			what += " " + unkept(what, r)
		}
		task.below = append(task.below, &node{what: what, text: text})
	}
	switch r.Status {
	case audit.TaskStarted:
		quote("prompt", r.Prompt)
	case audit.TaskCall:
		task.below = append(task.below, &node{what: taskSubject(r), end: Outcome(r)})
	default:
		if task.end = Outcome(r); r.TextBytes > 0 {
			quote("answer", r.Answer)
		}
	}
}

func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + " " + value
}

// inStory gives a command of a task its excerpt and its policy.
func (n *node) inStory(r audit.Record) {
	if n.text = cmp.Or(r.Excerpt, n.text); r.OutputHash != "" {
		n.note = fmt.Sprintf("%d bytes in all: supervisor audit output %s", r.OutputBytes, r.ID)
	}
	if r.Policy != "" {
		n.policy = strings.Clone(r.Policy[:min(len(r.Policy), 12)])
	}
}
