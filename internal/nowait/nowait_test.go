package nowait

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t *testing.T) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	near, err = net.Dial("tcp", listener.Addr().String())
	check(t, err)
	far, err = listener.Accept()
	check(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	check(t, near.(*net.TCPConn).SetWriteBuffer(small))
	return TCP(near), TCP(far)
}

func TestAllArrivesThroughAFullBuffer(t *testing.T) {
	near, far := pair(t)
	want := make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	go func() {
		defer near.Close()
		for rest := want; len(rest) > 0; {
			n, err := near.Write(rest[:min(len(rest), rand.IntN(2*small))])
			if rest = rest[n:]; err != nil {
				return
			}
		}
	}()
	if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestDeadlinesAndCloseHold(t *testing.T) {
	near, _ := pair(t)
	check(t, near.SetDeadline(time.Unix(1, 0)))
	for _, use := range []func([]byte) (int, error){near.Read, near.Write} {
		_, err := use([]byte("x"))
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("past the deadline: %v", err)
		}
	}
	check(t, near.SetDeadline(time.Time{}))
	go near.Close()
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("closed: %v", err)
	}
}
