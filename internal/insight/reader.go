package insight

import (
	"cmp"
	"context"
	"io"
	"iter"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
)

// A Reader answers queries, and says what an answer cannot be taken to show.
type Reader struct {
	Dir, Version string
	// Known is nil for a log that is read without its configuration.
	Known    *Known
	Progress Progress
	// Notice hears each caveat, with any hint.
	Notice func(text string)
	// Early has all the notices come before the first byte of a list.
	Early bool
	// Begin, if set, hears after which record a follower begins.
	Begin func(after uint64)
	// Ended is closed when the log's writer has stopped. A follower then gets the
	// last records, and ends.
	Ended <-chan struct{}
}

// List prints the records, and returns how many.
func (r Reader) List(ctx context.Context, l List, to io.Writer) (int, error) {
	extent, err := r.begin(l.Query)
	if err != nil {
		return 0, err
	}
	early := r.Early || l.Follow
	if l.Follow && !l.Below {
		l.ended = r.Ended
		err = r.pin(&l.Query, extent)
	}
	if err == nil && early {
		err = r.explainIfEmpty(ctx, l.Query, extent)
	}
	if err != nil {
		return 0, err
	}
	if l.Follow && r.Begin != nil {
		r.Begin(l.After)
	}
	count, err := l.Write(ctx, to, r.Dir, r.Version, r.Progress)
	switch {
	case l.Follow && isDamage(err): // no reason to stop following
		r.Notice(err.Error())
		return count, nil
	case count > 0 || early:
	case l.Below: // it has an error of its own for an unknown id
		r.notePruned(l.Query, extent, true)
	case err == nil:
		err = r.explainEmpty(ctx, l.Query, extent)
	}
	return count, err
}

// Summarize groups the denials.
func (r Reader) Summarize(ctx context.Context, g Grouping) (Summary, error) {
	extent, err := r.begin(g.Query)
	if err != nil {
		return Summary{}, err
	}
	s, err := g.Summarize(ctx, r.Dir, r.Progress)
	if err == nil && s.Total == 0 {
		err = r.explainEmpty(ctx, g.Query, extent)
	}
	return s, err
}

func (r Reader) begin(q Query) (audit.Extent, error) {
	if _, err := q.Filter(); err != nil {
		return audit.Extent{}, err
	}
	extent, err := audit.ReadExtent(r.Dir)
	if err == nil {
		r.noteSpan(q, extent)
		r.notePruned(q, extent, false)
	}
	return extent, err
}

// pin turns a follower's Last into the After that it stands for, so that it means
// the same when it is asked again.
func (r Reader) pin(q *Query, extent audit.Extent) error {
	if q.After > extent.Last {
		return fault.Conflict.Of(fault.Errorf("cannot follow on from record %d: the log ends at record %d", q.After, extent.Last).
			Hint("if a new log was begun, follow it from its beginning with --after 0"))
	}
	if q.Last == 0 {
		return nil
	}
	first, err := r.first(*q)
	q.After, q.Last = cmp.Or(first, extent.Last+1)-1, 0
	return err
}

// first returns the number of the first record that q selects, or 0.
func (r Reader) first(q Query) (uint64, error) {
	filter, err := q.Filter()
	if err != nil {
		return 0, err
	}
	filter.Brief = true
	for record, err := range audit.Query(r.Dir, filter) {
		if !isDamage(err) {
			return record.Seq, err
		}
	}
	return 0, nil
}

// follow is audit.Follow, but reads to the end of the log once more when ended closes.
func follow(ctx context.Context, ended <-chan struct{}, dir string, filter audit.Filter) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) {
		live, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			select {
			case <-ended:
				stop()
			case <-live.Done():
			}
		}()
		for r, err := range audit.Follow(live, dir, filter) {
			if filter.After = max(filter.After, r.Seq); !yield(r, err) {
				return
			}
		}
		if ctx.Err() == nil {
			audit.Query(dir, filter)(yield)
		}
	}
}
