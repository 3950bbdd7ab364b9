package sandbox

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

const (
	// maxExcess is how far past its limit a folder still takes commands. Each that
	// is stopped has written some more, which must not add up for ever.
	maxExcess = 1 << 30
	// diskReserve is left for the audit log, without which no agent can work. It
	// also bounds what no walk sees: files that are open and deleted.
	diskReserve = 128 << 20
)

// A quota bounds a folder on disk that commands write: a stage, or a kept home.
type quota struct {
	name, dir string // name is as in Result.Limit
	limit     int64
	// unknown is set during a first walk that nothing waits for.
	unknown atomic.Bool
	floor   atomic.Int64 // the free space that the command must leave

	mu      sync.Mutex
	allowed int64 // the limit, or more if the command started beyond it
	size    int64 // at the last walk
	free    int64 // on the disk at the last walk
	due     time.Time
}

func newQuota(name, dir string, limit int64) *quota {
	q := &quota{name: name, dir: dir, limit: limit, allowed: limit}
	q.free = q.freeSpace()
	return q
}

// measureMeanwhile keeps large caches from delaying the first command.
func (q *quota) measureMeanwhile() {
	q.unknown.Store(true)
	go func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.measure(0)
		q.unknown.Store(false)
	}()
}

// quotas are all of a sandbox's.
type quotas []*quota

// begin starts a command. One that is not alone wins the others no more room.
func (qs quotas) begin(alone bool) error {
	for _, q := range qs {
		switch {
		case q.begin(alone):
		case q.name == limitHome:
			return fault.New("the kept home is far past its limit").
				Hint("empty it with `supervisor session reset --home`, or raise the agent's limits.home")
		default:
			return fault.New("the staged changes are far past their limit").
				Hint("drop some with `supervisor workspace discard PATH`, or raise the agent's limits.stage")
		}
	}
	return nil
}

// passed names a limit that the running command has passed, or is "".
func (qs quotas) passed() string {
	if i := slices.IndexFunc(qs, (*quota).full); i >= 0 {
		return qs[i].name
	}
	return ""
}

// fit reports whether there is room for so many more bytes.
func (qs quotas) fit(more int64) bool {
	return !slices.ContainsFunc(qs, func(q *quota) bool { return !q.fits(more) })
}

// begin reports whether a command may start. One that starts past the limit may
// still run as long as it adds nothing, so that it can delete files.
func (q *quota) begin(alone bool) bool {
	if alone {
		q.floor.Store(min(diskReserve, q.freeSpace()/2))
	}
	if q.unknown.Load() {
		return true
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	allowed := q.limit
	if q.size > q.limit {
		allowed = max(q.limit, q.measure(0))
	}
	if alone || allowed < q.allowed {
		q.allowed = allowed
	}
	return q.allowed <= q.limit+maxExcess
}

// full reports whether the running command has taken the folder past its limit,
// or the disk is about to fill.
func (q *quota) full() bool {
	if low := q.freeSpace() < q.floor.Load(); low || q.unknown.Load() {
		return low
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.measure(q.allowed) > q.allowed
}

func (q *quota) fits(more int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return more == 0 || q.measure(q.limit-more) <= q.limit-more
}

// measure returns the folder's size. Walking a large one is slow, so it takes
// at most a twentieth of the time, and down to a hundredth while the folder is under
// half of its limit, unless the disk's free space has fallen by enough to put the size
// above bound.
func (q *quota) measure(bound int64) int64 {
	start, free := time.Now(), q.freeSpace()
	estimate := q.size + max(q.free-free, 0)
	if estimate <= bound && start.Before(q.due) {
		return estimate
	}
	size, whole := treeSize(q.dir, false)
	// Unlocking can be seen by a command, so it waits until the answer matters.
	if !whole && max(size, estimate) > bound {
		size, whole = treeSize(q.dir, true)
	}
	if !whole { // a folder that cannot be read must not make room
		size = max(size, estimate)
	}
	q.size, q.free = size, free
	const longestRest = 5 * time.Second // a sparse file takes no free space
	switch took := time.Since(start); {
	case took <= time.Millisecond:
		q.due = start
	case size < q.limit/2:
		q.due = start.Add(max(20*took, min(100*took, longestRest)))
	default:
		q.due = start.Add(20 * took)
	}
	return size
}

func (q *quota) freeSpace() int64 {
	var system unix.Statfs_t
	if unix.Statfs(q.dir, &system) != nil {
		return 0
	}
	return int64(system.Bavail) * system.Bsize
}
