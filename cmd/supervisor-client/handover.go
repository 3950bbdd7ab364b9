package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"agent-supervisor/internal/fault"
)

// handOver turns this process into the full binary, and returns only if it cannot.
func handOver() error {
	path, err := findFull()
	if err == nil {
		err = fmt.Errorf("%s: %w", path, syscall.Exec(path, os.Args, os.Environ()))
	}
	return fault.Errorf("this is the small client, and it cannot start the full binary: %w", err).
		Hint("install again; the file that works when copied alone is libexec/agent-supervisor/supervisor, or a build's bin/supervisor")
}

// findFull looks beside a client that has its own name, as in a build. Under any
// other, it looks where an installation puts the full binary.
func findFull() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path, steps := filepath.Dir(self), []string{"supervisor"}
	if filepath.Base(self) != "supervisor-client" {
		path, steps = filepath.Dir(path), []string{"libexec", "agent-supervisor", "supervisor"}
	}
	var own, found syscall.Stat_t
	if err := syscall.Stat("/proc/self/exe", &own); err != nil {
		return "", err
	}
	// A client that was copied to a shared folder must not run what others put there.
	for _, step := range steps {
		path = filepath.Join(path, step)
		if err := syscall.Lstat(path, &found); err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		if !slices.Contains([]uint32{0, own.Uid, uint32(os.Geteuid())}, found.Uid) {
			return "", fmt.Errorf("%s belongs to uid %d, who is not you, root or the client's owner", path, found.Uid)
		}
	}
	// A link could lead back to the client, for ever.
	if found.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	return path, nil
}
