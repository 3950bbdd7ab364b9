package monitor

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/ration"
	"agent-supervisor/internal/redact"
	"agent-supervisor/internal/rulebook"
)

func (c *parts) logOptions(cfg *config.Config) audit.Options {
	return audit.Options{
		SegmentSize: int64(cfg.Audit.SegmentSize),
		Retention:   cfg.Audit.Retention.Duration,
		Redact:      c.redactor.redact,
		RedactWords: redact.Words,
		OnAppend: func(r audit.Record) {
			c.log.metrics.Record(r)
			c.log.journal.Record(r)
			c.log.room.Load().Written(r)
			c.log.alarm.observe(r)
		},
		OnCheckpoint: func(signed audit.Checkpoint) {
			c.log.metrics.Checkpoint(signed)
			c.log.journal.Checkpoint(signed)
			_ = c.log.room.Load().Save() // the log itself can tell the same
		},
		OnError: func(err error) { slog.Error("the audit log failed", "error", c.log.counted(err)) },
	}
}

// A lazyLog opens the audit log at the first record, so that a verb which only
// reads neither creates nor repairs it.
type lazyLog struct {
	stateDir, dir string
	options       audit.Options
	metrics       insight.Metrics
	journal       insight.Journal
	rules         *rulebook.Book
	alarm         *alarm
	// room is nil until the log is open, and with no audit.max_size.
	room atomic.Pointer[ration.Book]
	// config returns the one in force, which names the people.
	config func() *config.Config

	mu  sync.Mutex
	log *audit.Log
}

// follow takes in a configuration that is about to be in force.
func (l *lazyLog) follow(cfg *config.Config) {
	l.metrics.AddAgents(cfg.AgentNames())
	l.alarm.Configure(cfg.Alerts)
}

func (l *lazyLog) open() (*audit.Log, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The text of the rules is on disk before any record that names them.
	if l.log != nil {
		return l.log, l.rules.Save()
	}
	if err := claimState(l.stateDir); err != nil {
		return nil, err
	}
	l.alarm.Resume(l.dir)
	log, err := audit.Open(l.dir, l.options)
	if err != nil {
		return nil, err
	}
	if _, err := log.RecordInterrupted(); err != nil {
		slog.Warn("cannot record the commands that were interrupted", "error", err)
	}
	l.room.Store(ration.Open(ration.Options{
		Dir: l.dir, MaxSize: l.config().Audit.MaxSize, Retention: l.options.Retention, Prune: log.Checkpoint, Append: log.AppendUnsynced,
	}))
	l.log = log
	return log, l.rules.Save()
}

func (l *lazyLog) Append(r audit.Record) error {
	sync, err := l.AppendAhead(r)
	if err != nil {
		return err
	}
	return sync()
}

func (l *lazyLog) AppendAhead(r audit.Record) (func() error, error) {
	log, err := l.open()
	if err != nil {
		return nil, l.counted(err)
	}
	r = core.NamePeople(l.config(), r)
	delay, err := l.room.Load().Admit(&r)
	if err != nil {
		return nil, err
	}
	time.Sleep(delay)
	start := time.Now()
	sync, err := log.AppendAhead(r)
	if err != nil {
		return nil, l.counted(err)
	}
	return func() error {
		defer func() { l.metrics.Synced(time.Since(start)) }()
		return l.counted(sync())
	}, nil
}

func (l *lazyLog) AppendUnsynced(r audit.Record) error {
	log, err := l.open()
	if err != nil {
		return l.counted(err)
	}
	r = core.NamePeople(l.config(), r)
	if _, err := l.room.Load().Admit(&r); err != nil {
		return err
	}
	return l.counted(log.AppendUnsynced(r))
}

func (l *lazyLog) counted(err error) error {
	if err != nil {
		l.metrics.Failed()
	}
	return err
}

func (l *lazyLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.log == nil {
		return nil
	}
	l.room.Load().Close()
	defer l.journal.Close() // after the last checkpoint
	return l.log.Close()
}

// SignLog implements operator.Service.
func (d *daemon) SignLog() error { return d.log.sign() }

func (l *lazyLog) sign() error {
	log, err := l.open()
	if err == nil {
		err = log.Checkpoint()
	}
	return l.counted(err)
}

// Metrics implements operator.Service.
func (d *daemon) Metrics() *insight.Metrics { return &d.log.metrics }
