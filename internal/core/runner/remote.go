package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/links"
	"agent-supervisor/internal/workspace"
)

// A handle names a pool, a sandbox or a process in calls. The monitor chooses it.
type handle uint64

// A Remote is a runner in another process. A command that has escaped its sandbox
// has that process's uid, so each reply is bounded and checked, and it can ask nothing.
type Remote struct {
	link    *link.Line
	uid     int
	handles atomic.Uint64
	lost    chan struct{}
}

var (
	openCall  = link.Method[string, None, reply[None]]{Name: "open"}
	pingCall  = link.Method[None, None, None]{Name: "ping"}
	poolCall  = link.Method[poolRequest, None, reply[None]]{Name: "pool", Limit: maxMessage}
	startCall = link.Method[startRequest, None, reply[started]]{Name: "start", Limit: maxMessage}
	closeCall = link.Method[handle, None, reply[None]]{Name: "close"}
)

// maxMessage is above the longest command and the largest page of a file or a folder.
const maxMessage = 64 << 20

type poolRequest struct {
	Pool handle
	Spec Spec
	Size int
}

// A startRequest has a Pool or a Plan.
type startRequest struct {
	Box, Pool handle
	Plan      Plan
}

type started struct {
	Missing []string
	Warning workspace.Path
}

// Connect returns the runner that runs Serve, as uid, at the other end of a line.
func Connect(line *link.Line, uid int) *Remote {
	r := &Remote{link: line, uid: uid, lost: make(chan struct{})}
	go func() {
		defer close(r.lost)
		line.Serve(context.Background())
	}()
	return r
}

// Open must come before any sandbox is started.
func (r *Remote) Open(ctx context.Context, stateDir string) error {
	_, err := unpack(openCall.Call(ctx, r.link, stateDir))
	return err
}

// Lost is closed once the runner is gone.
func (r *Remote) Lost() <-chan struct{} { return r.lost }

// Ping returns once the runner has answered.
func (r *Remote) Ping(ctx context.Context) error {
	_, err := pingCall.Call(ctx, r.link, None{})
	return err
}

// Look is links.Look as the runner's user.
func (r *Remote) Look(path string) (links.Entry, error) {
	found, err := look.Do(context.Background(), r, workspace.Path(path))
	return links.Entry{Mode: found.Mode, Target: string(found.Target)}, err
}

func (r *Remote) line() *link.Line { return r.link }

// UID implements Runner.
func (r *Remote) UID() int { return r.uid }

// Close hangs up, on which the runner removes its sandboxes and exits.
func (r *Remote) Close() error {
	r.link.Close()
	return nil
}

func (r *Remote) newHandle() handle { return handle(r.handles.Add(1)) }

func (r *Remote) release(h handle) error {
	_, err := unpack(closeCall.Call(context.Background(), r.link, h))
	return err
}

// Start implements Runner.
func (r *Remote) Start(ctx context.Context, plan Plan) (Box, error) {
	if err := checkText(plan.Spec); err != nil {
		return nil, err
	}
	return r.start(ctx, startRequest{Plan: plan})
}

// checkText refuses a spec in which JSON would turn a name into another.
func checkText(spec Spec) error {
	text, err := json.Marshal(spec)
	if bytes.Contains(bytes.ReplaceAll(text, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return fault.New("a folder or program of this agent has a name that is not UTF-8").Hint("rename it")
	}
	return err
}

func (r *Remote) start(ctx context.Context, request startRequest) (Box, error) {
	request.Box = r.newHandle()
	out, err := unpack(startCall.Call(ctx, r.link, request))
	if err == nil && (len(out.Missing) > len(layers) || slices.ContainsFunc(out.Missing, func(name string) bool { return !slices.Contains(layers, name) })) {
		err = errProtocol
	}
	if err != nil {
		_ = r.release(request.Box) // it may have been built all the same
		return nil, err
	}
	b := &remoteBox{runner: r, handle: request.Box, missing: out.Missing, staged: request.Plan.Stage != nil}
	b.warn(out.Warning)
	return b, nil
}

// layers is what a sandbox may lack.
var layers = []string{"landlock", "cgroup", "seccomp-listener"}

// Pool implements Runner.
func (r *Remote) Pool(spec Spec, size int) (Pool, error) {
	if err := checkText(spec); err != nil {
		return nil, err
	}
	pool := remotePool{r, r.newHandle()}
	_, err := unpack(poolCall.Call(context.Background(), r.link, poolRequest{pool.handle, spec, size}))
	return pool, err
}

type remotePool struct {
	runner *Remote
	handle handle
}

func (p remotePool) Take(ctx context.Context) (Box, error) {
	return p.runner.start(ctx, startRequest{Pool: p.handle})
}

func (p remotePool) Close() { _ = p.runner.release(p.handle) } // a runner that is lost has none
