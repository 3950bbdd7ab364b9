package egress

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// isOwn reports whether an unmapped address is this machine's: an interface has it, or
// a route delivers it here, as one does for a load balancer's or a range on loopback.
func isOwn(address netip.Addr) (bool, error) {
	list, err := net.InterfaceAddrs()
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(list, func(entry net.Addr) bool {
		prefix, err := netip.ParsePrefix(entry.String())
		return err == nil && prefix.Addr().Unmap() == address
	}) {
		return true, nil
	}
	routes, err := netlink.RouteGet(address.AsSlice())
	// No route, one of the kinds "unreachable", "prohibit" and "blackhole", or no IPv6.
	// The name's other addresses may still serve.
	if errno, _ := errors.AsType[unix.Errno](err); slices.Contains([]unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL, unix.EOPNOTSUPP}, errno) {
		return false, nil
	}
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Type == unix.RTN_LOCAL }), err
}
