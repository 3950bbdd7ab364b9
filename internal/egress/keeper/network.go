package keeper

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// A network is a sandbox's own, with the sockets that must be there before a
// command starts and while the process restarts.
type network struct {
	core.EgressNetwork
	agent string
	names *os.File

	mu    sync.Mutex
	fixed map[netip.AddrPort]*os.File // nil after close
}

func (k *Keeper) openNetwork(box core.EgressNetwork, agent string) (n *network, err error) {
	n = &network{EgressNetwork: box, agent: agent, fixed: map[netip.AddrPort]*os.File{}}
	if n.names, err = box.Listen(context.Background(), "udp", egress.NameServer); err != nil {
		return nil, err
	}
	for address := range k.fixedDoors(agent) {
		if _, err := n.fixedDoor(context.Background(), address); err != nil {
			n.close()
			return nil, err
		}
	}
	return n, nil
}

func (k *Keeper) fixedDoors(agent string) map[netip.AddrPort]string {
	return egress.FixedDoors(k.inForce.Load().settings.Rules[agent])
}

func (n *network) fixedDoor(ctx context.Context, address netip.AddrPort) (*os.File, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.fixed == nil {
		return nil, errUnknown
	}
	if n.fixed[address] == nil {
		door, err := n.Listen(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		n.fixed[address] = door
	}
	return n.fixed[address], nil
}

func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	_ = n.names.Close()
	for _, door := range n.fixed {
		_ = door.Close()
	}
	n.fixed = nil
}

// listen opens a door only at a made-up address, or where a rule puts one.
func (k *Keeper) listen(ctx context.Context, door egress.Door) (link.Files, error) {
	box, err := k.sandbox(door.Sandbox)
	if err != nil {
		return link.Files{}, err
	}
	if egress.MadeUp.Contains(door.Address.Addr()) {
		file, err := box.network.Listen(ctx, "tcp", door.Address)
		return handOver(ctx, file, err)
	}
	if k.fixedDoors(box.network.agent)[door.Address] == "" {
		return link.Files{}, fault.Forbidden.Of(errors.New("no rule has that address"))
	}
	file, err := box.network.fixedDoor(ctx, door.Address)
	return link.Files{Files: []*os.File{file}}, err
}

func (k *Keeper) dial(ctx context.Context, server egress.OwnServer) (link.Files, error) {
	box, err := k.sandbox(server.Sandbox)
	if err != nil {
		return link.Files{}, err
	}
	file, err := box.network.Dial(ctx, server.Port)
	return handOver(ctx, file, err)
}

// handOver closes the monitor's copy once the call has ended.
func handOver(ctx context.Context, file *os.File, err error) (link.Files, error) {
	if err != nil {
		return link.Files{}, err
	}
	files := link.Files{Files: []*os.File{file}}
	context.AfterFunc(ctx, files.Close)
	return files, nil
}
