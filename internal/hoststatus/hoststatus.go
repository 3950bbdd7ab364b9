// Package hoststatus describes the real machine, for the tool host_status.
package hoststatus

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/escape"
)

// Report describes the real machine in about limit characters. It gives
// the names of processes and never their arguments, which may hold secrets.
func Report(process string, limit int) (string, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return "", err
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return "", err
	}
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return "", err
	}
	memory := func(field string) string { return size(kilobytes(string(meminfo), field)) }
	const loadScale = 1 << 16
	var report strings.Builder
	fmt.Fprintf(&report, "kernel: Linux %s\narchitecture: %s\ntime: %s\n", unix.ByteSliceToString(system.Release[:]),
		unix.ByteSliceToString(system.Machine[:]), time.Now().Format("2006-01-02 15:04 MST"))
	fmt.Fprintf(&report, "uptime: %s\nload: %.2f %.2f %.2f on %d CPUs\n", time.Duration(info.Uptime)*time.Second,
		float64(info.Loads[0])/loadScale, float64(info.Loads[1])/loadScale, float64(info.Loads[2])/loadScale, runtime.NumCPU())
	fmt.Fprintf(&report, "memory: %s available of %s; swap: %s free of %s\n",
		memory("MemAvailable"), memory("MemTotal"), memory("SwapFree"), memory("SwapTotal"))
	disks, err := diskLines()
	if err != nil {
		return "", err
	}
	report.WriteString("disks:\n" + asManyAsFit(disks, "\n", limit/3) + "\n")
	names, total := processNames(process)
	fmt.Fprintf(&report, "%d processes, by memory: ", total)
	return report.String() + asManyAsFit(names, ", ", limit-report.Len()), nil
}

// diskLines lists each local file system once. It leaves out network mounts,
// on which statfs can hang.
func diskLines() ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(mounts, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) })
	var lines []string
	seen := map[[2]int]bool{}
	for _, m := range mounts {
		local := m.Mountpoint == "/" || m.FSType == "zfs" || strings.HasPrefix(m.Source, "/dev/") && m.FSType != "squashfs"
		var fs unix.Statfs_t
		if device := [2]int{m.Major, m.Minor}; local && !seen[device] && unix.Statfs(m.Mountpoint, &fs) == nil {
			seen[device] = true
			lines = append(lines, fmt.Sprintf("  %s (%s): %s free of %s, %s used", escape.Line(m.Mountpoint), m.FSType,
				size(int64(fs.Bavail)*fs.Frsize), size(int64(fs.Blocks)*fs.Frsize), size(int64(fs.Blocks-fs.Bfree)*fs.Frsize)))
		}
	}
	return lines, nil
}

// processNames returns the programs whose name holds filter, largest first,
// and the number of their processes.
func processNames(filter string) (names []string, total int) {
	count, memory := map[string]int{}, map[string]int64{}
	files, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is valid
	for _, file := range files {
		status, _ := os.ReadFile(file) // a process may end meanwhile
		name, resident := field(string(status), "Name"), kilobytes(string(status), "VmRSS")
		if resident > 0 && strings.Contains(strings.ToLower(name), strings.ToLower(filter)) { // kernel threads have none
			count[name]++
			memory[name] += resident
			total++
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(count), func(a, b string) int { return cmp.Compare(memory[b], memory[a]) }) {
		label := escape.Line(name)
		if count[name] > 1 {
			label += fmt.Sprintf(" x%d", count[name])
		}
		names = append(names, label+" "+size(memory[name]))
	}
	return names, total
}

// field returns the value of a "Name: value" line of a file in /proc.
func field(file, name string) string {
	_, rest, _ := strings.Cut("\n"+file, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// kilobytes returns, in bytes, a field given in kB, or 0 if it is missing.
func kilobytes(file, name string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(field(file, name), " kB"), 10, 64)
	return n << 10
}

func size(bytes int64) string { return units.BytesSize(float64(bytes)) }

// asManyAsFit joins items within a number of bytes, and counts the rest.
func asManyAsFit(items []string, separator string, room int) string {
	room -= len(separator + "and 99999 more")
	for i, item := range items {
		if room -= len(item + separator); room < 0 {
			return strings.Join(append(items[:i:i], fmt.Sprintf("and %d more", len(items)-i)), separator)
		}
	}
	return strings.Join(items, separator)
}
