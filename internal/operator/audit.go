package operator

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/wire"
)

// ReadProgress is the event of the streams that read the log, in bytes.
type ReadProgress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// After comes alone, before a follower's records: they are those after this one.
	After *uint64 `json:"after,omitempty"`
}

// noticeHeader carries each notice of an answer that is no stream.
const noticeHeader = "Supervisor-Notice"

// readerFor returns the reader that answers on s, or on w if s is nil.
func (a *API) readerFor(v viewer, w http.ResponseWriter, s *stream) insight.Reader {
	reader := insight.Reader{Dir: v.config.AuditDir(), Version: a.Version, Known: v.known()}
	if s == nil {
		reader.Early = true
		reader.Notice = func(text string) {
			cause, _ := fault.Split(text)
			w.Header().Add(noticeHeader, escape.Line(cause))
		}
		return reader
	}
	reader.Notice, reader.Progress = s.notify, insight.Throttle(func(done, total int64) {
		_ = sendEvent(s, ReadProgress{Done: done, Total: total}) // A client that is gone ends s.ctx.
	})
	reader.Begin = func(after uint64) { _ = sendEvent(s, ReadProgress{After: &after}) }
	if a.Service != nil {
		reader.Ended = a.Service.LogClosed()
	}
	return reader
}

// known leaves out the names that are not the viewer's to see.
func (v viewer) known() *insight.Known {
	all := v.Role.SeesOthers()
	return &insight.Known{
		Agents: slices.DeleteFunc(slices.Collect(maps.Keys(v.config.Agents)), func(name string) bool { return !all && !v.Has(name) }),
		People: slices.DeleteFunc(slices.Collect(maps.Keys(v.config.People)), func(name string) bool { return !all && name != v.Name }),
	}
}

// readLog answers with what read returns, and on a stream with its progress.
func readLog[T any](a *API, w http.ResponseWriter, r *http.Request, read func(context.Context, insight.Reader) (T, error)) error {
	if wantsStream(r) {
		return serveStream(r.Context(), w, func(s *stream) (T, error) { return read(s.ctx, a.readerFor(a.viewerOf(r), w, s)) })
	}
	result, err := read(r.Context(), a.readerFor(a.viewerOf(r), w, nil))
	if err != nil {
		return err
	}
	return api.WriteJSON(w, result)
}

// Listed ends a stream of records. A follower that gets it asks again.
type Listed struct {
	Records int `json:"records"`
}

// StreamsRecords reports whether a request is one that may outlast the log's closing.
// It uses nothing but the configuration and the log's files.
func StreamsRecords(r *http.Request) bool { return r.URL.Path == "/v1/audit/list" && wantsStream(r) }

func (a *API) listRecords(w http.ResponseWriter, r *http.Request) error {
	list, err := api.ReadJSON[insight.List](w, r)
	if err != nil {
		return err
	}
	if err := list.Check(); err != nil {
		return fault.Invalid.Of(err)
	}
	v := a.viewerOf(r)
	if err := v.narrow(&list.Query); err != nil {
		return err
	}
	if wantsStream(r) {
		return serveStream(r.Context(), w, func(s *stream) (Listed, error) {
			count, err := a.readerFor(v, w, s).List(s.ctx, list, s.Stdout())
			return Listed{count}, err
		})
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	// Following never ends by itself, and must not hold up a shutdown.
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok && list.Follow {
		server.RegisterOnShutdown(func() {
			cancel(fault.New("the service stopped").Hint("follow again once it has restarted, with `after`"))
		})
	}
	w.Header().Set("Content-Type", list.Format.ContentType())
	body := &flushedBody{w: w}
	if _, err = a.readerFor(v, w, nil).List(ctx, list, body); err != nil && body.begun {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
	return err
}

// flushedBody sends each write at once, and gives up on a client that stalls.
type flushedBody struct {
	w     http.ResponseWriter
	begun bool
}

func (b *flushedBody) Write(p []byte) (int, error) {
	b.begun = true
	control := http.NewResponseController(b.w)
	_ = control.SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	n, err := b.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, control.Flush()
}

func (a *API) summarizeDenials(w http.ResponseWriter, r *http.Request) error {
	query, err := api.ReadJSON[insight.Grouping](w, r)
	if err != nil {
		return err
	}
	if err := query.Check(); err != nil {
		return fault.Invalid.Of(err)
	}
	if err := a.viewerOf(r).narrow(&query.Query); err != nil {
		return err
	}
	return readLog(a, w, r, func(ctx context.Context, reader insight.Reader) (insight.Summary, error) {
		return reader.Summarize(ctx, query)
	})
}

func (a *API) verifyLog(w http.ResponseWriter, r *http.Request) error {
	kept, err := api.ReadJSON[insight.Kept](w, r)
	if err != nil {
		return err
	}
	return readLog(a, w, r, func(_ context.Context, reader insight.Reader) (insight.Verdict, error) {
		return insight.Verify(reader.Dir, kept, reader.Progress)
	})
}

// checkpoint signs afresh only in the service. Any other writer signed when it
// closed the log.
func (a *API) checkpoint(w http.ResponseWriter, _ *http.Request) error {
	if a.Service != nil {
		if err := a.Service.SignLog(); err != nil {
			return err
		}
	}
	signed, err := insight.LatestSigned(a.Config().AuditDir())
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.NotFound.Of(err)
	}
	if err != nil {
		return err
	}
	return api.WriteJSON(w, signed)
}

func (a *API) metrics(w http.ResponseWriter, _ *http.Request) error {
	if a.Service == nil {
		return fault.Withheld.Of(errors.New("only the service counts"))
	}
	w.Header().Set("Content-Type", insight.MetricsType)
	_, _ = w.Write(a.MetricsText()) // A client that is gone is no error.
	return nil
}

// MetricsText returns the service's metrics in Prometheus's format.
func (a *API) MetricsText() []byte {
	return a.Service.Metrics().Text(len(a.Pipeline.Sessions()), len(a.Broker.Approvals.List()))
}
