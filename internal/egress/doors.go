package egress

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/pattern"
)

// A program that knows no proxy reaches it through a door: a listener in the
// sandbox that stands for one host and port. A name gets its doors when it is
// looked up, so a port is not taken from the sandbox's own servers before that.

// maxSites is how many names have doors at once. The one that was looked up
// longest ago makes room.
const maxSites = 256

var (
	// MadeUp holds the addresses that names are given in a sandbox.
	MadeUp = netip.MustParsePrefix("127.128.0.0/9")
	// usualPorts have a door even without a rule, so that a connection is asked
	// about or recorded as refused. No command could listen on them.
	usualPorts = []int{config.SSHPort, 80, 443}
)

// FixedDoors returns the host of each tcp rule that programs do not look up, by
// the address at which they expect it.
func FixedDoors(rules []config.Egress) map[netip.AddrPort]string {
	fixed := map[netip.AddrPort]string{}
	for _, r := range rules {
		address, _ := netip.ParseAddr(r.Host)
		if r.Host == "localhost" {
			address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
		if r.TCP() && address.Is4() && (address.IsLoopback() || address.IsGlobalUnicast()) && !MadeUp.Contains(address) {
			fixed[netip.AddrPortFrom(address, uint16(r.Port))] = r.Host
		}
	}
	return fixed
}

// portsOf returns those at which a name needs doors, and none if it leads nowhere.
func (p *Policy) portsOf(name string) []int {
	var ports []int
	for _, r := range p.rules {
		if pattern.HostCovers(r.Host, name) {
			ports = append(ports, r.Port)
		}
	}
	if ports == nil && !p.asks {
		return nil
	}
	return append(ports, usualPorts...)
}

// A site is a name's made-up address, with its doors by port.
type site struct {
	name     string
	doors    map[int]net.Listener
	lookedUp time.Time
}

func (s *site) close() {
	for _, door := range s.doors {
		_ = door.Close()
	}
}

type doors struct {
	mu     sync.Mutex
	closed bool
	sites  map[netip.Addr]*site
	fixed  map[netip.AddrPort]net.Listener
}

// siteOf derives the address from the name. So an address that a program has
// kept too long leads to the same host or to none.
func (d *doors) siteOf(name string) (netip.Addr, *site) {
	for sum := sha256.Sum256([]byte(name)); ; sum = sha256.Sum256(sum[:]) {
		address := netip.AddrFrom4([4]byte{127, 128 | sum[0], sum[1], 1 + sum[2]%254})
		if d.sites[address] == nil {
			d.makeRoom()
			d.sites[address] = &site{name: name, doors: map[int]net.Listener{}}
		}
		if s := d.sites[address]; s.name == name {
			s.lookedUp = time.Now()
			return address, s
		}
	}
}

func (d *doors) makeRoom() {
	if len(d.sites) < maxSites {
		return
	}
	oldest := slices.MinFunc(slices.Collect(maps.Keys(d.sites)), func(a, b netip.Addr) int {
		return d.sites[a].lookedUp.Compare(d.sites[b].lookedUp)
	})
	d.sites[oldest].close()
	delete(d.sites, oldest)
}

// openDoors returns a name's address. The error names the ports that have no door.
func (p *proxy) openDoors(name string, ports []int) (netip.Addr, error) {
	p.doors.mu.Lock()
	defer p.doors.mu.Unlock()
	address, s := p.doors.siteOf(name)
	var failed error
	for _, port := range ports {
		if s.doors[port] != nil {
			continue
		}
		door, err := p.openDoor(netip.AddrPortFrom(address, uint16(port)), name)
		if err != nil {
			failed = errors.Join(failed, &failure{fmt.Sprintf("port %d is open only through the proxy variables", port), err})
			continue
		}
		s.doors[port] = door
	}
	return address, failed
}

// openFixedDoors opens those that the policy in force lacks. Doors outlast their
// rules, and then record refusals.
func (p *proxy) openFixedDoors() {
	var rules []config.Egress
	for _, r := range p.options.policy().rules {
		rules = append(rules, r.Egress)
	}
	p.doors.mu.Lock()
	defer p.doors.mu.Unlock()
	for address, host := range FixedDoors(rules) {
		if p.doors.fixed[address] != nil {
			continue
		}
		// After a reload, a server of the sandbox's may have the port, and keeps it.
		if door, err := p.openDoor(address, host); err == nil {
			p.doors.fixed[address] = door
		}
	}
}

// openDoor wants the doors locked.
func (p *proxy) openDoor(address netip.AddrPort, host string) (net.Listener, error) {
	if p.doors.closed || p.inside.listen == nil {
		return nil, net.ErrClosed
	}
	door, err := p.inside.listen(address)
	if err != nil {
		return nil, err
	}
	p.work.Go(func() {
		for {
			c, err := p.accept(door)
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil { // out of descriptors, as net/http too waits out
				time.Sleep(acceptPause)
				continue
			}
			p.work.Go(func() { p.enter(c, target{host, int(address.Port())}) })
		}
	})
	return door, nil
}

func (d *doors) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, s := range d.sites {
		s.close()
	}
	for _, door := range d.fixed {
		_ = door.Close()
	}
}
