package insight

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
)

// MetricsType is the content type of Prometheus's text format.
const MetricsType = "text/plain; version=0.0.4; charset=utf-8"

// Metrics counts what one process records. The zero value is ready.
//
// It writes the text format itself, because the Prometheus client's package
// initialisers would run at every start of the binary, twice for each sandbox.
// Every label's value is one of a fixed set, or an agent of the configuration.
type Metrics struct {
	mu             sync.Mutex
	agents         map[string]*outcomes
	events         map[string]int64
	all            *outcomes
	failures       int64
	lastSeq        uint64
	checkpointSeq  uint64
	commandSeconds histogram
	appendSeconds  histogram
}

// outcomes counts denials by layer, and commands by status.
type outcomes struct{ denials, commands map[string]int64 }

// newOutcomes starts the known series at zero, so that a rate sees the first event.
func newOutcomes() *outcomes {
	o := &outcomes{map[string]int64{}, map[string]int64{}}
	for _, layer := range audit.Layers() {
		o.denials[string(layer)] = 0
	}
	for _, status := range []string{"exited", "denied", "declined", "not_found", "timeout", "killed", "error"} {
		o.commands[status] = 0
	}
	return o
}

func (o *outcomes) count(r audit.Record) {
	if r.Denial() {
		o.denials[string(r.Layer)] += weight(r)
	}
	if r.Parent == "" && r.Status != "" && isCommand(r) {
		o.commands[r.Status]++
	}
}

// AddAgents gives agents series of their own. One made for a folder counts as its base.
func (m *Metrics) AddAgents(names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.prepare()
	for _, name := range names {
		if m.agents[name] == nil {
			m.agents[name] = newOutcomes()
		}
	}
}

// Record counts a record that was written.
func (m *Metrics) Record(r audit.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.prepare()
	m.lastSeq = max(m.lastSeq, r.Seq)
	m.events[string(r.Event)]++
	m.all.count(r)
	if base, _ := config.SplitAgent(r.Agent); m.agents[base] != nil {
		m.agents[base].count(r)
	}
	if r.Parent == "" && r.Event == audit.EventResult && r.DurationMS > 0 {
		m.commandSeconds.observe(r.DurationMS / 1000)
	}
}

func (m *Metrics) prepare() {
	if m.events == nil {
		m.events, m.agents, m.all = map[string]int64{}, map[string]*outcomes{}, newOutcomes()
	}
}

// Checkpoint notes a checkpoint that was signed.
func (m *Metrics) Checkpoint(c audit.Checkpoint) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkpointSeq = max(m.checkpointSeq, c.Seq)
}

// Synced notes how long a record took to reach the disk.
func (m *Metrics) Synced(took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.appendSeconds.observe(took.Seconds())
}

// Failed counts a failure of the log.
func (m *Metrics) Failed() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failures++
}

// Text returns the metrics, with two gauges that the log does not know.
func (m *Metrics) Text(sessions, waiting int) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.prepare()
	var e exposition
	e.labelled("commands_total", "Commands that have ended, or were refused.", "status", m.all.commands)
	e.labelled("denials_total", "Refusals, by the layer that made them.", "layer", m.all.denials)
	e.byAgent("agent_commands_total", "An agent's commands that have ended, or were refused.", "status", m.agents, func(o *outcomes) map[string]int64 { return o.commands })
	e.byAgent("agent_denials_total", "Refusals of an agent's requests, by layer.", "layer", m.agents, func(o *outcomes) map[string]int64 { return o.denials })
	e.histogram("command_duration_seconds", "How long commands ran.", m.commandSeconds)
	e.single("sessions", "gauge", "Sessions that hold a sandbox or have a request.", int64(sessions))
	e.single("approvals_waiting", "gauge", "Commands that wait for a person.", int64(waiting))
	e.labelled("audit_records_total", "Audit records written.", "event", m.events)
	e.histogram("audit_sync_duration_seconds", "How long a record that must be on disk took to get there.", m.appendSeconds)
	e.single("audit_failures_total", "counter", "Failures to write, sync or sign the audit log.", m.failures)
	e.single("audit_last_record", "gauge", "The number of the last record written.", int64(m.lastSeq))
	e.single("audit_last_checkpoint", "gauge", "The number of the last record signed.", int64(m.checkpointSeq))
	return e.Bytes()
}

// bounds are the upper limits of a histogram's buckets, in seconds.
var bounds = [...]float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60}

type histogram struct {
	buckets [len(bounds) + 1]int64
	sum     float64
}

func (h *histogram) observe(seconds float64) {
	bucket, _ := slices.BinarySearch(bounds[:], seconds)
	h.buckets[bucket]++
	h.sum += seconds
}

type exposition struct{ bytes.Buffer }

// family writes a metric's heading, and returns its full name.
func (e *exposition) family(name, kind, help string) string {
	name = "supervisor_" + name
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
	return name
}

func (e *exposition) single(name, kind, help string, value int64) {
	fmt.Fprintf(e, "%s %d\n", e.family(name, kind, help), value)
}

func (e *exposition) labelled(name, help, label string, counts map[string]int64) {
	name = e.family(name, "counter", help)
	for _, value := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(e, "%s{%s=%q} %d\n", name, label, value, counts[value])
	}
}

func (e *exposition) byAgent(name, help, label string, agents map[string]*outcomes, of func(*outcomes) map[string]int64) {
	name = e.family(name, "counter", help)
	for _, agent := range slices.Sorted(maps.Keys(agents)) {
		counts := of(agents[agent])
		for _, value := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(e, "%s{agent=%q,%s=%q} %d\n", name, agent, label, value, counts[value])
		}
	}
}

func (e *exposition) histogram(name, help string, h histogram) {
	name = e.family(name, "histogram", help)
	var total int64
	for i, count := range h.buckets {
		bound := "+Inf"
		if i < len(bounds) {
			bound = strconv.FormatFloat(bounds[i], 'f', -1, 64)
		}
		total += count
		fmt.Fprintf(e, "%s_bucket{le=%q} %d\n", name, bound, total)
	}
	fmt.Fprintf(e, "%s_sum %g\n%s_count %d\n", name, h.sum, name, total)
}
