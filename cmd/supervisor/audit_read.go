package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/term"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

// auditLog is the log that the audit verbs read: the configured one, or a folder.
type auditLog struct {
	*app
	dir string
}

// readAuditLog posts a request to the API or, with --dir, calls direct.
func readAuditLog[Out, In any](ctx context.Context, l *auditLog, path string, in In, progress *progressLine,
	direct func(insight.Progress) (Out, error),
) (out Out, err error) {
	defer progress.clear()
	if l.dir != "" {
		// A mistyped folder must not pass for an empty log that verifies.
		if found, _ := fs.Glob(os.DirFS(l.dir), "*.jsonl"); len(found) == 0 {
			return out, fault.Errorf("there is no audit log that can be read in %s", l.dir).Hint("give the folder that holds the .jsonl files")
		}
		return direct(insight.Throttle(progress.update))
	}
	l.readOnly = true
	c, err := l.connect()
	if err != nil {
		return out, err
	}
	return client.Stream[Out](ctx, c, path, in, client.Handlers{Stdout: os.Stdout, Event: func(event json.RawMessage) error {
		var read operator.ReadProgress
		err := json.Unmarshal(event, &read)
		progress.update(read.Done, read.Total)
		return err
	}})
}

// progressLine shows on a terminal how far a long read has come.
type progressLine struct {
	doing        string
	shown, drawn bool
}

func newProgress(doing string, wanted bool) *progressLine {
	return &progressLine{doing: doing, shown: wanted && term.IsTerminal(int(os.Stderr.Fd()))}
}

func (p *progressLine) update(done, total int64) {
	if p.shown && total > 0 {
		p.drawn = true
		fmt.Fprintf(os.Stderr, "\r%s the audit log: %d%% of %d MB\x1b[K", p.doing, 100*done/total, total/1e6)
	}
}

func (p *progressLine) clear() {
	if p.drawn {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
