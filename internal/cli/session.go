package cli

import (
	"strings"

	"agent-supervisor/internal/escape"
)

// A Session is the one that a command line's flags choose.
type Session struct {
	Here                bool
	Config, Agent, Name string
}

// Chosen is this process's, set before anything is printed. Warn adds its flags to
// the verbs in a hint: typed without them, a suggested discard would drop another stage.
// So a name from a workspace belongs in the cause, where nothing is added to it.
var Chosen Session

func (s Session) addTo(hint string) string {
	const program = "supervisor "
	parts := strings.Split(hint, program)
	for i, part := range parts[1:] {
		group, rest, _ := strings.Cut(part, " ")
		after := strings.TrimLeft(rest, "abcdefghijklmnopqrstuvwxyz")
		verb, flags := strings.TrimSuffix(part, after), s
		switch {
		case verb == "policy show":
			flags = Session{Config: s.Config, Agent: s.Agent}
		case group != "workspace" && verb != "session reset":
			continue
		case strings.HasPrefix(after, " --session"):
			flags.Name = ""
		}
		parts[i+1] = verb + flags.String() + after
	}
	return strings.Join(parts, program)
}

// String returns the flags, each after a space.
func (s Session) String() (flags string) {
	if s.Config != "" {
		flags += " " + escape.Shell([]string{"--config", s.Config})
	}
	if s.Here {
		flags += " --here"
	}
	if s.Agent != "" {
		flags += " " + escape.Shell([]string{"--agent", s.Agent})
	}
	if s.Name != "" {
		flags += " " + escape.Shell([]string{"--session", s.Name})
	}
	return flags
}
