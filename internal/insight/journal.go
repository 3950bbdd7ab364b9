package insight

import (
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
)

const (
	// journalBacklog is how many entries wait for a slow journal. More are
	// dropped, since they are copies and no command should wait for one.
	journalBacklog = 1024
	// journalPatience is how long Close waits for the backlog.
	journalPatience = time.Second
)

// Journal copies denials and checkpoints to journald, where there is one. The
// zero value is ready, and costs nothing until its first entry.
type Journal struct {
	mu      sync.Mutex
	backlog chan journalEntry
	drained chan struct{}
	closed  bool
}

type journalEntry struct {
	message  string
	priority journal.Priority
	fields   map[string]string
}

// Record copies a record if it is a denial or an alert.
func (j *Journal) Record(r audit.Record) {
	if r.Event == audit.EventAlert {
		j.send(journalEntry{escape.Line(Shorten("alert: "+r.Reason, 2048)), journal.PriErr, map[string]string{
			"SUPERVISOR_EVENT": string(r.Event), "SUPERVISOR_SEQ": strconv.FormatUint(r.Seq, 10), "SUPERVISOR_ID": r.ID, "SUPERVISOR_COUNT": r.Detail["count"],
		}})
	}
	if !r.Denial() {
		return
	}
	fields := map[string]string{
		"SUPERVISOR_SEQ": strconv.FormatUint(r.Seq, 10), "SUPERVISOR_EVENT": string(r.Event),
		"SUPERVISOR_ID": r.ID, "SUPERVISOR_LAYER": string(r.Layer), "SUPERVISOR_RULE": r.Rule,
		"SUPERVISOR_AGENT": r.Agent, "SUPERVISOR_CHANNEL": r.Channel, "SUPERVISOR_SENDER": r.Sender,
		"SUPERVISOR_SESSION": r.Session, "SUPERVISOR_TOOL": r.Tool, "SUPERVISOR_COMMAND": r.Command,
		"SUPERVISOR_REASON": r.Reason, "SUPERVISOR_COUNT": strconv.FormatInt(weight(r), 10),
		"SUPERVISOR_DECISION": "deny",
	}
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	for name, value := range fields {
		fields[name] = escape.Line(Shorten(value, 2048))
	}
	r.Command = Shorten(r.Command, 512)
	j.send(journalEntry{escape.Line(Shorten("denied by "+string(r.Layer)+": "+describe(r), 2048)), journal.PriWarning, fields})
}

// Checkpoint copies a checkpoint, with its signature.
func (j *Journal) Checkpoint(c audit.Checkpoint) {
	seq := strconv.FormatUint(c.Seq, 10)
	j.send(journalEntry{"audit checkpoint at record " + seq + ", hash " + c.Hash, journal.PriInfo, map[string]string{
		"SUPERVISOR_EVENT": "checkpoint", "SUPERVISOR_SEQ": seq, "SUPERVISOR_CHECKPOINT": c.Note,
	}})
}

func (j *Journal) send(entry journalEntry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	if j.backlog == nil {
		j.backlog, j.drained = make(chan journalEntry, journalBacklog), make(chan struct{})
		go j.drain()
	}
	select {
	case j.backlog <- entry:
	default:
	}
}

func (j *Journal) drain() {
	defer close(j.drained)
	for entry := range j.backlog {
		entry.fields["SYSLOG_IDENTIFIER"] = productName
		err := journal.Send(entry.message, entry.priority, entry.fields)
		// Without a journal, whatever collects the service's output keeps them.
		if note, ok := entry.fields["SUPERVISOR_CHECKPOINT"]; ok && err != nil {
			slog.Info("audit checkpoint", "note", note)
		}
	}
}

// Close sends what still waits, unless the journal is stuck.
func (j *Journal) Close() {
	j.mu.Lock()
	open := !j.closed && j.backlog != nil
	j.closed = true
	j.mu.Unlock()
	if !open {
		return
	}
	close(j.backlog)
	select {
	case <-j.drained:
	case <-time.After(journalPatience):
	}
}
