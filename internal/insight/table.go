package insight

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// tableRow has fixed widths, so that a log of any length streams, and free
// text last, so that none of it has to be cut.
const tableRow = "%6v  %-19s  %-11s  %-8s  %-10s  %-14s  %s\n"

type tablePrinter struct {
	to     io.Writer
	headed bool
}

func (*tablePrinter) begin() error { return nil }

func (p *tablePrinter) print(r audit.Record) error {
	if !p.headed {
		p.headed = true
		if _, err := fmt.Fprintf(p.to, tableRow, "SEQ", "TIME", "EVENT", "LAYER", "AGENT", "FROM", "WHAT"); err != nil {
			return err
		}
	}
	cell := func(s string) string { return escape.Line(cmp.Or(s, "-")) }
	what := describe(r)
	if r.Parent != "" {
		what = "↳ " + what
	}
	_, err := fmt.Fprintf(p.to, tableRow, r.Seq, r.Time.Local().Format(time.DateTime), cell(string(r.Event)),
		cell(string(r.Layer)), cell(r.Agent), cell(join(":", r.Channel, cmp.Or(r.Person, r.Sender))), cell(what))
	return err
}

// describe says in one line, not yet escaped, what was tried and how it went.
func describe(r audit.Record) string {
	return join("  → ", Subject(r), Outcome(r))
}

// Subject is what a record is about: its command or its tool.
func Subject(r audit.Record) string {
	if r.Event == audit.EventTask {
		return taskSubject(r)
	}
	if r.Tool == "shell" || strings.HasPrefix(r.Command, r.Tool+" ") {
		return cmp.Or(r.Command, r.Tool)
	}
	return join(" ", r.Tool, r.Command)
}

// Outcome words a record's decision or result, and its reason without the hint.
func Outcome(r audit.Record) string {
	reason, _ := fault.Split(r.Reason)
	by := Named(r.ApprovedBy, r.Approver)
	var outcome string
	switch {
	case r.Event == audit.EventStarted && r.Approver != "":
		outcome, reason = "approved by "+by, ""
	case r.Event == audit.EventStarted:
		outcome, reason = "allowed", ""
	case r.Event == audit.EventTask:
		outcome = taskOutcome(r)
	case r.Event == audit.EventSignal:
		outcome = r.Status + " by " + by
	case r.Event == audit.EventApproval && r.Approver != "":
		outcome = join(" via ", r.Status+" by "+by, r.Detail["via"])
	case r.Status == "exited" && r.ExitCode != nil:
		outcome = fmt.Sprintf("exit %d in %.1f ms", *r.ExitCode, r.DurationMS)
	case r.Event == audit.EventResult, r.Event == audit.EventApproval:
		outcome = r.Status
	}
	outcome = join(": ", outcome, reason)
	if r.Count > 1 {
		outcome = join(" ", outcome, fmt.Sprintf("(%d times)", r.Count))
	}
	if r.Rule != "" {
		outcome = join(" ", outcome, "["+r.Rule+"]")
	}
	return outcome
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

// Shorten cuts a text to about so many bytes, between characters.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

// Named words a sender, with their name under [people] if they have one.
func Named(person, from string) string {
	if person == "" {
		return from
	}
	return person + " (" + from + ")"
}

// Origin names a record's channel and sender.
func Origin(r audit.Record) string { return join(":", r.Channel, r.Sender) }
