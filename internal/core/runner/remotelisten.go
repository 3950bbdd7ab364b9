package runner

import (
	"cmp"
	"context"
	"net/netip"
	"os"

	"agent-supervisor/internal/link"
)

type listenRequest struct {
	Network string
	Address netip.AddrPort
}

var listenCall = link.Method[boxRequest[listenRequest], None, dialReply]{Name: "listen"}

func (s *server) listen(ctx context.Context, request boxRequest[listenRequest]) (dialReply, error) {
	return s.socket(ctx, request.Box, func(box Box) (*os.File, error) { return box.Listen(ctx, request.In.Network, request.In.Address) })
}

func (b *remoteBox) Listen(ctx context.Context, network string, address netip.AddrPort) (*os.File, error) {
	return socketOf(listenCall.Call(ctx, b.runner.link, boxRequest[listenRequest]{b.handle, listenRequest{network, address}}))
}

// socket answers with the one that open gets from a sandbox.
func (s *server) socket(ctx context.Context, h handle, open func(Box) (*os.File, error)) (r dialReply, err error) {
	box, err := s.boxes.get(h)
	if err == nil {
		var file *os.File
		if file, err = open(box); err == nil {
			r.Files.Files = []*os.File{file}
			context.AfterFunc(ctx, r.Close) // which ends once the monitor, with its copy, hangs up
		}
	}
	r.Reply, err = pack(None{}, err)
	return r, err
}

func socketOf(r dialReply, err error) (*os.File, error) {
	if _, err := unpack(r.Reply, err); err != nil || len(r.Files.Files) != 1 {
		r.Close()
		return nil, cmp.Or(err, errProtocol)
	}
	return r.Files.Files[0], nil
}
