package ration

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
)

func TestAFloodIsSlowedAndThenRefusedButCanBeStopped(t *testing.T) {
	var notes []audit.Record
	b := Open(Options{Dir: t.TempDir(), MaxSize: 1 << 20, Append: func(r audit.Record) error { notes = append(notes, r); return nil }})
	b.tidied = time.Now().Add(time.Hour) // nothing is on disk to measure
	record := func(sender string, event audit.Event, id int) *audit.Record {
		return &audit.Record{Event: event, ID: strconv.Itoa(id), Channel: "telegram", Sender: sender, Command: strings.Repeat("x", 5000)}
	}
	var delays []time.Duration
	for {
		delay, err := b.Admit(record("noisy", audit.EventStarted, len(delays)))
		if err != nil {
			break
		}
		delays = append(delays, delay)
	}
	if delays[0] != 0 || delays[len(delays)-1] < longestDelay*3/4 {
		t.Errorf("the delays were %v", delays)
	}
	keepsOutput := func(sender string, id int) bool {
		result := record(sender, audit.EventResult, id)
		result.Streams = []audit.Stream{{Head: make([]byte, 50<<10)}}
		if _, err := b.Admit(result); err != nil {
			t.Fatalf("the result of a command that began: %v", err)
		}
		return result.Streams != nil
	}
	for id := range delays {
		if keepsOutput("noisy", id) {
			t.Error("there is room for the flood's output")
		}
	}
	stop := record("noisy", audit.EventSignal, 0)
	stop.Approver = "socket:0"
	for name, c := range map[string]struct {
		*audit.Record
		admitted bool
	}{
		"a result with no start": {record("noisy", audit.EventResult, -1), false},
		"a denial":               {record("noisy", audit.EventDenied, 0), false},
		"a connection":           {record("noisy", audit.EventEgress, 0), false},
		"an operator's kill":     {stop, true},
		"another's command":      {record("quiet", audit.EventStarted, -2), true},
	} {
		if _, err := b.Admit(c.Record); (err == nil) != c.admitted {
			t.Errorf("%s: %v", name, err)
		}
	}
	if !keepsOutput("quiet", -2) {
		t.Error("there is no room for another's output")
	}
	if b.Close(); len(notes) != 2 || notes[1].Count != 3 || b.Size > 750<<10 {
		t.Errorf("the log has %d bytes, and the notes are %+v", b.Size, notes)
	}
}

func TestARefusedSenderHasNoWayToWriteWithoutEnd(t *testing.T) {
	signal := audit.Record{Event: audit.EventSignal, Channel: "mcp", Sender: "1001", Approver: "socket:1001"}
	ofAna := audit.Record{Event: audit.EventSignal, Channel: "telegram", Sender: "7", Person: "ana", Approver: "socket:1001", ApprovedBy: "ana"}
	link := audit.Record{Event: audit.EventService, Channel: "socket", Sender: "1001", Detail: map[string]string{"via": "console"}}
	for name, r := range map[string]audit.Record{"signals to their MCP process": signal, "signals from their other channel": ofAna, "links": link} {
		b := Open(Options{Dir: t.TempDir(), MaxSize: 64 << 10, Append: func(audit.Record) error { return nil }})
		b.tidied = time.Now().Add(time.Hour)
		var err error
		admitted := -1
		for ; err == nil && admitted < 1000; admitted++ {
			_, err = b.Admit(&r)
		}
		if admitted == 0 || b.Size > 48<<10 {
			t.Errorf("%d %s took %d bytes", admitted, name, b.Size)
		}
		stop, reload := r, audit.Record{Event: audit.EventService, Channel: r.Channel, Sender: r.Sender, Person: r.Person}
		stop.Event, stop.Approver, stop.ApprovedBy = audit.EventSignal, "socket:0", "bo"
		for _, exempt := range []audit.Record{stop, reload} {
			if _, err := b.Admit(&exempt); err != nil {
				t.Errorf("after %s, a %s record: %v", name, exempt.Event, err)
			}
		}
		b.Close()
	}
}
