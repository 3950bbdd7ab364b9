package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"agent-supervisor/internal/link"
)

// What the egress process may ask for in the network of a sandbox that it serves.
var (
	// Listen returns a listening socket.
	Listen = link.Method[Door, link.None, link.Files]{Name: "egress.listen", Limit: 256}
	// Dial returns a connection.
	Dial = link.Method[OwnServer, link.None, link.Files]{Name: "egress.dial", Limit: 256}
)

// A Door is where a program that knows no proxy reaches it.
type Door struct {
	Sandbox uint64
	Address netip.AddrPort
}

// An OwnServer is one on a sandbox's loopback.
type OwnServer struct {
	Sandbox uint64
	Port    int
}

// open takes over a sandbox's sockets. ctx ends with the sandbox.
func (e *process) open(ctx context.Context, box Sandbox) (net.Listener, inside, error) {
	defer box.Close()
	if len(box.Files.Files) != 2 {
		return nil, inside{}, errors.New("a sandbox came without its sockets")
	}
	listener, err := net.FileListener(box.Files.Files[0])
	if err != nil {
		return nil, inside{}, err
	}
	names, err := net.FilePacketConn(box.Files.Files[1])
	if err != nil {
		return nil, inside{}, errors.Join(err, listener.Close())
	}
	return listener, inside{
		names: names,
		listen: func(address netip.AddrPort) (net.Listener, error) {
			return adopt(net.FileListener)(Listen.Call(ctx, e.monitor, Door{box.ID, address}))
		},
		dial: func(port int) (net.Conn, error) {
			return adopt(net.FileConn)(Dial.Call(ctx, e.monitor, OwnServer{box.ID, port}))
		},
	}, nil
}

// adopt returns what makes a socket of a reply's one file.
func adopt[Socket any](from func(*os.File) (Socket, error)) func(link.Files, error) (Socket, error) {
	return func(reply link.Files, err error) (none Socket, _ error) {
		defer reply.Close()
		if err != nil || len(reply.Files) != 1 {
			return none, cmp.Or(err, errors.New("the monitor sent no socket"))
		}
		return from(reply.Files[0])
	}
}
