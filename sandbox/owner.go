package sandbox

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// A Flow is a TCP connection on a sandbox's own network.
type Flow struct{ From, To netip.AddrPort }

// An Owner is who holds the end of a Flow that connected.
type Owner struct {
	// Command is the Name of the command that started them.
	Command string
	// Programs has the file that each of the processes executes, as the sandbox
	// sees it. The kernel gives it, and no process can choose it by a name.
	Programs []string
}

var errNoOwner = errors.New("no process of the sandbox holds the connection")

// Owner looks for the processes that hold a connection now. It asks the kernel,
// and nothing in the sandbox.
func (s *Sandbox) Owner(flow Flow) (owner Owner, _ error) {
	// The sandbox's own /proc lists exactly its processes.
	inside := fmt.Sprintf("/proc/%d/root/proc/", s.pid)
	socket, err := socketOf(s.pid, flow)
	if err != nil {
		return owner, err
	}
	for _, pid := range namesIn(inside) {
		dir := inside + pid
		if number, _ := strconv.Atoi(pid); number <= 1 {
			continue
		}
		before, _ := os.Readlink(dir + "/exe") // "" for one that has gone
		if before == "" || !holds(dir, socket) {
			continue
		}
		// One that executed another program meanwhile counts as both.
		after, _ := os.Readlink(dir + "/exe")
		for _, program := range []string{before, after} {
			if program != "" && !slices.Contains(owner.Programs, program) {
				owner.Programs = append(owner.Programs, program)
			}
		}
		tag := commandOf(dir)
		if j := s.findJob(func(j *job) bool { return j.tag == tag }); j != nil {
			owner.Command = j.name
		}
	}
	if s.killed() { // and its pid may be another's
		return Owner{}, ErrClosed
	} else if owner.Programs == nil {
		return owner, errNoOwner
	}
	return owner, nil
}

// socketOf returns the inode of the flow's first end.
func socketOf(pid int, flow Flow) (string, error) {
	const from, to, inode = 1, 2, 9
	for _, table := range []string{"tcp", "tcp6"} {
		file, err := os.Open(fmt.Sprintf("/proc/%d/net/%s", pid, table))
		if err != nil {
			continue // a kernel may lack IPv6
		}
		var socket string
		for rows := bufio.NewScanner(file); socket == "" && rows.Scan(); {
			row := strings.Fields(rows.Text())
			if len(row) > inode && row[inode] != "0" && endpoint(row[from]) == flow.From && endpoint(row[to]) == flow.To {
				socket = row[inode]
			}
		}
		if _ = file.Close(); socket != "" {
			return socket, nil
		}
	}
	return "", errNoOwner
}

// endpoint reads an address of /proc/net/tcp, which has it as 32-bit words in hex.
func endpoint(text string) netip.AddrPort {
	words, port, _ := strings.Cut(text, ":")
	var raw []byte
	for ; len(words) >= 8; words = words[8:] {
		word, _ := strconv.ParseUint(words[:8], 16, 32) // the kernel wrote it
		raw = binary.NativeEndian.AppendUint32(raw, uint32(word))
	}
	address, _ := netip.AddrFromSlice(raw)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(number))
}

func namesIn(dir string) []string {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0) // a process may end meanwhile
	return names
}

func holds(process, socket string) bool {
	if fds := namesIn(process + "/fd"); fds != nil {
		return slices.ContainsFunc(fds, func(fd string) bool {
			target, _ := os.Readlink(process + "/fd/" + fd)
			return target == "socket:["+socket+"]"
		})
	}
	// A process that guards its memory, as ssh-agent does, shows that folder to root
	// alone. Since Linux 5.14 this one tells the sandbox's owner as much.
	sockets := socketsMount()
	return slices.ContainsFunc(namesIn(process+"/fdinfo"), func(fd string) bool {
		mount, inode := describe(process + "/fdinfo/" + fd)
		return inode == socket && mount == sockets
	})
}

// describe reads the start of a file in fdinfo.
func describe(path string) (mount, inode string) {
	file, err := os.Open(path)
	if err != nil {
		return "", ""
	}
	defer file.Close()
	var position, flags string
	_, _ = fmt.Fscanf(bufio.NewReader(file), "pos: %s\nflags: %s\nmnt_id: %s\nino: %s", &position, &flags, &mount, &inode) // or they stay ""
	return mount, inode
}

// socketsMount returns the id of the mount that all sockets share.
func socketsMount() string {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer wire.Close(fd)
	mount, _ := describe("/proc/self/fdinfo/" + strconv.Itoa(fd))
	return mount
}

// commandOf is wire.TagOf for a process whose number out here is not known.
func commandOf(process string) uint32 {
	limits, _ := os.ReadFile(process + "/limits")
	_, line, _ := strings.Cut(string(limits), "\nMax file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	limit, _ := strconv.ParseUint(soft, 10, 64) // 0 is no tag
	return wire.TagIn(limit).Command
}

func (s *Sandbox) findJob(match func(*job) bool) *job {
	for j := range s.jobs.Range {
		if j := j.(*job); match(j) {
			return j
		}
	}
	return nil
}

// StopClock keeps the timeout of the command with that Name from running, and
// returns when ctx ends.
func (s *Sandbox) StopClock(ctx context.Context, name string) {
	if j := s.findJob(func(j *job) bool { return j.name == name }); j != nil {
		defer j.watch.pause()()
	}
	<-ctx.Done()
}
