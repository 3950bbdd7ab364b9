package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

const (
	maxPending = 10_000
	// settling is how long a poll waits for the changes that are on their way.
	settling = 25 * time.Millisecond
	// lastPoll is how long a watcher that has ended keeps its events and its reason.
	lastPoll = time.Minute
)

type watchRequest struct {
	Path                    string
	Recursive, IncludeEntry bool
}

type watchResponse struct {
	Start     *empty  `json:"start,omitempty"`
	Change    *change `json:"filesystem,omitempty"`
	KeepAlive *empty  `json:"keepalive,omitempty"`
}

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

type watcherID struct {
	ID string `json:"watcherId"`
}

type changes struct {
	Events []*change `json:"events,omitempty"`
}

// watchers serve the clients that poll. The sandbox bounds their number.
type watchers struct{ byKey sync.Map }

type watcher struct {
	stop context.CancelFunc

	mu      sync.Mutex
	pending []*change
	err     error
}

func (c *Channel) addWatching(mux *http.ServeMux) {
	streaming(mux, filesystemService+"WatchDir", watchResponse{KeepAlive: &empty{}}, c.watch)
	unary(mux, filesystemService+"CreateWatcher", c.createWatcher)
	unary(mux, filesystemService+"GetWatcherEvents", c.watchers.poll)
	unary(mux, filesystemService+"RemoveWatcher", func(ctx context.Context, in *watcherID) (empty, error) {
		w, err := c.watchers.find(ctx, in)
		if err == nil {
			c.watchers.byKey.Delete(in.key(ctx))
			w.stop()
		}
		return empty{}, err
	})
}

func (c *Channel) watch(ctx context.Context, in *watchRequest, send func(watchResponse) error) error {
	dir := calls.HomePath(in.Path)
	_, err := calls.Watch.Stream(ctx, c.monitor, proven(ctx, calls.Watched{Path: dir, Recursive: in.Recursive}), func(seen core.Change) error {
		if seen.Kind == "" {
			return send(watchResponse{Start: &empty{}})
		}
		event := &change{Name: seen.Name, Type: "EVENT_TYPE_" + strings.ToUpper(seen.Kind)}
		if in.IncludeEntry && seen.Kind != "remove" && seen.Kind != "rename" {
			if found, err := c.stat(ctx, path.Join(dir, seen.Name)); err == nil { // or else it is gone again
				event.Entry = &found.Entry
			}
		}
		return send(watchResponse{Change: event})
	})
	return cmp.Or(err, ctx.Err())
}

// key keeps a watcher to the sandbox that it was made in.
func (id *watcherID) key(ctx context.Context) [2]string {
	return [2]string{visitOf(ctx).proof.Sandbox, id.ID}
}

func (c *Channel) createWatcher(request context.Context, in *watchRequest) (watcherID, error) {
	ctx, stop := context.WithCancel(context.WithoutCancel(request))
	id, w, begun := watcherID{rand.Text()}, &watcher{stop: stop}, make(chan error, 2)
	defer context.AfterFunc(request, stop)()
	go func() {
		defer stop()
		err := c.watch(ctx, in, func(event watchResponse) error {
			if event.Start == nil {
				return w.add(event.Change)
			}
			c.watchers.byKey.Store(id.key(ctx), w)
			begun <- nil
			return nil
		})
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = err
		begun <- err
		time.AfterFunc(lastPoll, func() { c.watchers.byKey.Delete(id.key(ctx)) })
	}()
	return id, <-begun
}

func (w *watcher) add(event *change) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) >= maxPending {
		return fault.TooLarge.Of(fault.Errorf("over %d changes were not fetched, and the watch has ended", maxPending).Hint("list the folder, and watch it again"))
	}
	w.pending = append(w.pending, event)
	return nil
}

func (ws *watchers) find(ctx context.Context, id *watcherID) (*watcher, error) {
	found, _ := ws.byKey.Load(id.key(ctx))
	if w, ok := found.(*watcher); ok {
		return w, nil
	}
	return nil, fault.NotFound.Of(errors.New("the sandbox has no such watcher"))
}

func (ws *watchers) poll(ctx context.Context, id *watcherID) (taken changes, _ error) {
	w, err := ws.find(ctx, id)
	if err != nil {
		return taken, err
	}
	time.Sleep(settling)
	w.mu.Lock()
	defer w.mu.Unlock()
	if taken.Events, w.pending = w.pending, nil; taken.Events == nil {
		return taken, w.err
	}
	return taken, nil
}
