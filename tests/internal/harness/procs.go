package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Descendants lists the living processes below pid, as the host numbers them.
func Descendants(pid int) []int {
	children := map[int][]int{}
	stats, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	for _, path := range stats {
		child, _ := strconv.Atoi(filepath.Base(path))
		if parent, err := strconv.Atoi(ProcField(child, "status", "PPid")); err == nil && Alive(child) {
			children[parent] = append(children[parent], child)
		}
	}
	found := children[pid]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// Alive reports whether a process exists and is not a zombie.
func Alive(pid int) bool {
	state := ProcField(pid, "status", "State")
	return state != "" && state[0] != 'Z' && state[0] != 'X'
}

// ProcField returns the value of a "Name: value" line in a file of /proc/PID,
// or "" if there is none.
func ProcField(pid int, file, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)) // a process may end at any time
	for line := range strings.Lines(string(data)) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Worker returns the id of the service's process that has a role, such as
// "egress", or 0 if there is none.
func (s *Service) Worker(role string) int {
	for _, pid := range Descendants(s.Cmd.Process.Pid) {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it may have ended
		if strings.HasPrefix(string(cmdline), "supervisor: "+role+"\x00") {
			return pid
		}
	}
	return 0
}
