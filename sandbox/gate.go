package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/execs"
	"agent-supervisor/sandbox/internal/wire"
)

// maxHeld bounds the memory that a sandbox's waiting calls take out here. Each
// counts for heldCost and its words. Past it, they fail with EAGAIN.
const maxHeld, heldCost = 64 << 20, 32 << 10

// maxLoading bounds the ELF loaders that are traced at once. Each holds one of
// the supervisor's threads, and a file that only has such a name may never let go.
const maxLoading = 8

// A gate holds seccomp's listener for a sandbox whose execs are checked. Init
// has given it up, so not even an init that was taken over can let one through.
// A process has only one listener, so the gate answers the other calls too.
type gate struct {
	s        *Sandbox
	listener int
	debug    bool // commands may trace one another
	root     execs.Root
	poller   *poller
	post     post
	held     atomic.Int64
	renaming sync.Mutex
	loading  chan struct{} // holds a token for each loader that is traced

	mu       sync.Mutex
	commands map[uint32]*checked // by their tag
	children map[int]*child      // by their pidfd
}

// open starts to answer calls. The gate is closed with its sandbox.
func (g *gate) open() (err error) {
	if g.root, err = execs.OpenRoot(g.s.pid, isRoot(), hostOwner().uid); err != nil {
		return fmt.Errorf("open the sandbox's root: %w", err)
	}
	if g.poller, err = newPoller(g.listener, g.s.control); err != nil {
		return err
	}
	// The caller sleeps until it is answered, so its core can take the turn, with no
	// other to wake. Before Linux 6.6 this fails, and checks are only slower.
	_ = unix.IoctlSetInt(g.listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	g.commands, g.children = map[uint32]*checked{}, map[int]*child{}
	g.loading = make(chan struct{}, maxLoading)
	g.post.relieve = func() { g.s.users.Go(g.serve) }
	g.post.relieve()
	return nil
}

func (g *gate) close() {
	if g != nil {
		g.poller.close()
		g.root.Close()
		wire.Close(g.listener)
	}
}

// serve kills the sandbox when it ends, unless it was relieved.
func (g *gate) serve() {
	held := g.post.take()
	defer func() {
		if held() {
			g.s.kill()
		}
	}()
	for {
		ready, err := g.poller.wait()
		if err != nil {
			return
		}
		for _, event := range ready {
			switch fd := int(event.Fd); {
			case fd == g.s.control, fd == g.listener && event.Events&unix.EPOLLHUP != 0:
				return
			case fd != g.listener:
				g.noteExit(fd)
			case event.Events&unix.EPOLLIN != 0:
				if call, ok := wire.TakeCall(g.listener); ok {
					g.answer(&call)
				}
			}
			if !held() { // the poller shows the next one the events that are left
				return
			}
		}
	}
}

// answer is called by the holder of the post.
func (g *gate) answer(call *wire.Call) {
	tag := wire.TagOf(int(call.Pid))
	g.mu.Lock()
	c := g.commands[tag.Command]
	if c != nil && !call.IsExec() && !call.IsRename() {
		call.Refuse(g.listener, &c.refused)
		g.mu.Unlock()
		return
	}
	if c != nil {
		c.work.Add(1)
		defer c.work.Done()
	}
	g.mu.Unlock()
	switch {
	case c == nil:
		call.Fail(g.listener, unix.EPERM)
	case call.IsRename():
		g.hold(c, call, 0, func() { g.rename(c.ctx, call) })
	case tag.Exec == 0:
		c.takeFirst(call)
	default:
		c.take(call, int(tag.Exec))
	}
}

// hold has answer called, unless too much is held already. Calls that come together
// each get a goroutine, and so share a sync. So does a rename, which waits for init.
func (g *gate) hold(c *checked, call *wire.Call, size int, answer func()) bool {
	cost := int64(heldCost + size)
	held := g.held.Add(cost)
	if held > maxHeld {
		g.held.Add(-cost)
		call.Fail(g.listener, unix.EAGAIN)
		return false
	}
	run := c.work.Go
	if held == cost && call.IsExec() && !polls(g.listener, unix.POLLIN) {
		run = g.post.do
	}
	run(func() {
		defer g.held.Add(-cost)
		answer()
	})
	return true
}

// traced reports whether a debugger in the sandbox has the thread. One from
// outside makes the proof fail.
func (g *gate) traced(thread int) (bool, error) {
	if !g.debug {
		return false, nil
	}
	caller, err := execs.Identify(thread)
	return caller.Traced, err
}

// rename shows a rename to init first, as if that had the listener.
func (g *gate) rename(ctx context.Context, call *wire.Call) {
	defer call.Allow(g.listener) // after any failure, the kernel's answer is right
	g.renaming.Lock()
	defer g.renaming.Unlock()
	caller, err := execs.Identify(int(call.Pid))
	if errors.Join(err, ctx.Err()) != nil {
		return
	}
	if l, err := g.s.anyLane(); err == nil {
		defer l.giveBack()
		inside := *call
		inside.Pid = uint32(caller.Inside)
		_, _, _ = l.call(ctx, 0, &wire.Request{Op: wire.OpRename, Call: &inside}, 0)
	}
}

// A child is a checked program that has not been seen to end.
type child struct {
	command        *checked
	id, pid, pidfd int
}

// watchExit takes note of a program that is stopped at its first instruction.
func (g *gate) watchExit(c *checked, id, pid int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if former := c.children[pid]; former != nil {
		c.ended(g.forget(former, EndReplaced))
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		err = g.poller.add(pidfd)
	}
	if err != nil {
		wire.Close(pidfd)
		c.ended(ExecEnd{ID: id, How: EndUnknown})
		return
	}
	k := &child{c, id, pid, pidfd}
	g.children[pidfd], c.children[pid] = k, k
}

// noteExit is called by the holder of the post.
func (g *gate) noteExit(pidfd int) {
	g.mu.Lock()
	k := g.children[pidfd]
	// The event may be of an earlier descriptor with that number.
	if k == nil || !polls(pidfd, unix.POLLIN) {
		g.mu.Unlock()
		return
	}
	c, end := k.command, g.forget(k, EndUnknown)
	c.reports.Add(1)
	defer c.reports.Done()
	g.mu.Unlock()
	// While a slow report counts as held, all further work goes to the crews.
	defer g.held.Add(-1)
	if g.held.Add(1) > 1 || polls(g.listener, unix.POLLIN) {
		c.ended(end)
		return
	}
	g.post.do(func() { c.checker.Ended(end) })
}

// forget returns a child's exit or, if its process lives, the given ending. The
// caller holds mu, and must report it.
func (g *gate) forget(k *child, ifAlive Ending) ExecEnd {
	end := ExecEnd{ID: k.id, How: ifAlive}
	if polls(k.pidfd, unix.POLLIN) {
		end.How = EndUnknown
		if status, known := execs.ExitStatus(k.pidfd, k.pid); known {
			end.How, end.ExitCode = EndExited, wire.ExitCode(status)
		}
	}
	delete(g.children, k.pidfd)
	delete(k.command.children, k.pid)
	g.poller.remove(k.pidfd)
	wire.Close(k.pidfd)
	return end
}
