package execs

import (
	"errors"
	"path"
	"slices"
	"strings"
)

// headSize is the kernel's BINPRM_BUF_SIZE.
const headSize = 256

// interpreter returns the program of a "#!" line and its one argument, if any,
// as Linux reads them. It returns nil for what is no script.
func interpreter(head [headSize]byte) []string {
	const blank = " \t"
	line, ok := strings.CutPrefix(string(head[:]), "#!")
	if !ok {
		return nil
	}
	if end := strings.IndexAny(line, "\n\x00"); end >= 0 && line[end] == '\n' {
		line = line[:end]
	} else if strings.ContainsAny(strings.TrimLeft(line, blank), blank+"\x00") {
		line = line[:len(line)-1]
	} else {
		return nil // the name may be cut off
	}
	line, _, _ = strings.Cut(strings.Trim(line, blank), "\x00")
	switch end := strings.IndexAny(line, blank); {
	case line == "":
		return nil
	case end < 0:
		return []string{line}
	default:
		return []string{line[:end], strings.TrimLeft(line[end:], blank)}
	}
}

// isLoader knows glibc's and musl's ELF loaders by the names of their files.
func isLoader(file string) bool {
	name := path.Base(file)
	return (strings.HasPrefix(name, "ld-") || strings.HasPrefix(name, "ld.")) && strings.Contains(name, ".so") ||
		name == "libc.so" && strings.Contains(file, "musl")
}

// loaded returns the program that a loader with these words runs, and the words
// of that. The name is "" if it only prints.
func loaded(argv []string) (name string, words []string, err error) {
	var told []string
	for args := argv[1:]; len(args) > 0; args = args[1:] {
		switch option := args[0]; option {
		case "--list", "--verify", "--version", "--help", "--list-tunables", "--list-diagnostics":
			return "", nil, nil
		case "--inhibit-cache":
		case "--argv0", "--library-path", "--inhibit-rpath", "--preload", "--glibc-hwcaps-prepend", "--glibc-hwcaps-mask":
			if args = args[1:]; len(args) == 0 {
				return "", nil, nil
			} else if option == "--argv0" {
				told = args[:1]
			}
		default:
			if strings.HasPrefix(option, "-") || !strings.Contains(option, "/") {
				return "", nil, errors.New("what the ELF loader would run cannot be told from its words; run the program itself")
			}
			if told == nil {
				told = args[:1]
			}
			return option, slices.Concat(told, args[1:]), nil
		}
	}
	return "", nil, nil
}
