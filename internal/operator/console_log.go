package operator

import (
	"context"
	"net/http"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/insight/index"
	"agent-supervisor/internal/insight/review"
)

// narrowed keeps a query to the records that the viewer may read.
func (v viewer) narrowed(q index.Query) (index.Query, error) {
	person := index.Person.String()
	own := insight.Query{Person: q.Equal[person]}
	if err := v.narrow(&own); err != nil || own.Person == "" {
		return q, err
	}
	if q.Equal == nil {
		q.Equal = map[string]string{}
	}
	q.Equal[person] = own.Person
	return q, nil
}

func (a *API) streamRecords(ctx context.Context, in calls.Visiting[calls.Search], emit func(audit.Record) error) (page index.Page, _ error) {
	err := a.asVisitor(ctx, in.Key, "", reads("POST /v1/audit/list"), func(r *http.Request) error {
		q, err := a.viewerOf(r).narrowed(in.Body.Query)
		if err == nil {
			page, err = a.Broker.Index().Find(r.Context(), a.Config().AuditDir(), q, in.Body.Most, emit)
		}
		return err
	})
	return page, err
}

func (a *API) countDenials(r *http.Request, q index.Query) (index.Counts, error) {
	q, err := a.viewerOf(r).narrowed(q)
	if err != nil {
		return index.Counts{}, err
	}
	return a.Broker.Index().Count(r.Context(), a.Config().AuditDir(), q)
}

// newest returns the zero record if none matches. It reads whoever's they are.
func (a *API) newest(ctx context.Context, q index.Query) (found audit.Record, _ error) {
	_, err := a.Broker.Index().Find(ctx, a.Config().AuditDir(), q, 1, func(r audit.Record) error {
		found = r
		return nil
	})
	return found, err
}

func numbered(seq uint64) index.Query { return index.Query{After: seq - 1, Before: seq + 1} }

// recordFor returns a record that the request's viewer may read.
func (a *API) recordFor(r *http.Request, seq uint64) (audit.Record, error) {
	q, err := a.viewerOf(r).narrowed(numbered(seq))
	if err != nil {
		return audit.Record{}, err
	}
	record, err := a.newest(r.Context(), q)
	if err == nil && (seq == 0 || record.Seq != seq) {
		return audit.Record{}, fault.NotFound.Of(fault.Errorf("there is no record %d", seq).Hint("it may have been pruned, or be another person's"))
	}
	return record, err
}

func (a *API) logEnd(r *http.Request, seen calls.Place) (calls.LogEnd, error) {
	last, err := a.newest(r.Context(), index.Query{})
	end := calls.LogEnd{Place: calls.Place{Seq: last.Seq, Hash: last.Hash}}
	if err == nil && seen.Seq != 0 && seen != end.Place {
		last, err = a.newest(r.Context(), numbered(seen.Seq))
		end.Lost = last.Hash != seen.Hash
	}
	return end, err
}

func (a *API) verifyChain(*http.Request, calls.None) (insight.Verdict, error) {
	return insight.Verify(a.Config().AuditDir(), insight.Kept{}, nil)
}

func (a *API) keptStreams(r *http.Request, seq uint64) (kept []calls.KeptStream, _ error) {
	const half = 1 << 20 // of what a page gets of a stream
	record, err := a.recordFor(r, seq)
	if err != nil {
		return nil, err
	}
	streams, err := audit.ReadOutput(a.Config().AuditDir(), record)
	for _, s := range streams {
		over := len(s.Head) + len(s.Tail) - 2*half
		if over > 0 {
			end := s.Tail
			if s.Omitted == 0 {
				end = s.Head
			}
			head, tail := s.Head[:min(half, len(s.Head))], end[max(len(end)-half, 0):]
			s.Omitted += int64(len(s.Head) + len(s.Tail) - len(head) - len(tail))
			s.Head, s.Tail = head, tail
		}
		kept = append(kept, calls.KeptStream{Stream: s, Trimmed: over > 0})
	}
	return kept, err
}

func (a *API) fixOf(r *http.Request, seq uint64) (review.Fix, error) {
	record, err := a.recordFor(r, seq)
	if err != nil {
		return review.Fix{}, err
	}
	v := a.viewerOf(r)
	if record.Agent != "" && !v.Has(record.Agent) {
		return review.Fix{}, fault.Forbidden.Of(core.LacksAgent(v.Person, record.Agent))
	}
	return review.FixFor(record, v.config), nil
}
