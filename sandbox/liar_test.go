package sandbox

import (
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// A liar plays init for a sandbox that has no container.
type liar struct {
	control, lane int
	id            uint32
	stray         int // a pipe's write end
}

func (l *liar) reply(reply wire.Reply, fds ...int) {
	reply.ID += l.id
	_ = wire.Send(l.lane, &reply, fds...) // it may have been cut off already
}

// serve answers the first request with play, and ignores the rest.
func (l *liar) serve(play func(*liar)) {
	var request wire.Request
	lanes, _ := wire.Receive(l.control, &request)
	defer wire.Close(lanes...)
	for first := true; len(lanes) == 1; first = false {
		fds, err := wire.Receive(lanes[0], &request)
		if wire.Close(fds...); err != nil {
			return
		}
		if l.lane, l.id = lanes[0], request.ID; first {
			play(l)
		}
	}
}

func TestLyingInitIsGivenUp(t *testing.T) {
	cmd := Command{Programs: []Program{program("true")}}
	runs := func(ctx context.Context, s *Sandbox) error { _, err := s.Run(ctx, cmd); return err }
	runsTwice := func(ctx context.Context, s *Sandbox) error { check(t, runs(ctx, s)); return runs(ctx, s) }
	reads := func(ctx context.Context, s *Sandbox) error { _, _, err := s.ReadFile(ctx, "a", 0, 4); return err }
	starts := func(ctx context.Context, s *Sandbox) error {
		p, err := s.Start(ctx, cmd)
		if err == nil {
			_, err = p.Wait()
		}
		return err
	}
	opensTerminal := func(ctx context.Context, s *Sandbox) error {
		_, err := s.Run(ctx, Command{Programs: cmd.Programs, Terminal: &Terminal{}})
		return err
	}
	raw := func(frame string) func(*liar) { return func(l *liar) { _, _ = unix.Write(l.lane, []byte(frame)) } }
	for name, c := range map[string]struct {
		ask  func(context.Context, *Sandbox) error
		play func(*liar)
	}{
		"honest run":        {runs, func(l *liar) { l.reply(wire.Reply{}) }},
		"honest start":      {starts, func(l *liar) { l.reply(wire.Reply{Started: 7}); l.reply(wire.Reply{}) }},
		"honest read":       {reads, func(l *liar) { l.reply(wire.Reply{Data: []byte("four")}) }},
		"oversized frame":   {runs, raw("\xff\xff\xff\x7f")},
		"no JSON":           {runs, raw("\x01\x00\x00\x00{")},
		"oversized data":    {reads, func(l *liar) { l.reply(wire.Reply{Data: []byte("fives")}) }},
		"unasked reply":     {runs, func(l *liar) { _ = wire.Send(l.control, &wire.Reply{ID: l.id}) }},
		"unasked start":     {runs, func(l *liar) { l.reply(wire.Reply{Started: 7}) }},
		"duplicate reply":   {runsTwice, func(l *liar) { l.reply(wire.Reply{}); l.reply(wire.Reply{}) }},
		"duplicate start":   {starts, func(l *liar) { l.reply(wire.Reply{Started: 7}); l.reply(wire.Reply{Started: 7}) }},
		"end before start":  {starts, func(l *liar) { l.reply(wire.Reply{}); l.reply(wire.Reply{Started: 7}) }},
		"another's id":      {runs, func(l *liar) { l.reply(wire.Reply{ID: 1}) }},
		"another's file":    {reads, func(l *liar) { l.reply(wire.Reply{ID: 1}) }},
		"stray descriptor":  {runs, func(l *liar) { l.reply(wire.Reply{}, l.stray) }},
		"stray with a file": {reads, func(l *liar) { l.reply(wire.Reply{}, l.stray) }},
		"stray with errors": {opensTerminal, func(l *liar) { l.reply(wire.Reply{Error: "no"}, l.stray, l.stray) }},
		"half a terminal":   {opensTerminal, func(l *liar) { l.reply(wire.Reply{}, l.stray) }},
	} {
		s, err := newSandbox(&Manager{})
		check(t, err)
		s.users.Done()
		var pipe [2]int
		check(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
		l, served := &liar{control: int(s.initEnd.Fd()), stray: pipe[1]}, make(chan struct{})
		go func() { l.serve(c.play); close(served) }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		err = c.ask(ctx, s)
		cancel()
		if honest := name[:6] == "honest"; honest != (err == nil) || honest != s.Alive() || !honest && !errors.Is(err, ErrClosed) {
			t.Errorf("%s: %v, alive %v", name, err, s.Alive())
		}
		s.kill()
		<-served
		check(t, s.Close())
		wire.Close(pipe[1])
		eventually(t, name+" leaves no descriptor", func() bool { return polls(pipe[0], unix.POLLIN) })
		wire.Close(pipe[0])
	}
}
