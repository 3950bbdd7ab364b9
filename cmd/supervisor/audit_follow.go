package main

import (
	"context"
	"errors"
	"os"
	"time"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator/socket"
	"agent-supervisor/internal/wire/stream"
)

// follow prints each record once, until it is interrupted or refused. When the service
// goes away it reads the files if this user may, and otherwise waits for the service.
func (l *auditLog) follow(ctx context.Context, list insight.List) error {
	relay, err := insight.NewRelay(list, os.Stdout, version)
	if err != nil {
		return err
	}
	list.Format = insight.JSON
	for {
		var beginErr error
		_, err := l.list(ctx, list, reading{to: relay, progress: newProgress("reading", false), begin: func(after uint64) {
			list.After, list.Last, beginErr = after, 0, relay.Begin()
		}})
		if err != nil && !errors.Is(err, stream.ErrLost) && !errors.Is(err, socket.ErrNoService) || beginErr != nil {
			return errors.Join(err, beginErr)
		}
		list.After = max(list.After, relay.Last)
		if err := l.reconnect(ctx); err != nil {
			return err
		}
	}
}

func (l *auditLog) reconnect(ctx context.Context) error {
	for told := false; ; told = true {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(200 * time.Millisecond):
		}
		if l.local == nil {
			l.client = nil
		}
		_, err := l.connect()
		if err == nil {
			return nil
		}
		if !told {
			cause, _ := fault.Split(err.Error())
			warn("waiting for the service: " + cause)
		}
	}
}
