package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
)

func init() {
	routes = append(routes,
		route{"GET /v1/memory", operator, (*API).listMemories},
		route{"POST /v1/memory/{id}/approve", operator, settleMemory("approved", (*store.Store).ApproveMemory)},
		route{"POST /v1/memory/{id}/deny", operator, settleMemory("denied", (*store.Store).DeleteMemory)},
		route{"POST /v1/memory/{id}/forget", operator, settleMemory("forgotten", (*store.Store).DeleteMemory)},
	)
	waitingSources = append(waitingSources, (*API).waitingMemories)
}

// Memory is one line of GET /v1/memory.
type Memory struct {
	ID      string            `json:"id"`
	Agent   string            `json:"agent"`
	State   store.MemoryState `json:"state"`
	Text    string            `json:"text"`
	Channel string            `json:"channel"`
	Sender  string            `json:"sender"`
	Created time.Time         `json:"created"`
}

func memoryID(m store.Memory) string { return strconv.FormatInt(m.ID, 10) }

func (a *API) listMemories(w http.ResponseWriter, r *http.Request) error {
	stored, err := a.Store.Memories(r.Context(), r.URL.Query().Get("agent"))
	if err != nil {
		return err
	}
	var list []Memory
	for _, m := range stored {
		list = append(list, Memory{memoryID(m), m.Agent, m.State, m.Text, m.Channel, m.Sender, m.Created})
	}
	return writeList(w, list)
}

// settleMemory records an operator's decision on a memory, then carries it out.
func settleMemory(state string, apply func(*store.Store, context.Context, int64) error) handler {
	return func(a *API, w http.ResponseWriter, r *http.Request) error {
		id := r.PathValue("id")
		stored, err := a.Store.Memories(r.Context(), "")
		if err != nil {
			return err
		}
		i := slices.IndexFunc(stored, func(m store.Memory) bool { return memoryID(m) == id })
		if i < 0 {
			return &StatusError{http.StatusNotFound, fault.Errorf("there is no memory %.64q", id).Hint("see the ids with: supervisor memory list")}
		}
		memory, caller := stored[i], peerOf(r).caller()
		caller.Agent = memory.Agent
		if err := a.Pipeline.Record(caller, audit.Record{
			Event: audit.EventMemory, Status: state, Excerpt: memory.Text, Approver: peerOf(r).String(),
			Detail: map[string]string{"memory": id, "from": Peer{memory.Channel, memory.Sender}.String()},
		}); err != nil {
			return err
		}
		err = apply(a.Store, r.Context(), memory.ID)
		if errors.Is(err, store.ErrMemoryFull) {
			return &StatusError{http.StatusConflict, err}
		}
		if err != nil {
			return fmt.Errorf("memory %s: %w", id, err)
		}
		return writeJSON(w, Settled{ID: id, State: state})
	}
}

func (a *API) waitingMemories(ctx context.Context) ([]Waiting, error) {
	stored, err := a.Store.Memories(ctx, "")
	var waiting []Waiting
	for _, m := range stored {
		if m.State == store.Quarantined {
			waiting = append(waiting, Waiting{
				Kind: "memory", ID: memoryID(m), Summary: m.Agent + ": " + m.Text, Command: "supervisor memory approve " + memoryID(m),
			})
		}
	}
	return waiting, err
}
