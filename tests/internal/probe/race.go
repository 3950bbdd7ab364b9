package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// race has children execute a program that exits with 0, while each tries to
// turn it into one that exits with 1. Its argument is how, and how often. It
// prints how many ran the first, ran the second, were refused, and were killed.
func race(arg string) error {
	how, count, _ := strings.Cut(arg, " ")
	_ = errors.Join(os.Symlink("/usr/bin/true", "/tmp/t"), os.Symlink("/usr/bin/false", "/tmp/f"), point("/tmp/t")) // they may be there
	if how == "loader" {                                                                                            // no thread of the child lives to see the loader open its program
		go flip(swap)
	}
	ends := map[int]int{}
	for range number(count) {
		cmd := child("raced " + how)
		if err := cmd.Run(); cmd.ProcessState == nil {
			return err
		}
		ends[cmd.ProcessState.ExitCode()]++
	}
	fmt.Print(ends[0], ends[1], ends[126], ends[-1], " ")
	return nil
}

func raced(how string) error {
	path, words := []byte("/tmp/link\x00"), []string{"x"}
	change := swap
	var argv []*byte
	switch how {
	case "words":
		path, words = []byte("/usr/bin/test\x00"), []string{"test", "a", "=", "a"}
		change = func(bad bool) { *argv[1] = map[bool]byte{false: 'a', true: 'b'}[bad] }
	case "path":
		path = []byte("/tmp/t\x00")
		change = func(bad bool) { path[5] = map[bool]byte{false: 't', true: 'f'}[bad] }
	case "loader":
		loaders, _ := filepath.Glob("/lib*/ld-linux-[xa]*.so.*")
		if len(loaders) == 0 {
			return exec.ErrNotFound
		}
		path, words, change = []byte(loaders[0]+"\x00"), []string{"ld.so", "/tmp/link"}, func(bool) {}
	}
	for _, word := range words {
		argv = append(argv, &[]byte(word + "\x00")[0])
	}
	argv = append(argv, nil)
	change(false)
	started := make(chan struct{})
	go func() {
		close(started)
		flip(change)
	}()
	<-started
	_, _, _ = unix.Syscall(unix.SYS_EXECVE, uintptr(unsafe.Pointer(&path[0])), uintptr(unsafe.Pointer(&argv[0])), 0)
	os.Exit(126)
	return nil
}

// flip sleeps between changes, so that it gets its turn on a single processor too.
func flip(change func(bad bool)) {
	for bad := true; ; bad = !bad {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: rand.Int64N(300_000)}, nil)
		change(bad)
	}
}

func swap(bad bool) { _ = point(map[bool]string{false: "/tmp/t", true: "/tmp/f"}[bad]) }

func point(target string) error {
	_ = os.Remove("/tmp/next") // a child may have died before its rename
	return errors.Join(os.Symlink(target, "/tmp/next"), os.Rename("/tmp/next", "/tmp/link"))
}
