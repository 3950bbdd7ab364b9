package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
)

func TestTheServicesOwnChildrenAreNoOperators(t *testing.T) {
	const variable = "TEST_SOCKET_TO_DIAL"
	if path := os.Getenv(variable); path != "" {
		if conn, err := net.Dial("unix", path); err == nil {
			_, _ = io.Copy(io.Discard, conn)
		}
		return
	}
	path := t.TempDir() + "/s"
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	next := func() error {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, err = sender(conn, -1)
		return err
	}
	own, err := net.Dial("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	if err := next(); err != nil {
		t.Errorf("a process that is no child got %v", err)
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+path)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(next(), child.Wait()); !errors.Is(err, errConfinedPeer) {
		t.Errorf("a child got %v", err)
	}
}
