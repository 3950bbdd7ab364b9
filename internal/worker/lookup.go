package worker

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/link"
)

// A worker cannot resolve a name itself. The host's name services need unix sockets,
// and Landlock would lose /etc/resolv.conf whenever the host replaced that file. So
// the monitor starts a process for each lookup, which holds no key and is confined
// like a worker but for those sockets.

const (
	lookupRole    = "lookup"
	lookupTimeout = 30 * time.Second
	// An answer is kept this long, so that a burst of connections takes one process.
	lookupAge  = 5 * time.Second
	maxLookups = 16
	// maxWaiting counts those whose caller has gone too, which the line does not.
	maxWaiting   = 4096
	maxHostName  = 254
	maxAddresses = 64

	tooManyLookups = "too many lookups at once"
	noAnswer       = "the lookup gave no answer"
)

var lookup = link.Method[string, link.None, addresses]{Name: "lookup"}

type addresses struct {
	List     []netip.Addr
	Problem  string
	NotFound bool
}

// monitor is the line of a worker's process, and nil in any other.
var monitor atomic.Pointer[link.Line]

// Lookup returns a host's addresses as the machine's other programs would get them.
func Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	line := monitor.Load()
	if _, err := netip.ParseAddr(host); line == nil || err == nil {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	}
	found, err := lookup.Call(ctx, line, host)
	if err == nil && (found.Problem == tooManyLookups || found.Problem == noAnswer) {
		err = errors.New(found.Problem) // which says nothing of the name
	} else if err == nil && len(found.List) == 0 {
		err = &net.DNSError{Name: host, Err: found.Problem, IsNotFound: found.NotFound}
	}
	return found.List, err
}

// dial tries a host's addresses in turn, and gives the first one's error.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	list, first := Lookup(ctx, host)
	for i, ip := range list {
		dialer := net.Dialer{Timeout: 30 * time.Second}
		if i < len(list)-1 { // a family that goes nowhere must not hold up the other
			dialer.Timeout = 3 * time.Second
		}
		conn, err := dialer.DialContext(ctx, network, net.JoinHostPort(ip.Unmap().String(), port))
		if err == nil {
			return conn, nil
		} else if first == nil {
			first = err
		}
	}
	return nil, first
}

// printAddresses is the lookup process.
func printAddresses(host string) error {
	list, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip", host)
	found := addresses{List: list[:min(len(list), maxAddresses)]}
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		found.Problem, found.NotFound = failure.Err, failure.IsNotFound
	} else if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(found)
}

// A resolver is the monitor's side of one worker's lookups.
type resolver struct {
	running, waiting chan struct{}
	recent           sync.Map // of a name's func() (addresses, error)
}

func newResolver() *resolver {
	return &resolver{running: make(chan struct{}, maxLookups), waiting: make(chan struct{}, maxWaiting)}
}

func (r *resolver) handlers() []link.Handler {
	return []link.Handler{lookup.Handler(func(ctx context.Context, host string) (addresses, error) {
		if len(host) > maxHostName || strings.ContainsRune(host, 0) {
			return addresses{Problem: "no such host", NotFound: true}, nil
		}
		select {
		case r.waiting <- struct{}{}:
		default:
			return addresses{Problem: tooManyLookups}, nil
		}
		shared, _ := r.recent.LoadOrStore(host, sync.OnceValues(func() (addresses, error) {
			defer time.AfterFunc(lookupAge, func() { r.recent.Delete(host) })
			return r.run(host)
		}))
		var found addresses
		done := make(chan error, 1)
		go func() {
			var err error
			found, err = shared.(func() (addresses, error))()
			<-r.waiting
			done <- err
		}()
		select {
		case err := <-done:
			return found, err
		case <-ctx.Done():
			return addresses{}, context.Cause(ctx)
		}
	})}
}

func (r *resolver) run(host string) (found addresses, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	select {
	case r.running <- struct{}{}:
		defer func() { <-r.running }()
	case <-ctx.Done():
		return addresses{Problem: tooManyLookups}, nil
	}
	runtime.LockOSThread() // as in process.execute
	defer runtime.UnlockOSThread()
	cmd := command(ctx, lookupRole, host)
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return found, err
	}
	if json.NewDecoder(io.LimitReader(output, 16<<10)).Decode(&found) != nil {
		found = addresses{Problem: noAnswer}
	}
	cancel()
	_ = cmd.Wait() // It has answered, or been killed.
	return found, nil
}
