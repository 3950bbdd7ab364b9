package console

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/insight/index"
)

const (
	maxRows    = 200
	maxRowText = 4 << 10
	// patience is how long the monitor reads before it answers with what it has. The page
	// shows that, and asks for the rest.
	patience = 500 * time.Millisecond
)

type row struct {
	Seq   uint64    `json:"seq"`
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	Layer string    `json:"layer"`
	owner
	From    string `json:"from"`
	ID      string `json:"id"`
	Parent  string `json:"parent"`
	Task    string `json:"task"`
	Status  string `json:"status"`
	Subject string `json:"subject"`
	// Cut says that Subject is not whole.
	Cut     bool   `json:"cut"`
	Target  string `json:"target"`
	Outcome string `json:"outcome"`
	Failed  bool   `json:"failed"`
	Count   int64  `json:"count"`
	Excerpt string `json:"excerpt"`
	// More is how many bytes of output Excerpt lacks.
	More int64 `json:"more"`
	// Said is a task's prompt or answer, if that was kept.
	Said string `json:"said"`
	// Stage and Paths are set for a workspace's record.
	Stage string `json:"stage"`
	Paths string `json:"paths"`
	// Timeline is the query that selects the record's session or, if it has
	// none, its task or request.
	Timeline string `json:"timeline"`
}

func newRow(r audit.Record) row {
	subject := insight.Subject(r)
	made := row{
		Seq: r.Seq, Time: r.Time, Event: escape.Line(string(r.Event)), Layer: escape.Line(string(r.Layer)),
		owner: owner{escape.Line(r.Agent), escape.Line(r.Channel), escape.Line(r.Sender), escape.Line(r.Session), escape.Line(r.Person)},
		From:  escape.Line(insight.Origin(r)), ID: escape.Line(r.ID), Parent: escape.Line(r.Parent), Status: escape.Line(r.Status),
		Subject: escape.Line(insight.Shorten(subject, maxRowText)), Cut: len(subject) > maxRowText, Target: escape.Line(index.Target(r)),
		Outcome: escape.Line(insight.Outcome(r)), Failed: r.ExitCode != nil && *r.ExitCode != 0 || r.Status == audit.TaskFailed, Count: max(r.Count, 1),
		Excerpt: escape.Text(r.Excerpt), More: max(r.OutputBytes-int64(len(r.Excerpt)), 0),
		Task: escape.Line(r.Task), Said: escape.Text(insight.Shorten(r.Prompt+r.Answer, maxRowText)),
		Stage: escape.Line(r.Detail["stage"]), Paths: escape.Line(r.Detail["paths"]),
	}
	switch {
	case r.Session != "":
		made.Timeline = url.Values{"session": {made.Session}, "agent": {made.Agent}, "channel": {made.Channel}, "sender": {made.Sender}}.Encode()
	case r.Task != "":
		made.Timeline = url.Values{"task": {made.Task}}.Encode()
	case r.ID != "":
		made.Timeline = url.Values{"request": {index.Request.Of(&r)}}.Encode()
	}
	return made
}

// queryOf reads a view's address. A field that is there with no value chooses the
// records that have none.
func queryOf(params url.Values) (q index.Query, err error) {
	q = index.Query{Equal: map[string]string{}, Search: params.Get("search"), Denials: params.Has("denials")}
	for _, field := range index.Fields() {
		if name := field.String(); params.Has(name) {
			q.Equal[name] = params.Get(name)
		}
	}
	if _, err := (insight.Query{Layer: params.Get("layer")}).Filter(); err != nil {
		return q, fault.Invalid.Of(err)
	}
	for name, bound := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		if text := params.Get(name); text != "" {
			if *bound, err = insight.ParseTime(text, time.Now()); err != nil {
				return q, fault.Invalid.Of(err)
			}
		}
	}
	if !q.Since.IsZero() && !q.Until.IsZero() && !q.Since.Before(q.Until) {
		return q, fault.Invalid.Of(fault.New("the time range is empty").Hint("make it end after it begins"))
	}
	for name, bound := range map[string]*uint64{"after": &q.After, "before": &q.Before} {
		if *bound, err = number(cmp.Or(params.Get(name), "0")); err != nil {
			return q, err
		}
	}
	if !params.Has("patient") {
		q.Patience = patience
	}
	return q, nil
}

func number(text string) (uint64, error) {
	seq, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fault.Invalid.Of(fault.Errorf("%.40q is not a record's number", text).Hint("give one such as 120"))
	}
	return seq, nil
}

func (v visit) find(q index.Query, most int, take func(audit.Record)) (index.Page, error) {
	search := calls.Visiting[calls.Search]{Key: v.key, Body: calls.Search{Query: q, Most: most}}
	return calls.Records.Stream(v.Context(), v.monitor, search, func(r audit.Record) error {
		take(r)
		return nil
	})
}

type page struct {
	// Rows has the newest first.
	Rows []row `json:"rows"`
	// Next is the "before" of the next page, and 0 if there is none.
	Next       uint64 `json:"next"`
	Unfinished bool   `json:"unfinished"`
}

func records(v visit) (page, error) {
	params, result := v.URL.Query(), page{Rows: []row{}}
	q, err := queryOf(params)
	if err != nil {
		return result, err
	}
	most, _ := strconv.Atoi(params.Get("most"))
	most = min(max(cmp.Or(most, maxRows), 1), 500)
	// One more tells whether there is another page.
	found, err := v.find(q, most+1, func(r audit.Record) { result.Rows = append(result.Rows, newRow(r)) })
	if result.Next, result.Unfinished = found.Next, found.Unfinished; len(result.Rows) > most {
		result.Rows, result.Next = result.Rows[:most], result.Rows[most-1].Seq
	}
	return result, err
}

// A beat is what every view needs from moment to moment.
type beat struct {
	Head    calls.LogEnd  `json:"head"`
	Visitor calls.Visitor `json:"visitor"`
	// Waiting leaves stages out: only a diff can tell whether one has a change.
	Waiting int `json:"waiting"`
}

func pulse(v visit) (beat, error) {
	seen, _ := number(v.URL.Query().Get("seq")) // none is 0
	head, err := ask(v, calls.Head, calls.Place{Seq: seen, Hash: v.URL.Query().Get("hash")})
	if err != nil {
		return beat{}, err
	}
	all, err := ask(v, calls.Waiting, calls.None{})
	v.visitor.Name = escape.Line(v.visitor.Name)
	return beat{head, v.visitor, len(slices.DeleteFunc(all, func(w api.Waiting) bool { return w.Kind == "workspace" }))}, err
}

// A feed is for scripts that follow the log. The page does not use it.
type feed struct {
	// Head is the newest record, whether or not it matches, to send back as "after".
	Head uint64 `json:"head"`
	// Rows has the oldest first.
	Rows    []row         `json:"rows"`
	Waiting []api.Waiting `json:"waiting"`
}

func live(v visit) (feed, error) {
	params := v.URL.Query()
	for name := range params {
		if params.Get(name) == "" && name != "denials" {
			params.Del(name)
		}
	}
	q, err := queryOf(params)
	if err != nil {
		return feed{}, err
	}
	head, err := ask(v, calls.Head, calls.Place{})
	if err != nil {
		return feed{}, err
	}
	result := feed{Head: head.Seq, Rows: []row{}}
	q.Patience = 0
	if _, err := v.find(q, maxRows, func(r audit.Record) {
		result.Head, result.Rows = max(result.Head, r.Seq), append(result.Rows, newRow(r))
	}); err != nil {
		return result, err
	}
	slices.Reverse(result.Rows)
	result.Waiting, err = allThatWaits(v)
	return result, err
}

func chain(v visit) (insight.Verdict, error) {
	verdict, err := ask(v, calls.Verify, calls.None{})
	if p := verdict.Problem; p != nil {
		p.Reason = escape.Line(p.Error())
	}
	return verdict, err
}
