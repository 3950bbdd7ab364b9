package egress

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/link"
)

// What the monitor asks of the egress process.
var (
	// Configure returns once all that the settings no longer admit has ended. Each
	// of an agent's 1000 rules may bring its own certificates.
	Configure = link.Method[*Settings, link.None, link.None]{Name: "egress.configure", Limit: 256 << 20}
	// Attach serves a sandbox for as long as the call lasts.
	Attach = link.Method[Sandbox, link.None, link.None]{Name: "egress.attach"}
)

// What the egress process may ask of the monitor. question.go has more.
var (
	// Accepted returns the id of the command that made a connection.
	Accepted = link.Quick[Origin, string]{Name: "egress.accepted", Limit: 512}
	// Record returns once the log has the entry. JSON may take six bytes for one.
	Record = link.Quick[Report, link.None]{Name: "egress.record", Limit: 384 << 10}
	// OwnPort reports whether the supervisor listens on a TCP port.
	OwnPort = link.Quick[int, bool]{Name: "egress.own-port", Limit: 256}
	// Root returns the authority's certificate and key, as PEM.
	Root = link.Method[link.None, link.None, []byte]{Name: "egress.root", Limit: 64 << 10}
)

// A Sandbox comes with two files: its listening socket, and its name server's.
type Sandbox struct {
	link.Files
	ID    uint64
	Agent string
}

// A Report is an entry for the command that Accepted named.
type Report struct {
	Sandbox uint64
	Command string
	Entry
}

// An Outcome is what became of a request or tunnel.
type Outcome string

// The outcomes.
const (
	Allowed Outcome = "allowed"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
)

// An Entry is all that the proxy can put in the log.
type Entry struct {
	Outcome                                 Outcome
	Rule, Reason                            string
	Host, Method, Path, Address, Credential string
	Port                                    int
	Clipped                                 bool
}

// maxText is above what the log keeps of a field, since that redacts before it cuts.
const maxText = 8 << 10

var ruleName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(egress/[a-z0-9]{1,16})?$`) })

func (e *Entry) texts() []*string {
	return []*string{&e.Reason, &e.Host, &e.Method, &e.Path, &e.Address, &e.Credential}
}

// clip makes an entry fit, so that a long request cannot escape the record.
func (e *Entry) clip() {
	for _, text := range e.texts() {
		if *text = strings.ToValidUTF8(*text, "\uFFFD"); len(*text) > maxText {
			*text, e.Clipped = strings.ToValidUTF8((*text)[:maxText], ""), true
		}
	}
}

// Record returns the entry as the log has it, or refuses one that no proxy would send.
func (e Entry) Record() (audit.Record, error) {
	r := audit.Record{Event: audit.EventEgress, Rule: e.Rule, Reason: e.Reason, Clipped: e.Clipped, Detail: map[string]string{}}
	switch e.Outcome {
	case Allowed:
		r.Decision = "allow"
	case Refused:
		r.Decision, r.Layer = "deny", audit.LayerEgress
	case Failed:
		r.Status = "error"
	default:
		return r, errors.New("the entry has no known outcome")
	}
	if !ruleName().MatchString(e.Rule) {
		return r, errors.New("the entry's rule is not one of the proxy's")
	}
	for _, text := range e.texts() {
		if len(*text) > maxText {
			return r, errors.New("the entry has a text that is too long")
		}
	}
	for key, value := range map[string]string{"host": e.Host, "method": e.Method, "path": e.Path, "address": e.Address, "credential": e.Credential} {
		if value != "" {
			r.Detail[key] = value
		}
	}
	if e.Port != 0 {
		r.Detail["port"] = strconv.Itoa(e.Port)
	}
	return r, nil
}
