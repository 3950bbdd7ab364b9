package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

const pageSize = 100

func number(r *http.Request, name string, otherwise int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < 0 {
		return 0, fault.Invalid.Of(fmt.Errorf("%s cannot be %s", name, quoted(text)))
	}
	return value, nil
}

// replyPage answers with one page of a list, in the order of its keys. The token for
// the next is the last key, so an item that goes meanwhile moves no other.
func replyPage[T, Out any](w http.ResponseWriter, r *http.Request, list []T, key func(T) string, show func(T) Out) error {
	limit, err := number(r, "limit", pageSize)
	if err != nil {
		return err
	}
	direction, after := -1, r.URL.Query().Get("nextToken")
	if r.URL.Query().Get("order") == "asc" {
		direction = 1
	}
	slices.SortFunc(list, func(a, b T) int { return direction * strings.Compare(key(a), key(b)) })
	list = slices.DeleteFunc(list, func(item T) bool { return after != "" && direction*strings.Compare(key(item), after) <= 0 })
	if limit = min(max(limit, 1), pageSize); int64(len(list)) > limit {
		list = list[:limit]
		w.Header().Set("X-Next-Token", key(list[limit-1]))
	}
	page := make([]Out, len(list))
	for i, item := range list {
		page[i] = show(item)
	}
	return reply(w, http.StatusOK, page)
}

func (c *Channel) list(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	metadata, badMetadata := url.ParseQuery(query.Get("metadata"))
	since, badTime := time.Parse(time.RFC3339, cmp.Or(query.Get("startedAfter"), "1970-01-01T00:00:00Z"))
	if err := cmp.Or(badMetadata, badTime); err != nil {
		return fault.Invalid.Of(fmt.Errorf("the query is malformed: %.200w", err))
	}
	list, err := calls.ListSandboxes.Call(r.Context(), c.monitor, proofOf(r))
	if err != nil {
		return err
	}
	states := strings.Join(query["state"], ",")
	list = slices.DeleteFunc(list, func(s calls.Sandbox) bool {
		return states != "" && !strings.Contains(states, "running") || s.Started.Before(since) ||
			cmp.Or(query.Get("template"), s.Template) != s.Template || !hasAll(s.Metadata, metadata)
	})
	return replyPage(w, r, list, func(s calls.Sandbox) string { return fmt.Sprintf("%020d%s", s.Started.UnixNano(), s.ID) },
		func(s calls.Sandbox) sandbox { return sandboxOf(r, s) })
}

// hasAll undoes the SDKs' second escaping of each key and value.
func hasAll(metadata map[string]string, wanted url.Values) bool {
	plain := func(text string) string {
		if unescaped, err := url.PathUnescape(text); err == nil {
			return unescaped
		}
		return text
	}
	for key := range wanted {
		if value, ok := metadata[plain(key)]; !ok || value != plain(wanted.Get(key)) {
			return false
		}
	}
	return true
}

func (c *Channel) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	list, err := calls.ListSnapshots.Call(r.Context(), c.monitor, proofOf(r))
	if err != nil {
		return err
	}
	query := r.URL.Query()
	list = slices.DeleteFunc(list, func(s calls.Snapshot) bool {
		return cmp.Or(query.Get("sandboxID"), s.Sandbox) != s.Sandbox || !slices.Contains([]string{"", s.Name, s.ID}, query.Get("name"))
	})
	return replyPage(w, r, list, func(s calls.Snapshot) string { return s.ID }, snapshotOf)
}
