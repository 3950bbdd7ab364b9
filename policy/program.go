package policy

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	workspace  = "/workspace"
	anyProgram = "*"
)

var (
	systemFolders = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	// A model may have chosen what a file in one of these holds, so its name
	// says nothing.
	untrustedFolders = []string{workspace, "/tmp", "/dev/shm", "/inbox", "/home/kept"}
)

// A program is the first word of a command, resolved.
type program struct {
	// path is the file that would run; "" if there is none.
	path string
	// name is the file's name, if that says what the file is.
	name string
	// installed reports that the bare name stands for this very file.
	installed bool
	// workspace is as in Environment.
	workspace string
}

func resolve(word string, env Environment) program {
	name := word[strings.LastIndexByte(word, '/')+1:]
	if name == "" || name == "." || name == ".." {
		return program{}
	}
	found, ok := env.lookPath(name)
	if !ok {
		found = ""
	}
	prog := program{path: found, name: name, installed: true, workspace: env.Workspace}
	if name != word {
		// The cleaned path is also the one that runs, so a link before a ".."
		// cannot lead anywhere else.
		prog.path = absoluteFrom(cmp.Or(env.Dir, env.Workspace, workspace), word)
		prog.installed = sameFile(prog.path, found) || !ok && slices.Contains(systemFolders, path.Dir(prog.path))
	}
	if file := prog.logical(prog.path); untrusted(file) && !env.mounted(file) {
		return program{path: prog.path, workspace: env.Workspace}
	}
	return prog
}

// logical spells a path as it would be with the workspace at /workspace. So a
// rule for a folder above the workspace's own path does not reach into it.
func (p program) logical(file string) string {
	if p.workspace != "" && strings.HasPrefix(file+"/", p.workspace+"/") {
		return workspace + file[len(p.workspace):]
	}
	return file
}

func lookInSystemFolders(name string) (string, bool) {
	for _, dir := range systemFolders {
		file := dir + "/" + name
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return file, true
		}
	}
	return "", false
}

// is reports whether a rule's program stands for p.
func (p program) is(pattern string) bool {
	if pattern == anyProgram {
		return true
	}
	if dir, ok := folderOf(pattern); ok {
		return beneath(p.logical(p.path), p.logical(dir))
	}
	if isPath(pattern) {
		return sameFile(p.logical(p.path), p.logical(absolute(pattern)))
	}
	return p.installed && p.name == pattern
}

// resembles is true as well for another copy of a named program. That is
// enough for a rule to restrict p, though not to admit it.
func (p program) resembles(pattern string) bool { return p.name == pattern || p.is(pattern) }

func isPath(pattern string) bool { return strings.Contains(pattern, "/") }

// folderOf returns the folder of a pattern such as "./bin/*".
func folderOf(pattern string) (string, bool) {
	if !strings.HasSuffix(pattern, "/*") {
		return "", false
	}
	return absolute(strings.TrimSuffix(pattern, "*")), true
}

func absolute(file string) string { return absoluteFrom(workspace, file) }

func absoluteFrom(dir, file string) string {
	if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join(dir, file)
}

func untrusted(file string) bool {
	return slices.ContainsFunc(untrustedFolders, func(dir string) bool { return beneath(file, dir) })
}

func sameFile(a, b string) bool { return merged(a) == merged(b) }

func beneath(file, dir string) bool {
	return strings.HasPrefix(merged(file), strings.TrimSuffix(merged(dir), "/")+"/")
}

// merged spells a path as on a system whose /bin and /sbin are links into /usr.
func merged(file string) string {
	for _, dir := range []string{"/bin", "/sbin"} {
		if rest, ok := strings.CutPrefix(file, dir); ok && (rest == "" || rest[0] == '/') {
			return "/usr" + file
		}
	}
	return file
}
