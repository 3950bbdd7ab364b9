package execs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// maxScripts is how many scripts the kernel lets lead to one another.
const maxScripts = 5

// Root is a sandbox's root folder, which nothing in it can change for another.
type Root struct {
	dir *os.File
	// The supervisor as root could read more than a command, whose uid is owner.
	privileged bool
	owner      int
}

// OpenRoot opens the root of the sandbox whose init has that pid.
func OpenRoot(pid int, privileged bool, owner int) (Root, error) {
	dir, err := os.OpenFile(proc(pid, "root"), unix.O_PATH, 0)
	return Root{dir, privileged, owner}, err
}

// Close releases the sandbox's mounts.
func (r Root) Close() { _ = r.dir.Close() }

// A Plan is what an exec would run. It keeps its files open, so that no other
// can take their inode numbers.
type Plan struct {
	Dir     string
	Chain   []Link
	Refusal string // why it could not be proved

	root Root
	name string // as the kernel passes it on
}

// A Link is one file of a Plan: a script, an ELF file, or what that loads.
type Link struct {
	Path, File string
	Argv       []string
	Loaded     bool

	fd   int
	stat unix.Stat_t
}

// Close closes the plan's files.
func (p *Plan) Close() {
	for _, link := range p.Chain {
		wire.Close(link.fd)
	}
}

// Plan works out what a thread's request would run. An error is the one that
// the kernel would give.
func (r Root) Plan(thread int, request Request) (*Plan, unix.Errno) {
	dir, err := os.Readlink(proc(thread, "cwd"))
	if err != nil {
		return nil, errnoOf(err)
	}
	p := &Plan{Dir: dir, root: r, name: request.Path}
	path := p.absolute(request.Path)
	switch {
	case request.Flags&^(unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW) != 0:
		return nil, unix.EINVAL
	case request.Path == "" && (request.Flags&unix.AT_EMPTY_PATH == 0 || request.Dir == unix.AT_FDCWD):
		return nil, unix.ENOENT
	case request.Dir != unix.AT_FDCWD && path != request.Path:
		if p.name = "/dev/fd/" + strconv.Itoa(request.Dir); request.Path != "" {
			p.name += "/" + request.Path
		}
		path = p.name
	}
	if err := p.follow(thread, path, request.Argv); err != nil {
		p.Close()
		return nil, errnoOf(err)
	}
	return p, 0
}

func (p *Plan) absolute(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return strings.TrimSuffix(p.Dir, "/") + "/" + path
}

// follow adds a file to the chain, and all that it leads to.
func (p *Plan) follow(thread int, path string, argv []string) error {
	for name := p.name; len(p.Chain) <= maxScripts; path = p.absolute(name) {
		link, err := p.add(thread, Link{Path: path, Argv: argv})
		if err != nil {
			return err
		}
		if mode := link.stat.Mode; mode&0o111 == 0 || p.root.privileged && int(link.stat.Uid) != p.root.owner && mode&0o001 == 0 {
			return unix.EACCES
		}
		head, err := p.root.head(link)
		switch {
		case errors.Is(err, unix.EACCES):
			p.Refusal = "a program that cannot be read cannot be checked"
			return nil
		case err != nil:
			return err
		case string(head[:4]) == "\x7fELF" && isLoader(link.File):
			return p.addLoaded(thread, argv)
		case string(head[:4]) == "\x7fELF":
			return nil
		}
		words := interpreter(head)
		if words == nil {
			return unix.ENOEXEC
		}
		argv, name = append(append(words, name), argv[1:]...), words[0]
	}
	return unix.ELOOP
}

func (p *Plan) addLoaded(thread int, argv []string) error {
	name, words, err := loaded(argv)
	if err != nil {
		p.Refusal = err.Error()
	}
	if name == "" {
		return nil
	}
	_, err = p.add(thread, Link{Path: p.absolute(name), Argv: words, Loaded: true})
	return err
}

func (p *Plan) add(thread int, link Link) (_ *Link, err error) {
	if link.fd, err = p.root.open(thread, link.Path); err != nil {
		return nil, err
	}
	link.File, err = os.Readlink(ownFD(link.fd))
	if err = cmp.Or(err, unix.Fstat(link.fd, &link.stat)); err == nil && link.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = unix.EACCES
	}
	p.Chain = append(p.Chain, link)
	return &p.Chain[len(p.Chain)-1], err
}

// open finds a file as the thread would, and has no effect on it. Of the links
// in /proc it follows only one that the path starts with.
func (r Root) open(thread int, path string) (int, error) {
	const flags = unix.O_PATH | unix.O_CLOEXEC
	if process, link, rest := splitProc(path); link != "" {
		from, magic := unix.AT_FDCWD, proc(thread, link)
		if process != "" {
			from, magic = int(r.dir.Fd()), "proc/"+process+"/"+link
		}
		fd, err := unix.Openat(from, magic, flags, 0)
		if err != nil || rest == "" {
			return fd, err
		}
		defer wire.Close(fd)
		dir, err := os.Readlink(ownFD(fd))
		if err != nil {
			return -1, err
		}
		path = dir + rest
	}
	how := unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	for tries := 1; ; tries++ {
		// Any rename on the machine can upset a walk through "..".
		if fd, err := unix.Openat2(int(r.dir.Fd()), path, &how); !errors.Is(err, unix.EAGAIN) || tries == 64 {
			return fd, err
		}
	}
}

// splitProc splits a path that starts with one of a process's links, such as
// /proc/self/exe or /dev/fd/3. The process is "" for the caller's own.
func splitProc(path string) (process, link, rest string) {
	if fd, ok := strings.CutPrefix(path, "/dev/fd/"); ok {
		path = "/proc/self/fd/" + fd
	}
	parts := strings.SplitN(path, "/", 6)
	if len(parts) < 4 || parts[1] != "proc" {
		return "", "", ""
	}
	if process = parts[2]; process == "self" || process == "thread-self" {
		process = ""
	} else if !isNumber(process) {
		return "", "", ""
	}
	switch link = parts[3]; {
	case link == "fd" && len(parts) > 4 && isNumber(parts[4]):
		link += "/" + parts[4]
	case link != "exe" && link != "cwd" && link != "root":
		return "", "", ""
	}
	return process, link, path[len("/proc/"+parts[2]+"/"+link):]
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

// head returns as much of a file as the kernel tells its kind by.
func (r Root) head(link *Link) (head [headSize]byte, err error) {
	if r.privileged && int(link.stat.Uid) != r.owner && link.stat.Mode&0o004 == 0 {
		return head, unix.EACCES
	}
	fd, err := unix.Open(ownFD(link.fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return head, err
	}
	defer wire.Close(fd)
	_, err = unix.Pread(fd, head[:], 0)
	return head, err
}

func proc(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

func ownFD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func errnoOf(err error) unix.Errno {
	errno, _ := errors.AsType[unix.Errno](err)
	return cmp.Or(errno, unix.EACCES)
}
