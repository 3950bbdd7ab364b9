package egress

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/pattern"
)

// What the egress process asks of the monitor about a connection.
var (
	// Programs says which programs hold it.
	Programs = link.Quick[Origin, Identity]{Name: "egress.programs"}
	// Permit waits for a person if it must, and a no is its error. It sends an open
	// Standing for a yes, and returns when the command ends. If the grant ends first it
	// sends a closed one, and the caller hangs up once the connections have ended.
	Permit = link.Method[Held, Standing, link.None]{Name: "egress.permit", Limit: 16 << 10}
)

// A Flow is the two ends of a connection in a sandbox. The zero value is none.
type Flow struct{ From, To netip.AddrPort }

// An Origin is a connection, and the command that Accepted named for it.
type Origin struct {
	Sandbox uint64
	Command string
	Flow    Flow
}

// An Identity has the files of the programs that hold a connection, and the names
// in the rules' programs that stand for all of them.
type Identity struct{ Files, Names []string }

// Identify returns an Identity with no more of the files than a person will read.
func Identify(files, names []string) Identity {
	const most, longest = 4, 512
	identity := Identity{Names: names}
	for _, file := range files[:min(len(files), most)] {
		identity.Files = append(identity.Files, strings.ToValidUTF8(file[:min(len(file), longest)], "\uFFFD"))
	}
	return identity
}

// A Subject is what one answer opens.
type Subject struct {
	Host     string
	Port     int
	Upstream string
}

// Held is a connection that needs an answer, with its request if it has one.
type Held struct {
	Origin
	Subject
	Method, Path string
}

// The most of a request that a person is shown.
const maxShownMethod, maxShownPath = 20, 200

// Check refuses what no proxy would send.
func (h Held) Check() error {
	if host, err := pattern.CleanHost(h.Host); err != nil || host != h.Host || h.Port < 1 || h.Port > 65535 {
		return errors.New("the question has no clean host and port")
	}
	if len(h.Method) > maxShownMethod+len("…") || len(h.Path) > maxShownPath+len("…") {
		return errors.New("the question has a text that is too long")
	}
	return nil
}

// A Standing says whether a Subject is open, and whether only under its rules.
type Standing struct{ Open, Listed bool }

// Asks reports whether an agent's configuration leaves a subject to a person. The
// rule is "" where that is because no rule names it.
func (s *Settings) Asks(agent string, subject Subject) (rule string, asks bool) {
	named := false
	for i, e := range s.Rules[agent] {
		if e.Port == subject.Port && pattern.HostCovers(e.Host, subject.Host) {
			if named = true; e.Asks() && e.Upstream == subject.Upstream {
				return "egress/" + strconv.Itoa(i+1), true
			}
		}
	}
	return "", !named && subject.Upstream == "" && slices.Contains(s.Asking, agent)
}

// MayAsk reports whether an agent, or with "" any, can have a connection held.
func (s *Settings) MayAsk(agent string) bool {
	for name, rules := range s.Rules {
		if (agent == "" || agent == name) && (slices.Contains(s.Asking, name) || slices.ContainsFunc(rules, config.Egress.Asks)) {
			return true
		}
	}
	return false
}
