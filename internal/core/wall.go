package core

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/links"
	"agent-supervisor/internal/who"
)

// settingKey names one of an agent's keys as its operator would write it.
func settingKey(agent, key string) string {
	base, folder := config.SplitAgent(agent)
	if folder != "" && (key == "mounts" || key == "reveal" || key == "policy") { // --here does not take these over
		return key + " of an agent for this folder (supervisor init --preset develop)"
	}
	return "agents." + base + "." + key
}

const (
	workspaceInside = config.WorkspacePath
	// A command writes the output, so these bound the work that it can cause.
	maxWallLookups = 16
	maxWallLine    = 1024
)

// A failure is a command that ended badly. The kernel does not say which wall it
// met, if any, so that is inferred from the end of its output.
type failure struct {
	agent     *config.Agent
	hostTrust bool
	ran       runner.Result
	// lines has the last of stderr first, and then the last of stdout.
	lines   []string
	inside  func(path string) bool
	lookups int
}

var terminalCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`) })

// inferWall returns one line that names the wall which probably stopped a
// command and the key that moves it, or "".
func (a *attempt) inferWall(ctx context.Context, agent *config.Agent, box *liveBox, ran runner.Result, output *sample) string {
	f := failure{
		agent: agent, hostTrust: a.caller.Trust == who.HostTrust && a.caller.Peer == nil, ran: ran,
		inside: func(path string) bool { return existsInside(ctx, box, path) },
	}
	text := string(output.outTail.last(tailSize)) + "\n" + string(output.errTail.last(tailSize))
	if strings.Contains(text, "\x1b") {
		text = terminalCodes().ReplaceAllString(text, "")
	}
	for line := range strings.Lines(text) {
		f.lines = append(f.lines, strings.TrimSpace(line[max(0, len(line)-maxWallLine):]))
	}
	slices.Reverse(f.lines)
	// The surest signs come first.
	for _, wall := range []func() string{f.tracing, f.fullTmp, f.readOnly, f.forks, f.child, f.network, f.missingFile, f.systemCall} {
		if found := wall(); found != "" {
			return escape.Line("probably stopped by the sandbox: " + found)
		}
	}
	return ""
}

func (f *failure) key(name string) string { return settingKey(f.agent.Name, name) }

// saying returns the lines with one of the phrases, which are in lower case
// unless they are the names of errors.
func (f *failure) saying(phrases ...string) (lines []string) {
	for _, line := range f.lines {
		lower := strings.ToLower(line)
		if slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(lower, p) || strings.Contains(line, p) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (f *failure) mayLookUp() bool {
	f.lookups++
	return f.lookups <= maxWallLookups
}

var quotedOrPlain = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`'/[^']*'|"/[^"]*"|‘/[^’]*’|[^\s:,;()<>\[\]'"‘’` + "`]+")
})

// wordsOf splits a message into what may be names of files, without the program
// that begins one such as "/bin/sh: 1: …".
func wordsOf(line string) []string {
	if first, rest, _ := strings.Cut(line, ": "); strings.Contains(rest, ": ") && !strings.Contains(first, " ") {
		line = rest
	}
	words := quotedOrPlain().FindAllString(line, -1)
	for i, word := range words {
		words[i] = strings.TrimRight(strings.Trim(word, `'"‘’`), ".")
	}
	return words
}

func (f *failure) tracing() string {
	for _, call := range []string{"ptrace", "process_vm_readv", "process_vm_writev"} {
		if f.ran.Refused[call] > 0 {
			return fmt.Sprintf("%s is refused; set %s = true", call, f.key("debug"))
		}
	}
	return ""
}

func (f *failure) fullTmp() string {
	for _, line := range f.saying("no space left on device", "ENOSPC") {
		// /dev/full and inotify's limit on watches give the same error.
		if !strings.Contains(line, "/dev/") && !strings.Contains(line, "watch") {
			return fmt.Sprintf("/tmp is full at %v; raise %s", f.agent.Limits.Tmp, f.key("limits.tmp"))
		}
	}
	return ""
}

func (f *failure) readOnly() string {
	for _, line := range f.saying("read-only file system", "EROFS") {
		file := workspaceInside
		for _, word := range wordsOf(line) {
			if path.IsAbs(word) {
				file = path.Clean(word) // the last is the target of a copy
			}
		}
		for _, m := range f.agent.Mounts {
			if config.Inside(file, m.Target) {
				return fmt.Sprintf("%s is read-only, like all of %s; write in /tmp or a staged workspace", m.Target, f.key("mounts"))
			}
		}
		switch {
		case !f.inWorkspace(file):
			return fmt.Sprintf("%.200s is among the system's files, which no key makes writable; write in /tmp or a staged workspace", file)
		case f.agent.Workspace == "" && !f.agent.Writable():
			return fmt.Sprintf("there is no workspace to write in; set %s, and %s = \"staged\"", f.key("workspace"), f.key("access"))
		case f.agent.Access == config.ReadOnly:
			return fmt.Sprintf("the workspace is read-only; set %s = \"staged\"", f.key("access"))
		}
	}
	return ""
}

func (f *failure) inWorkspace(file string) bool {
	return config.Inside(file, workspaceInside) || f.agent.Workspace != "" && config.Inside(file, f.agent.Workspace)
}

// forks covers a sandbox with no cgroup, in which nothing counts refused forks.
func (f *failure) forks() string {
	if f.saying("cannot fork", "can't fork", "fork: retry", "fork: resource temporarily unavailable", "can't start new thread",
		"pthread_create failed", "unable to create native thread", "failed to create new os thread") == nil {
		return ""
	}
	return fmt.Sprintf("it may have %d processes and threads; raise %s", f.agent.Limits.Pids, f.key("limits.pids"))
}

// deniedName finds the name in "NAME: Permission denied", in Python's
// "Permission denied: 'NAME'" and in Node's "spawn NAME EACCES".
var deniedName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`([^\s'"‘’]+)['"’]?: (?:execv?p?: )?[Pp]ermission denied|Permission denied: '([^']+)'|spawn(?:Sync)? (\S+) EACCES`)
})

func (f *failure) child() string {
	lines := f.saying("permission denied", "EACCES")
	if lines == nil {
		return ""
	}
	listed, unrestricted := f.agent.Policy.Children(Environment(f.agent))
	for _, line := range lines {
		match := deniedName().FindStringSubmatch(line)
		if unrestricted || match == nil || !f.mayLookUp() {
			continue
		}
		name := cmp.Or(match[1:]...)
		file := f.program(name)
		if file != "" && !slices.ContainsFunc(listed, func(entry string) bool { return config.Inside(usrMerged(file), usrMerged(entry)) }) {
			return fmt.Sprintf("%.200s is not among the programs that a command may start; add it to children in the policy (%s)", name, f.key("policy"))
		}
	}
	return ""
}

// program returns the file that a name would execute, or "" if it is no program.
func (f *failure) program(name string) string {
	const cannotExecute = 126 // what a shell exits with
	files := []string{name}
	if !strings.Contains(name, "/") {
		files = nil
		for folder := range strings.SplitSeq(f.agent.Env["PATH"]+":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", ":") {
			files = append(files, path.Join(folder, name))
		}
	} else if f.ran.ExitCode == cannotExecute {
		return absoluteInside(name)
	}
	for _, file := range files {
		if isProgram(hostPath(f.agent, "", path.Clean(file))) {
			return file
		}
	}
	return ""
}

func usrMerged(file string) string {
	if config.Inside(file, "/bin") || config.Inside(file, "/sbin") {
		return "/usr" + file
	}
	return file
}

func absoluteInside(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(workspaceInside, name)
}

// network leaves out "connection refused", which loopback gives on a host too.
func (f *failure) network() string {
	switch {
	case f.saying("network is unreachable", "could not resolve host", "temporary failure in name resolution", "name or service not known",
		"failed to lookup address", "dial tcp: lookup ", "unknownhostexception", "ENETUNREACH", "EAI_AGAIN", "getaddrinfo ENOTFOUND",
		"tunnel failed, response 403", "tunnel connection failed: 403") == nil:
		return ""
	case !f.agent.HasNetwork():
		return "it has no network; list the host in " + f.key("egress")
	}
	const more = "; `supervisor audit denials` has the reason"
	if f.agent.Network == config.NetworkAsk {
		return "it reaches only what a person approves, and what is allowed in " + f.key("egress") + more
	}
	return "it reaches only what is allowed in " + f.key("egress") + more
}

func (f *failure) missingFile() string {
	for _, line := range f.saying("no such file", "not found", "ENOENT", "cannot open", "can't open", "cannot find", "could not find", "does not exist") {
		for _, word := range wordsOf(line) {
			if found := cmp.Or(f.hidden(word), f.onlyOnHost(word)); found != "" {
				return found
			}
		}
	}
	return ""
}

// hidden looks at the host only for a caller at host trust. Any other learns no
// more than that the name is among the hidden ones.
func (f *failure) hidden(name string) string {
	file := absoluteInside(name)
	pattern := hidingPattern(f.agent.Hidden(), file)
	if pattern == "" {
		return ""
	}
	var onHost string
	if f.agent.Workspace != "" && f.inWorkspace(file) {
		onHost = file
		if config.Inside(file, workspaceInside) {
			onHost = f.agent.Workspace + strings.TrimPrefix(file, workspaceInside)
		}
	} else if slices.ContainsFunc(f.agent.Mounts, func(m config.Mount) bool { return config.Inside(file, m.Target) }) {
		onHost = hostPath(f.agent, "", file)
	}
	switch {
	case onHost == "" || !f.mayLookUp() || f.hostTrust && !existsOnHost(onHost) || f.inside(name):
		return ""
	case slices.Contains(f.agent.Hide, pattern):
		return fmt.Sprintf("%.200s is hidden; take %q out of %s", name, pattern, f.key("hide"))
	}
	return fmt.Sprintf("%.200s is hidden as a secret; add %q to %s", name, pattern, f.key("reveal"))
}

// hidingPattern returns the pattern that matches a file or a folder above it.
func hidingPattern(patterns []string, file string) string {
	parts := strings.Split(file, "/")
	for _, pattern := range patterns {
		plain := strings.Trim(path.Clean(pattern), "/")
		for start, end := 1, strings.Count(plain, "/")+2; end <= len(parts); start, end = start+1, end+1 {
			if matched, _ := path.Match(plain, strings.Join(parts[start:end], "/")); matched {
				return pattern
			}
		}
	}
	return ""
}

func existsOnHost(file string) bool {
	_, err := links.Look(file)
	return err == nil
}

// onlyOnHost is for host trust alone: a command can print any path, so for
// anybody else it would be a way to probe the host.
func (f *failure) onlyOnHost(name string) string {
	file := path.Clean(name)
	// No mount can show these.
	own := slices.ContainsFunc([]string{"/proc", "/sys", "/dev", workspaceInside}, func(folder string) bool { return config.Inside(file, folder) })
	switch {
	case !f.hostTrust || !path.IsAbs(file) || own || !f.mayLookUp() || !existsOnHost(file) || f.inside(file):
		return ""
	case config.Inside(file, "/etc"):
		return fmt.Sprintf("%.200s is on the host but not inside; add it to %s", file, f.key("etc"))
	case !f.inWorkspace(file):
		return fmt.Sprintf("%.200s is on the host but not inside; add its folder to %s", file, f.key("mounts"))
	case !f.inside(f.agent.Workspace):
		return fmt.Sprintf("the workspace is at %s, and not at its path on the host; set %s = true", workspaceInside, f.key("same_path"))
	}
	return ""
}

func (f *failure) systemCall() string {
	// Runtimes and libraries try these, and do without.
	probes := strings.Fields("io_uring_ futex_ syscall_ userfaultfd cachestat statmount listmount mseal memfd_secret process_madvise " +
		"move_pages migrate_pages set_mempolicy_home_node getxattrat setxattrat listxattrat removexattrat")
	// These are tried too, so they count only if the command complained.
	doubtful := strings.Fields("socket keyctl add_key request_key perf_event_open bpf personality prlimit64 kcmp")
	complained := f.saying("not permitted", "EPERM") != nil
	for _, call := range slices.Sorted(maps.Keys(f.ran.Refused)) {
		if !slices.ContainsFunc(probes, func(probe string) bool { return strings.HasPrefix(call, probe) }) && (complained || !slices.Contains(doubtful, call)) {
			return "the system call " + call + " is refused, and no key allows it"
		}
	}
	return ""
}
