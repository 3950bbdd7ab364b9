package audit

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

const (
	defaultSegmentSize        = 16 << 20
	defaultCheckpointInterval = time.Minute
	// checkpointRecords is how many records are signed without waiting for the interval.
	checkpointRecords = 1000
	// syncDelay is how long an unsynced record waits for an Append to share.
	syncDelay = 200 * time.Millisecond
)

// Options adjusts a Log. The zero value works.
type Options struct {
	// SegmentSize is the size in bytes from which a new segment is begun.
	// The default is 16 MiB.
	SegmentSize int64
	// Retention is the age from which whole segments are removed. The default
	// keeps everything.
	Retention time.Duration
	// CheckpointInterval is the longest that a record waits for a signed
	// checkpoint while the log is open. The default is one minute. Every
	// thousandth record does not wait, nor do those that an earlier writer left unsigned.
	CheckpointInterval time.Duration
	// Redact is applied to every text that a record holds.
	Redact func(string) string
	// RedactWords is then applied to each of a record's Stages, for the secrets
	// that only the word before them gives away.
	RedactWords func([]string) []string
	// OnAppend sees each record as it was stored, once it is written. Calls
	// may be concurrent.
	OnAppend func(Record)
	// OnCheckpoint sees each new checkpoint.
	OnCheckpoint func(Checkpoint)
	// OnError hears of failures that have no caller: those of a delayed sync
	// or a periodic checkpoint.
	OnError func(error)
}

// Log appends to the record. It is safe for concurrent use.
type Log struct {
	dir     string
	options Options

	mu     sync.Mutex // guards all that follows
	closed bool
	folder *os.File // flocked around every change, against other processes
	active activeSegment
	head   link     // the end of the chain when the folder was last locked
	fresh  []Record // written, and not yet shown to OnAppend
	writer writer
	// signAt is the record that has the log signed at once.
	signAt uint64

	// Writes are numbered, so that one fdatasync can answer for many.
	written   uint64
	settled   uint64 // the last write that a sync has covered
	failed    uint64 // the last write that a failed sync covered
	syncErr   error  // why that sync failed
	syncing   bool
	syncEnded sync.Cond

	// The timers are nil unless they have work, so an idle log never wakes.
	syncTimer       *time.Timer
	checkpointTimer *time.Timer
}

// Open opens the log in dir for appending, and creates it if need be. It reads
// only the end of the log. Damage there is noted in a recovered record.
func Open(dir string, o Options) (*Log, error) {
	if o.SegmentSize <= 0 {
		o.SegmentSize = defaultSegmentSize
	}
	if o.CheckpointInterval <= 0 {
		o.CheckpointInterval = defaultCheckpointInterval
	}
	l := &Log{dir: dir, options: o, head: origin()}
	l.syncEnded.L = &l.mu
	if err := l.change(l.planSigning); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		return nil, errors.Join(err, l.release())
	}
	return l, nil
}

// Append adds a record, which is on disk when it returns nil. Concurrent calls
// share one sync.
func (l *Log) Append(r Record) error {
	number, err := l.append(r)
	if err != nil {
		return err
	}
	return l.sync(number)
}

// AppendUnsynced adds a record that survives the death of the process at once,
// and a power cut after the next Append, a fraction of a second, or Close.
func (l *Log) AppendUnsynced(r Record) error {
	_, err := l.append(r)
	return err
}

// AppendAhead is Append in two steps, so that other work can begin between them.
// The record is on disk once sync has returned nil.
func (l *Log) AppendAhead(r Record) (sync func() error, _ error) {
	number, err := l.append(r)
	if err != nil {
		return nil, err
	}
	return func() error { return l.sync(number) }, nil
}

// append returns the number of its write.
func (l *Log) append(r Record) (number uint64, err error) {
	if r.Event == "" {
		return 0, errors.New("an audit record needs an event")
	}
	r = clean(r, l.options.Redact, l.options.RedactWords)
	output := l.keepOutput(&r)
	defer output.discard()
	err = l.change(func() error {
		err := l.writeWith(r, &output)
		number = l.written
		return err
	})
	return number, err
}

func (l *Log) sync(number uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.explain(l.awaitSync(number))
}

// change runs fn with the folder locked and the end of the chain known.
func (l *Log) change(fn func() error) error {
	l.mu.Lock()
	err := l.lockFolder()
	if err == nil {
		err = errors.Join(fn(), flock(l.folder, unix.LOCK_UN))
	}
	fresh := l.fresh
	l.fresh = nil
	l.mu.Unlock()
	for _, r := range fresh {
		l.options.OnAppend(r)
	}
	return l.explain(err)
}

// write puts one clean record at the end of the chain. The folder is locked.
func (l *Log) write(r Record) error {
	if l.active.size >= l.options.SegmentSize {
		if err := l.rotate(); err != nil {
			return err
		}
	}
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	r.Time = r.Time.UTC()
	if r.opens() {
		if err := l.writer.announce(l.dir, l.head.seq+1); err != nil {
			return err
		}
		r.Writer = l.writer.id
	}
	line, head, err := encode(&r, l.head)
	if err != nil {
		return err
	}
	if err := l.active.append(line); err != nil {
		return err
	}
	l.head = head
	l.written++
	l.writer.track(&r)
	if l.options.OnAppend != nil {
		l.fresh = append(l.fresh, r)
	}
	l.armTimers()
	l.signIfDue()
	return nil
}

// awaitSync returns once the numbered write is on disk. It gives up l.mu while
// it waits, and whoever finds no sync under way makes one for all.
func (l *Log) awaitSync(number uint64) error {
	for l.settled < number {
		if l.syncing {
			l.syncEnded.Wait()
			continue
		}
		l.syncing = true
		file, covered := l.active.file, l.written
		l.mu.Unlock()
		err := datasync(file)
		l.mu.Lock()
		l.syncing = false
		l.syncEnded.Broadcast()
		// A segment that was closed meanwhile was settled first.
		if err == nil || file == l.active.file {
			l.settle(covered, err)
		}
	}
	if number <= l.failed {
		return l.syncErr
	}
	return nil
}

// syncNow syncs the active segment without giving up l.mu.
func (l *Log) syncNow() error {
	err := datasync(l.active.file)
	l.settle(l.written, err)
	return err
}

func (l *Log) settle(covered uint64, err error) {
	l.settled = max(l.settled, covered)
	if err != nil {
		l.failed, l.syncErr = max(l.failed, covered), err
	}
}

// datasync holds a reference to the descriptor, so f may be closed meanwhile.
func datasync(f *os.File) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	err = conn.Control(func(fd uintptr) { syncErr = unix.Fdatasync(int(fd)) })
	return errors.Join(err, os.NewSyscallError("fdatasync", syncErr))
}

func (l *Log) armTimers() {
	if l.syncTimer == nil {
		l.syncTimer = time.AfterFunc(syncDelay, func() {
			l.mu.Lock()
			l.syncTimer = nil
			err := l.awaitSync(l.written)
			l.mu.Unlock()
			l.report(l.explain(err))
		})
	}
	if l.checkpointTimer == nil {
		l.checkpointTimer = time.AfterFunc(l.options.CheckpointInterval, func() {
			l.report(l.Checkpoint())
		})
	}
}

func (l *Log) report(err error) {
	if err != nil && !errors.Is(err, fs.ErrClosed) && l.options.OnError != nil {
		l.options.OnError(err)
	}
}

// Close syncs the log, and signs a checkpoint if records were added since the
// last. Closing again does nothing.
func (l *Log) Close() error {
	l.mu.Lock()
	unsigned := l.checkpointTimer != nil
	l.mu.Unlock()
	var err error
	if unsigned {
		err = l.Checkpoint()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(err, l.explain(l.release()))
}

func (l *Log) release() error {
	if l.closed {
		return nil
	}
	l.closed = true
	stop(&l.syncTimer)
	stop(&l.checkpointTimer)
	err := errors.Join(l.closeSegment(), l.writer.retire())
	if l.folder != nil {
		err = errors.Join(err, l.folder.Close())
	}
	return err
}

func stop(timer **time.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}

// explain adds the remedy to a failure to write.
func (l *Log) explain(err error) error {
	var hint string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT), errors.Is(err, unix.EFBIG):
		hint = "free some space there; nothing runs without a record"
	case errors.Is(err, errNewerFormat):
		hint = "upgrade the supervisor, or move the folder aside to begin a new log"
	case errors.Is(err, fs.ErrClosed):
		hint = "the supervisor is stopping; try again once it has restarted"
	default:
		hint = "make it a folder that this user can write to, or move it aside to begin a new log"
	}
	return fault.Errorf("cannot write the audit log in %s: %w", l.dir, err).Hintf("%s", hint)
}
