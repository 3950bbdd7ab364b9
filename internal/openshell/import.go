package openshell

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/stricttoml"
)

// maxRules is what one agent may have.
const maxRules = 1000

// A Result is a whole configuration, for the default agent.
type Result struct {
	// Config is TOML, and has LeftOut in its comments.
	Config  string     `json:"config"`
	Rules   int        `json:"rules"`
	LeftOut []Omission `json:"left_out"`

	rules []namedRule
	noted map[Omission]bool
}

// An Omission is something in the original that the configuration lacks. Its texts
// are as the file has them, and must be escaped for showing.
type Omission struct {
	Where string `json:"where"`
	What  string `json:"what"`
}

type namedRule struct {
	policy string
	config.Egress
}

// Import reads a sandbox policy.
func Import(data []byte) (*Result, error) {
	doc, err := parse(data)
	if err != nil {
		return nil, err
	}
	r := &Result{LeftOut: []Omission{}, noted: map[Omission]bool{}}
	r.sandbox(doc)
	if err := r.network(doc); err != nil {
		return nil, err
	}
	if r.Rules = len(r.rules); r.Rules <= maxRules {
		r.Config = r.write(doc)
	}
	if r.Rules > maxRules || len(r.Config) > stricttoml.MaxSize {
		return nil, fault.Errorf("its configuration would have more than %d rules, or 1 MiB", maxRules).Hint("split the policy, with an agent for each part")
	}
	return r, nil
}

func (r *Result) omit(where, format string, args ...any) {
	if o := (Omission{where, fmt.Sprintf(format, args...)}); !r.noted[o] {
		r.noted[o], r.LeftOut = true, append(r.LeftOut, o)
	}
}

// sandbox notes all but the network's rules. A path there is of an image, so it
// never becomes a mount of the host's.
func (r *Result) sandbox(doc *document) {
	files := doc.Filesystem
	own := func(list []string, have ...string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(list), func(path string) bool { return slices.Contains(have, path) }), ", ")
	}
	if rest := own(files.ReadOnly, "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/proc", "/proc/self", "/dev/urandom"); rest != "" {
		r.omit("filesystem_policy.read_only", "%.1000s: these are an image's folders; mounts shows one of this machine's", rest)
	}
	if rest := own(files.ReadWrite, "/tmp", "/dev/null", "/sandbox"); rest != "" {
		r.omit("filesystem_policy.read_write", "%.1000s: only the workspace and /tmp can be written", rest)
	}
	if listed := slices.Concat(files.ReadOnly, files.ReadWrite); len(listed) > 0 && (!slices.Contains(listed, "/usr") || !slices.Contains(files.ReadWrite, "/tmp")) {
		r.omit("filesystem_policy", "its lack of /usr or of a writable /tmp: every sandbox reads the system's files, and has a /tmp of its own")
	}
	if doc.Process.User+doc.Process.Group != "" {
		r.omit("process", "run_as_user and run_as_group: commands run as uid and gid 1000, with no capabilities")
	}
	for _, name := range slices.Sorted(maps.Keys(doc.Middlewares)) {
		r.omit(fmt.Sprintf("network_middlewares.%.64s", name), "%.64s: there is no middleware", doc.Middlewares[name].Middleware)
	}
}

// write quotes as Go does, which is TOML too for the plain ASCII that a rule has.
func (r *Result) write(doc *document) string {
	var b strings.Builder
	b.WriteString("# Imported from an OpenShell policy.\n")
	if len(r.LeftOut) > 0 {
		b.WriteString("#\n# Not carried over:\n")
	}
	for _, o := range r.LeftOut {
		fmt.Fprintf(&b, "# - %s\n", escape.Line(o.Where+": "+o.What))
	}
	if !slices.Contains([]string{"", "best_effort"}, doc.Landlock.Compatibility) {
		b.WriteString("\nrequire = [\"landlock\"]\n")
	}
	b.WriteString("\n[agents.default]\npolicy = \"coding-agent\"   # OpenShell has no rules for commands\n")
	if doc.Filesystem.IncludeWorkdir || slices.Contains(doc.Filesystem.ReadWrite, "/sandbox") {
		b.WriteString("access = \"scratch\"        # /workspace is writable, and starts empty\n")
	}
	list := func(key string, values []string) {
		quoted := make([]string, len(values))
		for i, value := range values {
			quoted[i] = strconv.Quote(value)
		}
		if len(values) > 0 {
			fmt.Fprintf(&b, "%s = [%s]\n", key, strings.Join(quoted, ", "))
		}
	}
	for _, rule := range r.rules {
		if b.Len() > stricttoml.MaxSize {
			break // Import refuses it
		}
		fmt.Fprintf(&b, "\n[[agents.default.egress]]   # %s\nhost = %q\nport = %d\n", escape.Line(fmt.Sprintf("%.64s", rule.policy)), rule.Host, rule.Port)
		if rule.Protocol != "" {
			fmt.Fprintf(&b, "protocol = %q\n", rule.Protocol)
		}
		list("methods", rule.Methods)
		list("paths", rule.Paths)
		if rule.EncodedSlash != "" {
			fmt.Fprintf(&b, "encoded_slash = %q\n", rule.EncodedSlash)
		}
		list("programs", rule.Programs)
	}
	return b.String()
}
