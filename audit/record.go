// Package audit keeps the supervisor's record: hash-chained JSON Lines in a
// folder of segments, with signed checkpoints beside them.
//
// Any number of processes may write to one folder through [Open]. [Query],
// [Follow] and [Verify] only read, and need no open log.
package audit

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// formatVersion is the "v" of every record that this package writes.
const formatVersion = 1

// Event says what a record is about.
type Event string

// The events. Readers must expect more to be added.
const (
	EventDenied      Event = "denied"      // a request was refused
	EventDeclined    Event = "declined"    // a command needed approval and got none
	EventStarted     Event = "started"     // a command is about to be launched
	EventResult      Event = "result"      // how a started command ended
	EventInterrupted Event = "interrupted" // the supervisor died before it recorded a result
	EventRecovered   Event = "recovered"   // the log was found damaged, and continues
	EventPruned      Event = "pruned"      // retention removed old segments
	EventTool        Event = "tool"        // a model used a tool other than the shell
	EventEgress      Event = "egress"      // a request through the egress proxy
	EventFlagged     Event = "flagged"     // content looked suspicious
	EventWithheld    Event = "withheld"    // content was kept from its recipient
	EventApproval    Event = "approval"    // an approval was asked for or answered
	EventPairing     Event = "pairing"     // a sender's access changed
	EventMemory      Event = "memory"      // a memory was stored, approved or removed
	EventWorkspace   Event = "workspace"   // staged changes were applied or dropped
	EventPolicy      Event = "policy"      // a change of policy was held, accepted or rejected
	EventSession     Event = "session"     // a session began or ended
	EventService     Event = "service"     // the service started, reloaded or stopped
	EventSignal      Event = "signal"      // somebody signalled or stopped a command, or an agent's every request
	EventProbe       Event = "probe"       // a program tried a refused system call that it does without
	EventDegraded    Event = "degraded"    // a protection is missing on this host
	EventTask        Event = "task"        // a task began or ended, or called its model
	EventAlert       Event = "alert"       // records of some kind came faster than the configuration allows
)

// The statuses of a task's records. It has one that is started, one for each call
// of its model, and then one of the others.
const (
	TaskStarted  = "started"
	TaskCall     = "model_call"
	TaskAnswered = "answered"
	TaskDeclined = "declined" // a person said no to one of its commands
	TaskFailed   = "failed"
	// TaskInterrupted is added by the next to open the log, if the supervisor died first.
	TaskInterrupted = "interrupted"
)

// Layer names what refused a request.
type Layer string

// The layers.
const (
	LayerParser   Layer = "parser"
	LayerPolicy   Layer = "policy"
	LayerApproval Layer = "approval"
	LayerChannel  Layer = "channel"
	LayerTool     Layer = "tool"
	LayerEgress   Layer = "egress"
	LayerLimit    Layer = "limit"
	LayerSeccomp  Layer = "seccomp"
	LayerSandbox  Layer = "sandbox"
)

// Layers lists every layer.
func Layers() []Layer {
	return []Layer{
		LayerParser, LayerPolicy, LayerApproval, LayerChannel, LayerTool,
		LayerEgress, LayerLimit, LayerSeccomp, LayerSandbox,
	}
}

// Record is one line of the log. The log sets Version, Seq, Writer, Prev and
// Hash, and Time when it is zero.
//
// The order of the fields is part of the stored format: Version, Seq and Time
// come first, and Detail, Prev and Hash last.
type Record struct {
	Version int       `json:"v"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Event   Event     `json:"event"`

	// ID is shared by the records of one request.
	ID string `json:"id,omitempty"`
	// Parent, in the records of a checked child, is the ID of what started it.
	Parent  string `json:"parent,omitempty"`
	Agent   string `json:"agent,omitempty"`
	Channel string `json:"channel,omitempty"`
	Sender  string `json:"sender,omitempty"`
	Session string `json:"session,omitempty"`
	Trust   string `json:"trust,omitempty"`
	// Person is the configuration's name for Sender, if it has one.
	Person string `json:"person,omitempty"`
	// Task is the ID of the task that made the request. A task's own records have it too.
	Task string `json:"task,omitempty"`

	Tool     string     `json:"tool,omitempty"`
	Command  string     `json:"command,omitempty"`
	Stages   [][]string `json:"stages,omitempty"`   // the words of each stage of Command
	Programs []string   `json:"programs,omitempty"` // the resolved program of each stage

	// Decision is "allow", "ask" or "deny". Every refusal is "deny".
	Decision string `json:"decision,omitempty"`
	// Policy is the hex SHA-256 of the text of the rules that were in force.
	Policy string `json:"policy,omitempty"`
	// Layer is set on refusals, and only on them.
	Layer    Layer  `json:"layer,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Approver string `json:"approver,omitempty"`
	// ApprovedBy is the configuration's name for Approver, whatever they answered.
	ApprovedBy string `json:"approved_by,omitempty"`

	Status      string  `json:"status,omitempty"`
	ExitCode    *int    `json:"exit_code,omitempty"`
	DurationMS  float64 `json:"duration_ms,omitempty"`
	OutputBytes int64   `json:"output_bytes,omitempty"`
	Excerpt     string  `json:"excerpt,omitempty"`
	// ExcerptCut says that the command printed more than Excerpt holds.
	ExcerptCut bool `json:"excerpt_cut,omitempty"`
	// StderrBytes is a part of OutputBytes. StdinBytes is what the command was fed.
	StderrBytes int64 `json:"stderr_bytes,omitempty"`
	StdinBytes  int64 `json:"stdin_bytes,omitempty"`
	// OutputHash is the hex SHA-256 of the file in which the command's streams are
	// kept, and KeptBytes its size.
	OutputHash string `json:"output_hash,omitempty"`
	KeptBytes  int64  `json:"kept_bytes,omitempty"`
	// Streams, which must be redacted already, is what the log is to put in that file.
	// ReadOutput gives it back.
	Streams []Stream `json:"-"`

	// These are for a task's records. TextBytes and TextHash describe its prompt or
	// its answer, whether or not that is kept.
	Model        string `json:"model,omitempty"`
	InputTokens  int64  `json:"input_tokens,omitempty"`
	OutputTokens int64  `json:"output_tokens,omitempty"`
	Prompt       string `json:"prompt,omitempty"`
	Answer       string `json:"answer,omitempty"`
	TextBytes    int64  `json:"text_bytes,omitempty"`
	TextHash     string `json:"text_hash,omitempty"`

	// Inferred marks a refusal that was guessed from a command's output.
	Inferred bool `json:"inferred,omitempty"`
	// Count is how many like events the record stands for. Zero means one.
	Count int64 `json:"count,omitempty"`
	// Clipped says that a field was over its size limit and is not whole.
	Clipped bool `json:"clipped,omitempty"`
	// Writer identifies the open log that wrote a started record.
	Writer string            `json:"writer,omitempty"`
	Detail map[string]string `json:"detail,omitempty"`

	// Prev is the Hash of the record before, and all zeros in the first.
	Prev string `json:"prev,omitempty"`
	// Hash is the hex SHA-256 of the stored line up to its `,"hash":`.
	Hash string `json:"hash,omitempty"`
}

// Denial reports whether the record is a refusal.
func (r Record) Denial() bool { return r.Layer != "" }

// opens reports whether a later record with the same ID is due, and closes whether this is one.
func (r Record) opens() bool {
	return r.Event == EventStarted || r.Event == EventTask && r.Status == TaskStarted
}

func (r Record) closes() bool {
	return r.Event == EventResult || r.Event == EventInterrupted || r.Event == EventTask && r.Status != TaskStarted && r.Status != TaskCall
}

// Limits on what is stored. With JSON's worst escaping, six bytes for one,
// they add up to less than maxLine.
const (
	maxCommand = 128 << 10 // Command; also all of Stages, and all of Programs
	maxText    = 32 << 10  // Prompt, and Answer
	maxField   = 4 << 10   // any other text
	maxKey     = 128       // a key of Detail
	maxDetails = 32        // entries of Detail
	maxLine    = 4 << 20
)

// cleaner makes a record fit to store without changing what the caller holds.
type cleaner struct {
	redact  func(string) string
	clipped bool
}

func clean(r Record, redact func(string) string, redactWords func([]string) []string) Record {
	c := cleaner{redact: redact, clipped: r.Clipped}
	for _, field := range [...]*string{
		&r.ID, &r.Parent, &r.Agent, &r.Channel, &r.Sender, &r.Session, &r.Trust, &r.Person, &r.Tool,
		&r.Decision, &r.Rule, &r.Reason, &r.Approver, &r.ApprovedBy, &r.Status, &r.Excerpt,
		&r.Task, &r.Model,
	} {
		*field = c.text(*field, maxField)
	}
	r.Policy, r.OutputHash, r.TextHash = c.hash(r.Policy), c.hash(r.OutputHash), c.hash(r.TextHash)
	r.Prompt, r.Answer = c.text(r.Prompt, maxText), c.text(r.Answer, maxText)
	r.Command = c.text(r.Command, maxCommand)
	r.Stages = c.words(r.Stages, redactWords)
	if programs := c.words([][]string{r.Programs}, nil); programs != nil {
		r.Programs = programs[0]
	} else {
		r.Programs = nil
	}
	r.Detail = c.detail(r.Detail)
	r.Clipped = c.clipped
	r.Version, r.Writer, r.Prev, r.Hash = formatVersion, "", "", ""
	return r
}

// text redacts before it cuts, since half a secret would not be recognised.
func (c *cleaner) text(s string, limit int) string {
	if s != "" && c.redact != nil {
		s = c.redact(s)
	}
	s = strings.ToValidUTF8(s, "\uFFFD")
	if len(s) <= limit {
		return s
	}
	c.clipped = true
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

// hash spares a real one the search for secrets.
func (c *cleaner) hash(s string) string {
	if isHash(s) {
		return s
	}
	return c.text(s, hexLen)
}

func isHash(s string) bool { return len(s) == hexLen && strings.Trim(s, "0123456789abcdef") == "" }

// words keeps all the words or none: some of them would be another command.
func (c *cleaner) words(stages [][]string, redact func([]string) []string) [][]string {
	var cleaned [][]string
	size := 0
	for _, stage := range stages {
		var words []string
		for _, word := range stage {
			words = append(words, c.text(word, maxCommand))
		}
		if redact != nil {
			words = redact(words)
		}
		for _, word := range words {
			size += len(word) + 1
		}
		if size++; size > maxCommand {
			c.clipped = true
			return nil
		}
		cleaned = append(cleaned, words)
	}
	return cleaned
}

func (c *cleaner) detail(detail map[string]string) map[string]string {
	if len(detail) == 0 {
		return nil
	}
	keys := slices.Sorted(maps.Keys(detail))
	if len(keys) > maxDetails {
		keys, c.clipped = keys[:maxDetails], true
	}
	cleaned := make(map[string]string, len(keys))
	for _, key := range keys {
		cleaned[c.text(key, maxKey)] = c.text(detail[key], maxField)
	}
	return cleaned
}
