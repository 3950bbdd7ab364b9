package core

import (
	"io"
	"regexp"
	"strings"
	"sync"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/kept"
	"agent-supervisor/internal/outcome"
)

// The outcome of a request is a package of its own, which a client can import alone.
type (
	// Status says how a request ended.
	Status = outcome.Status
	// Result is the outcome of a request.
	Result = outcome.Result
)

// The statuses.
const (
	StatusExited   = outcome.StatusExited
	StatusDenied   = outcome.StatusDenied
	StatusDeclined = outcome.StatusDeclined
	StatusNotFound = outcome.StatusNotFound
	StatusTimeout  = outcome.StatusTimeout
	StatusKilled   = outcome.StatusKilled
	StatusError    = outcome.StatusError
	StatusDetached = outcome.StatusDetached
)

// ExitFailure is the exit code for a failure of the supervisor itself.
const ExitFailure = outcome.ExitFailure

// notFound words the kernel's one error for a missing file and for a file
// whose interpreter is missing.
func notFound(program string, exists bool) string {
	if exists {
		return fault.Join(program+" is there, but the interpreter or link target that it names is not", "check its #! line, which must not end in CR, and where it links to")
	}
	return notInstalled(program)
}

func notInstalled(program string) string {
	switch {
	case strings.HasPrefix(program, "/"):
		return fault.Join(program+": no such file in the sandbox", "check the path")
	case strings.Contains(program, "/"):
		return fault.Join(program+": no such file", "check the path, which starts at the workspace")
	}
	return fault.Join(program+" is allowed but not installed", "install it, or bring it in with the agent's mounts and env.PATH")
}

const (
	excerptSize = 256
	// sampleSize exceeds excerptSize so that a secret which the excerpt's end
	// would cut is still recognised and redacted.
	sampleSize = 2048
	// tailSize leaves room for the summary that a build prints after its error.
	tailSize = 16 << 10
)

// A sample watches a command's output go by, for its record.
type sample struct {
	size, errSize    int64
	head             []byte // of both streams
	outTail, errTail tail
	// keep is the most of each stream that is kept beside the record.
	keep           int
	stdout, stderr *kept.Buffer
	stdin          *fed
}

// A tail keeps at least the last tailSize bytes of a stream.
type tail []byte

func (t *tail) add(p []byte) {
	if len(*t) > 2*tailSize {
		*t = append((*t)[:0], t.last(tailSize)...)
	}
	*t = append(*t, tail(p).last(tailSize)...)
}

func (t tail) last(n int) []byte { return t[max(0, len(t)-n):] }

type sampleWriter struct {
	sample *sample
	to     io.Writer
	stderr bool
}

func (w sampleWriter) Write(p []byte) (int, error) {
	s := w.sample
	s.size += int64(len(p))
	s.head = append(s.head, p[:min(len(p), sampleSize-len(s.head))]...)
	if s.size > excerptSize && s.keep > 0 && s.stdout == nil {
		s.beginKeeping()
	}
	last, buffer := &s.outTail, s.stdout
	if w.stderr {
		last, buffer, s.errSize = &s.errTail, s.stderr, s.errSize+int64(len(p))
	}
	if last.add(p); buffer != nil {
		buffer.Add(p)
	}
	if w.to == nil {
		return len(p), nil
	}
	return w.to.Write(p)
}

// mentions reports whether the end of either stream has a text.
func (s *sample) mentions(text string) bool {
	return strings.Contains(string(s.errTail), text) || strings.Contains(string(s.outTail), text)
}

var sandboxSymptom = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)read-only file system|permission denied|operation not permitted|network is unreachable|` +
		`could not resolve host|temporary failure in name resolution|name or service not known|connection refused|` +
		`couldn't connect to server|\bE(ROFS|ACCES|NETUNREACH|CONNREFUSED|AI_AGAIN)\b`)
})

// symptom returns the words on stderr that suggest the sandbox's doing, if any.
func (s *sample) symptom() string {
	if len(s.errTail) == 0 {
		return ""
	}
	return string(sandboxSymptom().Find(s.errTail.last(sampleSize)))
}
