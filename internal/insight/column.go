package insight

import (
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/stricttoml"
)

// none is what a table shows for an empty cell.
const none = "-"

// texts reads a record's fields by their names in JSON.
type texts = func(field string) string

// A column is something that tables show of a record, and that a filter selects by.
type column struct {
	name string
	// cell returns what a table shows, before escaping.
	cell func(texts) string
	// alias, if set, returns a shorter name that selects the record too.
	alias func(text texts, cell string) string
}

func plainColumn(name string) column {
	return column{name: name, cell: func(text texts) string { return text(name) }}
}

var (
	agentColumn = column{"agent", func(text texts) string { return text("agent") }, func(_ texts, cell string) string {
		base, _ := config.SplitAgent(cell) // --here adds the folder
		return base
	}}
	senderColumn = column{"sender",
		func(text texts) string { return join(":", text("channel"), text("sender")) },
		func(text texts, _ string) string { return text("sender") }}
	hostColumn    = column{name: "host", cell: func(text texts) string { return text("detail.host") }}
	programColumn = column{name: "program", cell: func(text texts) string {
		return program(audit.Record{Tool: text("tool"), Command: text("command")})
	}}
)

// A wantedValue is one filter of a query.
type wantedValue struct {
	column
	value string
}

// columns returns the query's filters that take whatever a table shows.
func (q Query) columns() []wantedValue {
	return slices.DeleteFunc([]wantedValue{
		{agentColumn, q.Agent}, {plainColumn("person"), q.Person}, {plainColumn("channel"), q.Channel}, {senderColumn, q.Sender},
		{plainColumn("session"), q.Session}, {plainColumn("task"), q.Task}, {plainColumn("layer"), q.Layer},
		{plainColumn("rule"), q.Rule}, {hostColumn, strings.ToLower(q.Host)}, {programColumn, q.Program},
	}, func(w wantedValue) bool { return w.value == "" })
}

// in reports whether a record has the value, as it is stored or as it is shown.
func (w wantedValue) in(text texts) bool {
	cell := w.cell(text)
	if w.name == hostColumn.name {
		cell = strings.ToLower(cell)
	}
	switch {
	case cell == "":
		return w.value == none
	case cell == w.value, w.alias != nil && w.alias(text, cell) == w.value:
		return true
	}
	return strings.Contains(w.value, `\`) && escape.Line(cell) == w.value
}

// didYouMean offers the few of known, which must not be empty, that are nearest to word.
func didYouMean(word string, known []string) string {
	const most = 3
	known = slices.Compact(slices.Sorted(slices.Values(known)))
	var nearest []string
	for len(known) > 0 && len(nearest) < most {
		next := stricttoml.Nearest(word, known)
		known = slices.DeleteFunc(known, func(s string) bool { return s == next })
		nearest = append(nearest, strconv.Quote(next))
	}
	return "did you mean " + strings.Join(nearest, " or ") + "?"
}
