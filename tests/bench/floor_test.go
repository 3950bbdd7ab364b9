//go:build bench

package bench

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

var (
	//go:embed testdata/floor.c
	floorSource string
	//go:embed testdata/check-floor.c
	checkFloorSource string
)

func compile(t *testing.T, source, program string) string {
	cc := exec.Command(harness.NeedProgram(t, "cc"), "-O2", "-xc", "-o", program, "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return program
}

// floor returns a function that runs `true` through testdata/floor.c.
func floor(t *testing.T, in *harness.Install) func() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	harness.Check(t, err)
	near, far := os.NewFile(uintptr(pair[0]), "client"), os.NewFile(uintptr(pair[1]), "monitor")
	conn, err := net.FileConn(near) // so that it waits as poster does
	harness.Check(t, err)
	server := exec.Command(compile(t, floorSource, in.Path("floor")), in.Path("floor.log"))
	server.Stdin = far
	harness.Check(t, errors.Join(server.Start(), near.Close(), far.Close()))
	t.Cleanup(func() { harness.Check(t, errors.Join(conn.Close(), server.Wait())) })
	message := []byte{0}
	return func() error {
		if _, err := conn.Write(message); err != nil {
			return err
		}
		_, err := conn.Read(message)
		return err
	}
}

// noteFloor says how a floor compares with the peer of a target.
func noteFloor(floor, peer *contender) {
	addNote(fmt.Sprintf("%s%s takes %.2f× %s.", measuredAs, floor.name, floor.median()/peer.median(), peer.name))
}
