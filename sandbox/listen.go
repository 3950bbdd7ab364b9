package sandbox

import (
	"context"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// Listen opens a "tcp" or "udp" port at an IPv4 address in the sandbox's own
// network, which gains the address if it is not one of loopback. The file suits
// net.FileListener or net.FilePacketConn, and may be passed to another process.
func (s *Sandbox) Listen(ctx context.Context, network string, address netip.AddrPort) (*os.File, error) {
	host := address.Addr()
	if network != "tcp" && network != "udp" || !host.Is4() || !host.IsLoopback() && !host.IsGlobalUnicast() || address.Port() == 0 {
		return nil, fmt.Errorf("cannot listen on %s/%s in a sandbox: %w", address, network, unix.EINVAL)
	}
	kind := wire.TCP4
	if network == "udp" {
		kind = wire.UDP4
	}
	fd, err := s.socket(ctx, kind)
	if err != nil {
		return nil, err
	}
	if err := listen(fd, kind, address); err != nil {
		wire.Close(fd)
		return nil, fmt.Errorf("listen on %s/%s in the sandbox: %w", address, network, err)
	}
	if kind == wire.TCP4 && host == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
		s.ownPorts.Store(int(address.Port()), nil)
	}
	return os.NewFile(uintptr(fd), "listener"), nil
}

// listen may take a low port or add an address, which init may not: the user who
// made a user namespace has every capability over it from outside.
func listen(fd int, kind uint32, address netip.AddrPort) error {
	if !address.Addr().IsLoopback() {
		if err := addAddress(fd, address.Addr().AsSlice()); err != nil {
			return err
		}
	}
	bind := func() error {
		return unix.Bind(fd, &unix.SockaddrInet4{Port: int(address.Port()), Addr: address.Addr().As4()})
	}
	if kind == wire.UDP4 { // with SO_REUSEADDR, a command could share the port
		return bind()
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return err
	}
	if err := bind(); err != nil {
		return err
	}
	return unix.Listen(fd, unix.SOMAXCONN)
}

// addAddress gives an address to the loopback of the network that fd belongs to.
func addAddress(fd int, address []byte) error {
	set := func(request uint, value []byte) error {
		alias, err := unix.NewIfreq(fmt.Sprintf("lo:%x", address))
		if err == nil {
			err = alias.SetInet4Addr(value)
		}
		if err != nil {
			return err
		}
		return unix.IoctlIfreq(fd, request, alias)
	}
	if err := set(unix.SIOCSIFADDR, address); err != nil {
		return err
	}
	return set(unix.SIOCSIFNETMASK, []byte{255, 255, 255, 255})
}

// socket has init make one in the sandbox's network.
func (s *Sandbox) socket(ctx context.Context, kind uint32) (int, error) {
	l, err := files{s, ctx}.lane()
	if err != nil {
		return -1, err
	}
	_, fds, err := l.call(ctx, fileTimeout, &wire.Request{Op: wire.OpSocket, File: &wire.FileArgs{Mode: kind}}, 1)
	l.giveBack()
	if err != nil {
		return -1, err
	}
	fd, wanted := fds[0], unix.IPPROTO_TCP
	if kind == wire.UDP4 {
		wanted = unix.IPPROTO_UDP
	}
	if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol != wanted || unix.SetNonblock(fd, true) != nil {
		wire.Close(fd)
		return -1, s.lost(errProtocol)
	}
	return fd, nil
}
