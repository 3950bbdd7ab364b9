package grants

import (
	"context"
	"maps"
	"slices"
	"time"
)

// stored returns the grants for a time that are still in force, and removes the
// others, so that a clock which is set back revives none.
func (b *Book) stored(ctx context.Context) ([]Grant, error) {
	all, err := b.store.Grants(ctx, time.Time{})
	var ended []string
	b.mu.Lock()
	now := time.Now()
	maps.DeleteFunc(b.ends, func(id string, end time.Time) bool {
		return err == nil && !now.Before(end) && !slices.ContainsFunc(all, func(g Grant) bool { return g.ID == id })
	})
	all = slices.DeleteFunc(all, func(g Grant) bool {
		end, known := b.ends[g.ID]
		if !known {
			end = now.Add(g.Expires.Sub(now))
		}
		// Nobody can tell the age of one that comes from the future.
		if !now.Before(g.Expires) || !known && now.Before(g.Created) {
			end = now
		}
		if b.ends[g.ID] = end; now.Before(end) {
			return false
		}
		ended = append(ended, g.ID)
		return true
	})
	b.mu.Unlock()
	for _, id := range ended {
		_ = b.store.DeleteGrant(ctx, id) // on a full disk, ends remembers
	}
	return all, err
}
