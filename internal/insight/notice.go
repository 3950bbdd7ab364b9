package insight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// Known holds the names that exist whether or not a record has them, as far as the
// reader may know of them.
type Known struct{ Agents, People []string }

// names returns the values that a column can have besides those in the log, and
// whether there can be no others.
func (k *Known) names(c column) (names []string, closed bool) {
	switch {
	case c.name == "channel":
		return []string{
			config.ChannelSocket, config.ChannelHTTP, config.ChannelTelegram, config.ChannelWebhook, config.ChannelE2B, config.ChannelMCP, "signal",
		}, true
	case k != nil && c.name == "agent":
		return k.Agents, true
	case k != nil && c.name == "person":
		return k.People, true
	}
	return nil, false
}

func isDamage(err error) bool { return errors.Is(err, audit.ErrDamaged) }

func (r Reader) notef(hint, format string, args ...any) {
	r.Notice(fault.Join(fmt.Sprintf(format, args...), hint))
}

// moment words a time with its zone, since the service's may not be the reader's.
func moment(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

// noteSpan says why the query's bounds leave no room for a record, if they do.
func (r Reader) noteSpan(q Query, e audit.Extent) {
	switch {
	case !q.Until.IsZero() && !q.Since.Before(q.Until):
		r.notef("--until stops where its day or minute begins; for a whole day, give the next one",
			"the span from %s to %s is empty", moment(q.Since), moment(q.Until))
	case q.Since.After(time.Now()):
		r.notef("", "the span begins at %s, which is in the future", moment(q.Since))
	case e.First == 1 && !q.Until.IsZero() && !e.Begins.Before(q.Until):
		r.notef("", "the span ends before the log begins, at %s", moment(e.Begins))
	case q.After > e.Last:
		r.notef("", "there is no record %d: the log ends at record %d", q.After, e.Last)
	}
}

// notePruned says that the query reaches back to records that are gone. A query with
// no bounds always does, and is told so only when its answer is empty.
func (r Reader) notePruned(q Query, e audit.Extent, empty bool) {
	bounded := !q.Since.IsZero() || !q.Until.IsZero() || q.After > 0
	switch {
	case bounded == empty, q.After+1 >= e.First, q.Since.After(e.Begins):
	case e.Pruned+1 >= e.First:
		r.notef("", "retention has removed records %d to %d, so this says nothing of the time before %s", q.After+1, e.First-1, moment(e.Begins))
	default:
		r.notef("run `supervisor audit verify`", "records %d to %d, from before %s, are missing, and not through retention",
			max(q.After, e.Pruned)+1, e.First-1, moment(e.Begins))
	}
}

func (r Reader) explainIfEmpty(ctx context.Context, q Query, e audit.Extent) error {
	if first, err := r.first(q); first > 0 || err != nil {
		return err
	}
	return r.explainEmpty(ctx, q, e)
}

// explainEmpty names each of the query's values that no record has at any time. One
// that cannot exist is an error.
func (r Reader) explainEmpty(ctx context.Context, q Query, e audit.Extent) error {
	wanted := slices.DeleteFunc(q.columns(), func(w wantedValue) bool {
		return w.value == none || w.name == "person" && w.value == q.Own
	})
	for _, w := range []wantedValue{{plainColumn("id"), q.ID}, {plainColumn("event"), q.Event}} {
		if w.value != "" {
			wanted = append(wanted, w)
		}
	}
	unseen, err := r.unseen(ctx, wanted, q.Own)
	if err != nil {
		return err
	}
	r.notePruned(q, e, true)
	for _, u := range unseen {
		known, closed := r.Known.names(u.column)
		base, _ := config.SplitAgent(u.value)
		exists := slices.Contains(known, u.value) || u.name == "agent" && slices.Contains(known, base)
		var hint string
		switch others := slices.AppendSeq(slices.Clone(known), maps.Keys(u.others)); {
		case exists && u.name == "person":
			hint = "records from before they were named in [people] have only a sender, which --sender selects"
		case u.name == "layer", u.name == "event": // these were checked, so it is no misspelling
		case u.name == "id", u.name == "task":
			hint = "see the ids with: supervisor audit list --json"
		case len(others) > 0 && !slices.Contains(known, u.value):
			hint = didYouMean(u.value, others)
		}
		if closed && !exists {
			return fault.Invalid.Of(fault.Errorf("there is no %s %.64q, in the configuration or in any record", u.name, u.value).
				Hint(cmp.Or(hint, "leave --"+u.name+" out")))
		}
		r.notef(hint, "no record has the %s %.64q", u.name, u.value)
	}
	return nil
}

// An unseenValue is one that no record has, with some of those that records do have.
type unseenValue struct {
	wantedValue
	others map[string]bool
}

// unseen reads the log, or one person's part of it, until each value has been seen.
func (r Reader) unseen(ctx context.Context, wanted []wantedValue, person string) ([]unseenValue, error) {
	const mostOthers, longestOther = 1000, 256
	var left []unseenValue
	for _, w := range wanted {
		left = append(left, unseenValue{w, map[string]bool{}})
	}
	if left == nil {
		return nil, nil
	}
	done := func(text texts) bool {
		left = slices.DeleteFunc(left, func(u unseenValue) bool {
			if len(u.others) < mostOthers {
				if cell := u.cell(text); cell != "" && len(cell) <= longestOther {
					u.others[cell] = true
				}
			}
			return u.in(text)
		})
		return len(left) == 0 || ctx.Err() != nil
	}
	for _, err := range audit.Query(r.Dir, audit.Filter{Person: person, Where: done, Brief: true, Progress: r.Progress}) {
		if !isDamage(err) {
			return nil, cmp.Or(err, context.Cause(ctx))
		}
	}
	return left, nil
}
