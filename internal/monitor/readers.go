package monitor

import (
	"context"
	"net/http"
	"sync"
	"time"

	"agent-supervisor/internal/operator"
)

// readers are the streams of records. A drain neither waits for them nor ends them,
// so that a follower gets the records of the drain and of the stop.
type readers struct {
	requests  sync.WaitGroup
	logClosed chan struct{}
}

// apart takes the readers' requests out of the service's work.
func (rs *readers) apart(work *sync.WaitGroup, routes http.Handler) http.Handler {
	reading, working := counted(&rs.requests, routes), counted(work, routes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if operator.StreamsRecords(r) {
			reading.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
			return
		}
		working.ServeHTTP(w, r)
	})
}

// finish gives the readers a moment. One that is slower sees the service go away.
func (rs *readers) finish() {
	const grace = 5 * time.Second
	close(rs.logClosed)
	done := make(chan struct{})
	go func() {
		rs.requests.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(grace):
	}
}

// LogClosed implements operator.Service.
func (d *daemon) LogClosed() <-chan struct{} { return d.readers.logClosed }
