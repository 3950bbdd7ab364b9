package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/internal/fault"
)

const (
	lookupTimeout = 15 * time.Second
	dialTimeout   = 10 * time.Second
	maxDials      = 4
)

// A network is all that the proxy knows of the world outside. Tests replace it.
type network struct {
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	// own reports whether an address is this machine's.
	own func(netip.Addr) (bool, error)
	// listening reports whether the supervisor listens on a TCP port.
	listening func(port int) (bool, error)
}

// resolve returns the checked ways by which a rule has a target.
func (n network) resolve(ctx context.Context, p *Policy, r *rule, t target) ([]hop, error) {
	if r.Upstream != "" {
		pinned, err := netip.ParseAddrPort(r.Upstream)
		if err != nil {
			return nil, err
		}
		return []hop{{AddrPort: pinned}}, n.checkPinned(p, hop{AddrPort: pinned})
	}
	if p.company.Carries(t.host) {
		return n.resolveCarried(ctx, p, t)
	}
	return n.resolvePublic(ctx, p, t)
}

// resolvePublic refuses a target unless all of its addresses are public.
func (n network) resolvePublic(ctx context.Context, p *Policy, t target) ([]hop, error) {
	literal, err := netip.ParseAddr(t.host)
	found := []netip.Addr{literal}
	if err != nil {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		if found, err = n.lookup(ctx, "ip", t.host); err != nil || len(found) == 0 {
			// The resolver's own error names the host's name server.
			return nil, &failure{"the name " + t.host + " was not resolved", err}
		}
	}
	var checked []hop
	for _, address := range found {
		address = address.Unmap()
		barred := !public(address)
		if !barred {
			if barred, err = n.isOwn(address); err != nil {
				return nil, err
			}
		}
		if barred {
			return nil, refuseAddress(p, t)
		}
		checked = append(checked, hop{AddrPort: netip.AddrPortFrom(address, uint16(t.port))})
	}
	return checked[:min(len(checked), maxDials)], nil
}

func refuseAddress(p *Policy, t target) error {
	return refuse("egress/address", fault.Errorf("%s has a private or special address, or one of this machine", t.host).
		Hintf("the operator can pin it with upstream and paths in [[agents.%s.egress]]", p.agent))
}

// checkPinned keeps an upstream from being the supervisor itself.
func (n network) checkPinned(p *Policy, pinned hop) error {
	if address := pinned.Addr().WithZone(""); !address.IsLoopback() {
		if own, err := n.isOwn(address.Unmap()); !own {
			return err
		}
	}
	port := int(pinned.Port())
	own, err := n.listening(port)
	if own || slices.Contains(p.ownPorts, strconv.Itoa(port)) {
		return refuse("egress/address", errors.New("the rule's upstream is a port of the supervisor's own, which no sandbox may reach"))
	}
	return err
}

func (n network) isOwn(address netip.Addr) (bool, error) {
	own, err := n.own(address)
	if err != nil {
		return false, &failure{"this machine's own addresses cannot be told", err}
	}
	return own, nil
}

// connect is the one outward dial. It tries checked addresses in turn.
func (n network) connect(ctx context.Context, addresses []hop) (net.Conn, error) {
	if first := addresses[0]; first.company != nil {
		return first.company.Tunnel(ctx, n.dial, first.target.String())
	}
	var failed error
	for _, address := range addresses {
		conn, err := n.dial(ctx, "tcp", address.String())
		if err == nil {
			return conn, nil
		}
		failed = errors.Join(failed, err)
	}
	return nil, &failure{"no connection could be made", failed}
}

var (
	globalUnicast = netip.MustParsePrefix("2000::/3")
	nat64         = netip.MustParsePrefix("64:ff9b::/96")
	// special adds to what netip knows as private, loopback, link-local or multicast.
	special = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),        // this network
		netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, and VPN meshes
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host services
		netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),     // documentation
		netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
		netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking
		netip.MustParsePrefix("198.51.100.0/24"),  // documentation
		netip.MustParsePrefix("203.0.113.0/24"),   // documentation
		netip.MustParsePrefix("240.0.0.0/4"),      // reserved
		netip.MustParsePrefix("2001::/23"),        // protocol assignments, Teredo among them
		netip.MustParsePrefix("2001:db8::/32"),    // documentation
		netip.MustParsePrefix("2002::/16"),        // 6to4
		netip.MustParsePrefix("3fff::/20"),        // documentation
	}
)

// public reports whether an unmapped address belongs to the open internet.
func public(address netip.Addr) bool {
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() && (address.Is4() || globalUnicast.Contains(address)) &&
		!slices.ContainsFunc(special, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}
