package keeper

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/worker"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A liar is a Keeper whose egress process says what the test wants.
type liar struct {
	*Keeper
	monitor  *link.Line
	attached chan uint64

	mu      sync.Mutex
	records []audit.Record
}

func newLiar(t *testing.T) *liar {
	l := &liar{attached: make(chan uint64)}
	role := worker.Role{Name: "egress", Run: func(line *link.Line) {
		l.monitor = line
		line.Serve(context.Background(),
			egress.Configure.Handler(func(context.Context, *egress.Settings) (link.None, error) { return link.None{}, nil }),
			egress.Attach.Handler(func(ctx context.Context, box egress.Sandbox) (link.None, error) {
				l.attached <- box.ID
				<-ctx.Done()
				box.Close()
				return link.None{}, nil
			}))
	}}
	l.Keeper = keep(role, t.TempDir(), false, store.New(filepath.Join(t.TempDir(), store.FileName)), func(audit.Record) error { return nil })
	t.Cleanup(l.Close)
	l.Prepare(&config.Config{}).Enforce()
	return l
}

func (l *liar) recorded() []audit.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records
}

// nowhere is a sandbox's network that grants whatever it is asked for.
type nowhere struct{}

func (nowhere) Dial(context.Context, int) (*os.File, error) { return os.Open(os.DevNull) }
func (nowhere) Listen(context.Context, string, netip.AddrPort) (*os.File, error) {
	return os.Open(os.DevNull)
}

// open serves a sandbox in which *command runs, unless that is "".
func (l *liar) open(t *testing.T, command *string) (id uint64, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	check(t, err)
	stop, err = l.Serve(socket, nowhere{}, "default", func(core.Flow) (core.EgressCommand, bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		id := *command
		return core.EgressCommand{ID: id, Record: func(r audit.Record) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			r.ID = id
			l.records = append(l.records, r)
			return nil
		}}, id != ""
	})
	check(t, err)
	stop = sync.OnceFunc(stop)
	t.Cleanup(stop)
	id = <-l.attached
	if got, err := egress.Accepted.Call(l.monitor, egress.Origin{Sandbox: id}); got != *command || (err != nil) != (*command == "") {
		t.Fatalf("a connection of %q was given to %q: %v", *command, got, err)
	}
	return id, stop
}

func TestALyingProcessIsRefused(t *testing.T) {
	l, command := newLiar(t), "mine"
	mine, _ := l.open(t, &command)
	other, _ := l.open(t, new("other"))
	unused, _ := l.open(t, new(""))
	ended, stop := l.open(t, new("ended"))
	stop()

	// It has its own idea of the message, and of the limit.
	type fields = map[string]any
	send := func(changes fields) error {
		report := fields{"Sandbox": mine, "Command": "mine", "Outcome": "refused", "Rule": "egress/host"}
		for key, value := range changes {
			report[key] = value
		}
		_, err := link.Method[fields, link.None, link.None]{Name: egress.Record.Name, Limit: 8 << 20}.Call(t.Context(), l.monitor, report)
		return err
	}
	for lie, c := range map[string]struct {
		fields
		fault.Kind
	}{
		"another sandbox":           {fields{"Sandbox": other}, fault.Forbidden},
		"another sandbox's command": {fields{"Command": "other"}, fault.Forbidden},
		"a made-up sandbox":         {fields{"Sandbox": 99}, fault.Forbidden},
		"an ended sandbox":          {fields{"Sandbox": ended, "Command": "ended"}, fault.Forbidden},
		"a sandbox with no command": {fields{"Sandbox": unused, "Command": ""}, fault.Forbidden},
		"another event":             {fields{"Event": "approval"}, fault.Invalid},
		"another outcome":           {fields{"Outcome": "approved"}, fault.Invalid},
		"a caller":                  {fields{"Agent": "root"}, fault.Invalid},
		"a rule of the policy":      {fields{"Rule": "inspect/ls"}, fault.Invalid},
		"a long text":               {fields{"Reason": strings.Repeat("x", 9<<10)}, fault.Invalid},
		"a huge message":            {fields{"Reason": strings.Repeat("x", 4<<20)}, fault.TooLarge},
	} {
		if err := send(c.fields); fault.KindOf(err) != c.Kind {
			t.Errorf("%s: got %v, want an error that is %q", lie, err, c.Kind)
		}
	}
	if _, err := egress.Configure.Call(t.Context(), l.monitor, &egress.Settings{}); fault.KindOf(err) != fault.Forbidden {
		t.Errorf("a method that is not the process's gave %v", err)
	}

	// A record that comes late is still that of the command which connected.
	l.mu.Lock()
	command = "next"
	l.mu.Unlock()
	_, err := egress.Accepted.Call(l.monitor, egress.Origin{Sandbox: mine})
	check(t, err)
	check(t, send(nil))
	if r := l.recorded(); len(r) != 1 || r[0].ID != "mine" || r[0].Event != audit.EventEgress || r[0].Layer != audit.LayerEgress {
		t.Errorf("the log has %+v", r)
	}
}

func TestAFloodOfRecordsIsSlowed(t *testing.T) {
	l := newLiar(t)
	id, _ := l.open(t, new("c"))
	const past = 20
	began := time.Now()
	for range othersBurst + past {
		_, err := egress.Record.Call(l.monitor, egress.Report{Sandbox: id, Command: "c", Entry: egress.Entry{Outcome: egress.Failed}})
		check(t, err)
	}
	if took := time.Since(began); took < (past-1)*time.Second/othersPerSecond || len(l.recorded()) != othersBurst+past {
		t.Errorf("%d records took only %v", len(l.recorded()), took)
	}
}

func TestDoorsOpenOnlyAtMadeUpAddresses(t *testing.T) {
	l := newLiar(t)
	id, _ := l.open(t, new("mine"))
	for door, opens := range map[egress.Door]bool{
		{Sandbox: id, Address: netip.MustParseAddrPort("127.200.0.1:443")}:     true,
		{Sandbox: id, Address: netip.MustParseAddrPort("127.0.0.1:8000")}:      false,
		{Sandbox: id + 1, Address: netip.MustParseAddrPort("127.200.0.1:443")}: false,
	} {
		files, err := egress.Listen.Call(t.Context(), l.monitor, door)
		if files.Close(); (err == nil) != opens {
			t.Errorf("%v: %v", door, err)
		}
	}
}
