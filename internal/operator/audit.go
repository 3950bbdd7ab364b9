package operator

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/wire"
)

// ReadProgress is the event of the streams that read the log, in bytes.
type ReadProgress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// readLog answers with what read returns, and on a stream with its progress.
func readLog[T any](w http.ResponseWriter, r *http.Request, read func(context.Context, insight.Progress) (T, error)) error {
	if wantsStream(r) {
		return serveStream(r.Context(), w, func(s *stream) (T, error) { return read(s.ctx, progressOn(s)) })
	}
	result, err := read(r.Context(), nil)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, result)
}

func progressOn(s *stream) insight.Progress {
	return insight.Throttle(func(done, total int64) {
		_ = sendEvent(s, ReadProgress{done, total}) // A client that is gone ends s.ctx.
	})
}

// Listed ends a stream of records.
type Listed struct {
	Records int `json:"records"`
}

func (a *API) listRecords(w http.ResponseWriter, r *http.Request) error {
	list, err := api.ReadJSON[insight.List](w, r)
	if err != nil {
		return err
	}
	if err := list.Check(); err != nil {
		return fault.Invalid.Of(err)
	}
	if err := a.viewerOf(r).narrow(&list.Query); err != nil {
		return err
	}
	write := func(ctx context.Context, to io.Writer, progress insight.Progress) (Listed, error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		// Following never ends by itself, and must not hold up a shutdown.
		if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok && list.Follow {
			server.RegisterOnShutdown(func() { cancel(fault.New("the service stopped").Hint("follow again once it has restarted")) })
		}
		count, err := list.Write(ctx, to, a.Config().AuditDir(), a.Version, progress)
		return Listed{count}, err
	}
	if wantsStream(r) {
		return serveStream(r.Context(), w, func(s *stream) (Listed, error) { return write(s.ctx, s.Stdout(), progressOn(s)) })
	}
	w.Header().Set("Content-Type", list.Format.ContentType())
	body := &flushedBody{w: w}
	if _, err = write(r.Context(), body, nil); err != nil && body.begun {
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
	query, err := api.ReadJSON[insight.Query](w, r)
	if err != nil {
		return err
	}
	if _, err := query.Filter(); err != nil {
		return fault.Invalid.Of(err)
	}
	if err := a.viewerOf(r).narrow(&query); err != nil {
		return err
	}
	return readLog(w, r, func(ctx context.Context, progress insight.Progress) (insight.Summary, error) {
		return insight.Summarize(ctx, a.Config().AuditDir(), query, progress)
	})
}

func (a *API) verifyLog(w http.ResponseWriter, r *http.Request) error {
	kept, err := api.ReadJSON[insight.Kept](w, r)
	if err != nil {
		return err
	}
	return readLog(w, r, func(_ context.Context, progress insight.Progress) (insight.Verdict, error) {
		return insight.Verify(a.Config().AuditDir(), kept, progress)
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
