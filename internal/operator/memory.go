package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// Memory is one line of GET /v1/memory.
type Memory struct {
	ID      string            `json:"id"`
	Agent   string            `json:"agent"`
	Person  string            `json:"person,omitempty"`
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
	v := a.viewerOf(r)
	for _, m := range stored {
		if v.Role.SeesOthers() || v.ownsMemory(m) {
			list = append(list, Memory{memoryID(m), m.Agent, m.Person, m.State, m.Text, m.Channel, m.Sender, m.Created})
		}
	}
	return api.WriteList(w, list)
}

// settleMemory records an operator's decision on a memory, then carries it out.
func (a *API) settleMemory(state string, apply func(*store.Store, context.Context, int64) error) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		id, v := r.PathValue("id"), a.viewerOf(r)
		stored, err := a.Store.Memories(r.Context(), "")
		if err != nil {
			return err
		}
		i := slices.IndexFunc(stored, func(m store.Memory) bool { return memoryID(m) == id && (v.Role.DrivesOthers() || v.ownsMemory(m)) })
		if i < 0 {
			return fault.NotFound.Of(fault.Errorf("there is no memory %.64q", id).Hint("see the ids with: supervisor memory list"))
		}
		memory, caller := stored[i], operatorOf(r)
		caller.Agent = memory.Agent
		if err := a.Pipeline.Record(caller, audit.Record{
			Event: audit.EventMemory, Status: state, Excerpt: memory.Text, Approver: api.CallerOf(r).From(),
			Detail: map[string]string{"memory": id, "from": who.Caller{Channel: memory.Channel, Sender: memory.Sender}.From()},
		}); err != nil {
			return err
		}
		err = apply(a.Store, r.Context(), memory.ID)
		if errors.Is(err, store.ErrMemoryFull) {
			return fault.Conflict.Of(err)
		}
		if err != nil {
			return fmt.Errorf("memory %s: %w", id, err)
		}
		return api.WriteJSON(w, Settled{ID: id, State: state})
	}
}

func (a *API) waitingMemories(ctx context.Context) ([]api.Waiting, error) {
	stored, err := a.Store.Memories(ctx, "")
	var waiting []api.Waiting
	for _, m := range stored {
		if m.State == store.Quarantined {
			waiting = append(waiting, api.Waiting{
				Kind: "memory", ID: memoryID(m), Summary: m.Agent + ": " + m.Text, Command: "supervisor memory approve " + memoryID(m),
			})
		}
	}
	return waiting, err
}
