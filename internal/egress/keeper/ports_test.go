package keeper

import (
	"net"
	"testing"
)

func TestListeningKnowsThisProcessesPorts(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	for _, want := range []bool{true, false} {
		if got, err := listening(listener.Addr().(*net.TCPAddr).Port); got != want || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
		_ = listener.Close()
	}
}
