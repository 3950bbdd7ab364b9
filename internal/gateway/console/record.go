package console

import (
	"maps"
	"slices"
	"strconv"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/insight/index"
	"agent-supervisor/internal/insight/review"
)

// A wholeRecord is a row with nothing cut.
type wholeRecord struct {
	row
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
	// Clipped says that the log itself does not have all of some field.
	Clipped bool  `json:"clipped"`
	Facts   facts `json:"facts"`
}

func record(v visit) (wholeRecord, error) {
	seq, err := number(v.PathValue("id"))
	if err != nil {
		return wholeRecord{}, err
	}
	var r audit.Record
	if _, err := v.find(index.Query{After: max(seq, 1) - 1, Before: seq + 1}, 1, func(found audit.Record) { r = found }); err != nil {
		return wholeRecord{}, err
	}
	if r.Seq == 0 {
		return wholeRecord{}, fault.NotFound.Of(fault.Errorf("there is no record %d", seq).Hint("it may be damaged, removed, or another person's"))
	}
	whole := wholeRecord{row: newRow(r), Rule: escape.Line(r.Rule), Reason: escape.Text(r.Reason), Clipped: r.Clipped}
	whole.Subject, whole.Cut = escape.Line(insight.Subject(r)), false
	whole.Said = escape.Text(r.Prompt + r.Answer)
	f := &whole.Facts
	f.add("model", r.Model)
	f.add("trust", r.Trust)
	f.add("decision", r.Decision)
	f.add("policy", r.Policy)
	f.add("program", r.Programs...)
	for _, words := range r.Stages {
		if line := escape.Shell(words); line != r.Command {
			f.add("words", line)
		}
	}
	f.add("answered by", r.Approver, r.ApprovedBy)
	f.add("status", r.Status)
	if r.ExitCode != nil {
		f.add("exit code", strconv.Itoa(*r.ExitCode))
	}
	for _, key := range slices.Sorted(maps.Keys(r.Detail)) {
		f.add(key, r.Detail[key])
	}
	f.add("hash", r.Hash)
	return whole, nil
}

// A stream is a command's input or output. Omitted bytes lay between Head and Tail.
type stream struct {
	Name    string `json:"name"`
	Size    int64  `json:"size"`
	Head    string `json:"head"`
	Omitted int64  `json:"omitted"`
	Tail    string `json:"tail"`
	Trimmed bool   `json:"trimmed"`
}

func kept(v visit) ([]stream, error) {
	seq, err := number(v.PathValue("id"))
	if err != nil {
		return nil, err
	}
	found, err := ask(v, calls.Kept, seq)
	all := []stream{}
	for _, s := range found {
		all = append(all, stream{escape.Line(s.Name), s.Size, outputText(s.Head), s.Omitted, outputText(s.Tail), s.Trimmed})
	}
	return all, err
}

func fix(v visit) (review.Fix, error) {
	seq, err := number(v.PathValue("id"))
	if err != nil {
		return review.Fix{}, err
	}
	f, err := ask(v, calls.Fix, seq)
	return review.Fix{Rule: escape.Text(f.Rule), Advice: escape.Line(f.Advice), TOML: escape.Text(f.TOML), Warnings: lines(f.Warnings)}, err
}
