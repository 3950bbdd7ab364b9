package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/link"
)

const (
	pingEvery = 500 * time.Millisecond
	// hungAfter is how long a process that could answer may take. One that waits for
	// a processor or the disk gets busyAfter.
	hungAfter = 600 * time.Millisecond
	busyAfter = time.Minute
)

var ping = link.Method[link.None, link.None, link.None]{Name: "ping"}

// Ping is the handler by which a worker shows that it is alive.
func Ping() link.Handler {
	return ping.Handler(func(context.Context, link.None) (link.None, error) { return link.None{}, nil })
}

// A process is one run of a worker, as the monitor sees it.
type process struct {
	line  *link.Line
	life  context.Context
	kill  context.CancelCauseFunc
	parts sync.WaitGroup
	// gone is closed once it can do nothing more. Calls that it made may still run.
	gone chan struct{}
}

func startProcess(ctx context.Context, options Options, serving *sync.WaitGroup) (*process, error) {
	line, theirs, err := link.Pair()
	if err != nil {
		return nil, err
	}
	p := &process{line: line, gone: make(chan struct{})}
	p.life, p.kill = context.WithCancelCause(ctx)
	if options.InProcess {
		p.parts.Go(func() {
			defer close(p.gone)
			options.Role.Run(link.Open(theirs))
		})
	} else {
		p.parts.Go(func() {
			defer close(p.gone)
			p.kill(p.execute(options.Role.Name, theirs))
		})
	}
	// Its calls end because it did, whatever ended it. One may take its time, and
	// the next process does not wait for that.
	calls, stop := context.WithCancelCause(context.Background())
	context.AfterFunc(p.life, func() { stop(link.ErrLost) })
	serving.Go(func() { line.Serve(calls, append(newResolver().handlers(), options.Handlers...)...) })
	return p, nil
}

// wait returns why the process ended, as soon as it has. Its calls are cancelled.
func (p *process) wait() error {
	p.parts.Wait()
	return context.Cause(p.life)
}

func (p *process) execute(role string, theirs *os.File) error {
	// The kernel kills the process when the thread that started it exits.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := command(p.life, role)
	cmd.ExtraFiles = []*os.File{theirs}
	err := cmd.Start()
	if _ = theirs.Close(); err != nil {
		return err
	}
	p.parts.Go(func() { p.watch(cmd.Process.Pid) })
	if err := cmd.Wait(); err != nil {
		return err
	}
	return errors.New("it exited")
}

// command gives a worker no descriptor of the monitor's, no terminal, and only the
// variables that say how to reach a network.
func command(ctx context.Context, role string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, selfExe)
	cmd.Args, cmd.Dir = append([]string{"supervisor: " + role}, args...), "/"
	cmd.Stderr = struct{ io.Writer }{os.Stderr} // so it gets a pipe
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Env = []string{roleVariable + "=" + role}
	for _, pair := range os.Environ() {
		switch name, _, _ := strings.Cut(strings.ToUpper(pair), "="); name {
		case "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "TZ", "GODEBUG":
			cmd.Env = append(cmd.Env, pair)
		}
	}
	return cmd
}

// watch kills the process once it stops answering.
func (p *process) watch(pid int) {
	for p.life.Err() == nil {
		answered := make(chan error, 1)
		go func() {
			_, err := ping.Call(context.Background(), p.line, link.None{}) // it ends with the process
			answered <- err
		}()
		if !answers(answered, pid) {
			p.kill(errors.New("it stopped answering"))
		}
		select {
		case <-time.After(pingEvery):
		case <-p.life.Done():
		}
	}
}

// answers tells a hang from a machine under load: it wants to see the process idle
// several times in a row, with the question still open.
func answers(answered <-chan error, pid int) bool {
	const looks = 6
	for asked, idle := time.Now(), 0; idle < looks && time.Since(asked) < busyAfter; {
		select {
		case err := <-answered:
			if err == nil {
				return true
			}
			answered = nil // It is dying, which says more, or it has hung up.
		case <-time.After(hungAfter / looks):
			if idle++; busy(pid) {
				idle = 0
			}
		}
	}
	return false
}

// busy reports whether any thread of a process is running or waits for the disk.
func busy(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid)) // the pattern is valid
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread) // it may have ended
		if state := stat[bytes.LastIndexByte(stat, ')')+1:]; bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D")) {
			return true
		}
	}
	return false
}
