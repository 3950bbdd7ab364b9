package egress

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/link"
	"agent-supervisor/internal/worker"
)

// maxAsking keeps one sandbox from using up the calls that the monitor takes at once.
const maxAsking = 4

// Role is the egress process. It opens no file: the monitor sends what it needs.
var Role = worker.Role{Name: "egress", Run: func(monitor *link.Line) {
	e := &process{monitor: monitor}
	if worker.Alone() {
		e.cores = ownCores()
	}
	e.policies.Store(&map[string]*Policy{})
	e.signer = newSigner(func() ([]byte, error) { return Root.Call(context.Background(), monitor, link.None{}) })
	monitor.Serve(context.Background(), worker.Ping(), Configure.Handler(e.configure), Attach.Handler(e.attach))
}}

// A process has a proxy for each sandbox that the monitor has handed over.
type process struct {
	monitor  *link.Line
	signer   *signer
	cores    *cores
	policies atomic.Pointer[map[string]*Policy]
	proxies  sync.Map // with *proxy as keys
}

func (e *process) configure(_ context.Context, s *Settings) (link.None, error) {
	policies := map[string]*Policy{}
	for agent := range s.Rules {
		policies[agent] = s.policy(agent)
	}
	e.policies.Store(&policies)
	var reviews sync.WaitGroup
	for p := range e.proxies.Range {
		reviews.Go(p.(*proxy).review)
		reviews.Go(p.(*proxy).openFixedDoors)
	}
	reviews.Wait()
	return link.None{}, nil
}

func (e *process) attach(ctx context.Context, box Sandbox) (link.None, error) {
	listener, in, err := e.open(ctx, box)
	if err != nil {
		return link.None{}, err
	}
	noRules, granted := &Policy{agent: box.Agent}, &permits{open: map[permitKey]*permit{}}
	p := newProxy(listener, options{
		signer: e.signer,
		policy: func() *Policy {
			if policy := (*e.policies.Load())[box.Agent]; policy != nil {
				return policy
			}
			return noRules
		},
		origin: e.origins(box.ID, granted),
	}, e.network())
	granted.proxy, p.cores = p, e.cores
	// It is known to configure before it can admit anything.
	e.proxies.Store(p, nil)
	defer e.proxies.Delete(p)
	p.start(in)
	<-ctx.Done()
	p.close()
	return link.None{}, nil
}

func (e *process) network() network {
	return network{
		lookup:    func(ctx context.Context, _, host string) ([]netip.Addr, error) { return worker.Lookup(ctx, host) },
		dial:      (&net.Dialer{Timeout: dialTimeout}).DialContext,
		own:       isOwn,
		listening: func(port int) (bool, error) { return OwnPort.Call(e.monitor, port) },
	}
}
