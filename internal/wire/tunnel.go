package wire

import (
	"errors"
	"io"
	"net"
)

// TunnelProtocol is the Upgrade header of a connection that then carries plain bytes.
const TunnelProtocol = "supervisor-tunnel/1"

// An Offer is the event with which a stream lets its client open tunnels, at Path.
type Offer struct {
	Path    string `json:"path"`
	Session string `json:"session"`
}

// A Tunnel is an upgraded connection, with what was read from it ahead.
type Tunnel struct {
	net.Conn
	Ahead io.Reader // reads on from Conn
}

func (t Tunnel) Read(p []byte) (int, error) { return t.Ahead.Read(p) }

// NetConn returns the connection underneath.
func (t Tunnel) NetConn() net.Conn { return t.Conn }

// Join copies both ways, and passes on the end of each. It closes both connections
// once both ways have ended, or one has failed.
func Join(a, b net.Conn) {
	ended := make(chan error, 2)
	relay := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if err == nil {
			err = closeWrite(to)
		}
		ended <- err
	}
	go relay(a, b)
	go relay(b, a)
	if <-ended == nil {
		<-ended
	}
	_, _ = a.Close(), b.Close() // nothing is held back to be written
}

func closeWrite(conn net.Conn) error {
	switch conn := conn.(type) {
	case interface{ CloseWrite() error }:
		return conn.CloseWrite()
	case interface{ NetConn() net.Conn }:
		return closeWrite(conn.NetConn())
	}
	return errors.ErrUnsupported
}
