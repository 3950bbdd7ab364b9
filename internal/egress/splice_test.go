package egress

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

func TestOneByteFollowsBulk(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	pair := func() (near, far net.Conn) {
		near, err := net.Dial("tcp", listener.Addr().String())
		check(t, err)
		far, err = listener.Accept()
		check(t, err)
		t.Cleanup(func() { _, _ = near.Close(), far.Close() })
		return near, far
	}
	sender, from := pair()
	to, receiver := pair()
	go pour(to, from)
	check(t, receiver.SetDeadline(time.Now().Add(time.Minute)))
	for _, size := range []int{4 << 20, 1, 1, 2 << 20, 1} {
		want, got := make([]byte, size), make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		go func() { _, _ = sender.Write(want) }()
		if _, err := io.ReadFull(receiver, got); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes did not arrive: %v", size, err)
		}
	}
	check(t, sender.Close())
	if rest, err := io.ReadAll(receiver); err != nil || len(rest) > 0 {
		t.Errorf("the end came as %q, %v", rest, err)
	}
}
