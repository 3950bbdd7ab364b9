package console

import (
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
)

type question struct {
	ID string `json:"id"`
	// Digest goes back with a yes. It is "" if not all of the question is here.
	Digest string `json:"digest"`
	owner
	Command string `json:"command"`
	// Address is set for a connection.
	Address string   `json:"address"`
	Parents []string `json:"parents"`
	Facts   facts    `json:"facts"`
	Content string   `json:"content"`
	// Left is in seconds, so that the browser's clock does not matter.
	Left       float64 `json:"left"`
	MayApprove bool    `json:"may_approve"`
	MayDeny    bool    `json:"may_deny"`
}

type queue struct {
	Questions []question `json:"questions"`
	// Others are settled in a terminal.
	Others []api.Waiting `json:"others"`
}

func waiting(v visit) (queue, error) {
	result := queue{Questions: []question{}}
	questions, err := ask(v, calls.Questions, calls.None{})
	if err != nil {
		return result, err
	}
	for _, q := range questions {
		result.Questions = append(result.Questions, newQuestion(q))
	}
	all, err := allThatWaits(v)
	result.Others = slices.DeleteFunc(all, func(w api.Waiting) bool {
		return w.Kind == "command" || w.Kind == "connection" || w.Kind == "workspace"
	})
	return result, err
}

// newQuestion shows all that approval.Request.Describe does.
func newQuestion(q calls.Question) question {
	made := question{
		ID: escape.Line(q.ID), Digest: q.Digest, owner: ownerOf(q.Caller), Command: escape.Line(q.Command), Parents: lines(q.Parents),
		Content: visibleLines(q.Content), Left: max(time.Until(q.Expires).Seconds(), 0), MayApprove: q.MayApprove, MayDeny: q.MayDeny, Facts: facts{},
	}
	f := &made.Facts
	f.add("rule", strings.TrimSuffix(q.Rule+": "+q.Reason, ": "))
	if q.Host != "" {
		made.Address = escape.Line(q.Address())
		f.add("request", strings.TrimSpace(q.Method+" "+q.Path))
		f.add("upstream", q.Upstream)
	}
	f.add("program", q.Programs...)
	f.add("runs as", q.RunsAs...)
	f.add("variables", q.Env)
	f.add("folder", q.Dir)
	f.add("workspace", q.Workspace)
	return made
}

// visibleLines is for what is about to be agreed to. It keeps newlines and tabs, and
// unlike escape.Text hides neither a carriage return nor a joiner.
func visibleLines(text string) string {
	all := strings.Split(text, "\n")
	for i, line := range all {
		all[i] = strings.Join(lines(strings.Split(line, "\t")), "\t")
	}
	return strings.Join(all, "\n")
}

func allThatWaits(v visit) ([]api.Waiting, error) {
	all, err := ask(v, calls.Waiting, calls.None{})
	escaped := []api.Waiting{}
	for _, w := range all {
		w.Summary, w.Command = escape.Line(w.Summary), escape.Line(w.Command)
		escaped = append(escaped, w)
	}
	return escaped, err
}
