package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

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
	// said holds the notices that were printed, which a follower would repeat.
	said []string
}

// A reading says where the parts of an answer go.
type reading struct {
	to       io.Writer
	progress *progressLine
	// begin hears after which record a follower begins.
	begin func(after uint64)
}

// readAuditLog posts a request to the API or, with --dir, calls direct.
func readAuditLog[Out, In any](ctx context.Context, l *auditLog, path string, in In, r reading,
	direct func(insight.Reader) (Out, error),
) (out Out, err error) {
	defer r.progress.clear()
	notice := func(text string) {
		if !slices.Contains(l.said, text) {
			l.said = append(l.said, text)
			r.progress.clear()
			warn(text)
		}
	}
	if l.dir != "" {
		// A mistyped folder must not pass for an empty log that verifies.
		if found, _ := fs.Glob(os.DirFS(l.dir), "*.jsonl"); len(found) == 0 {
			return out, fault.Errorf("there is no audit log that can be read in %s", l.dir).Hint("give the folder that holds the .jsonl files")
		}
		return direct(insight.Reader{Dir: l.dir, Version: version, Progress: insight.Throttle(r.progress.update), Notice: notice, Begin: r.begin})
	}
	l.readOnly = true
	c, err := l.connect()
	if err != nil {
		return out, err
	}
	return client.Stream[Out](ctx, c, path, in, client.Handlers{Stdout: r.to, Notice: notice, Event: func(event json.RawMessage) error {
		var read operator.ReadProgress
		err := json.Unmarshal(event, &read)
		if r.progress.update(read.Done, read.Total); read.After != nil && r.begin != nil {
			r.begin(*read.After)
		}
		return err
	}})
}

func (l *auditLog) list(ctx context.Context, list insight.List, r reading) (int, error) {
	listed, err := readAuditLog(ctx, l, "/v1/audit/list", list, r, func(reader insight.Reader) (operator.Listed, error) {
		count, err := reader.List(ctx, list, r.to)
		return operator.Listed{Records: count}, err
	})
	return listed.Records, err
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
