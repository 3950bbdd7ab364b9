package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// Bounds on what is kept while reading a log of any size.
const (
	maxRemembered = 16 << 20 // bytes of commands
	maxFlips      = 1000
)

// A Flip is a past request that a change would decide differently.
type Flip struct {
	Agent   string          `json:"agent"`
	Command string          `json:"command"`
	From    policy.Decision `json:"from"`
	To      policy.Decision `json:"to"`
	Count   int             `json:"count"`
	Last    time.Time       `json:"last"`
}

// Replayed is the outcome of trying a change on the audit log.
type Replayed struct {
	// Requests counts those that were tried, and Flipped those that differ.
	Requests int `json:"requests"`
	Flipped  int `json:"flipped"`
	// Flips has the most frequent first. It lists at most 1,000 commands.
	Flips []Flip `json:"flips"`
}

// requests yields the record that holds the decision on each past request.
func requests(ctx context.Context, records iter.Seq2[audit.Record, error]) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) {
		for r, err := range records {
			if errors.Is(err, audit.ErrDamaged) {
				continue
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				yield(r, err)
				return
			}
			decided := r.Event == audit.EventStarted || r.Event == audit.EventDeclined ||
				r.Event == audit.EventDenied && (r.Layer == audit.LayerParser || r.Layer == audit.LayerPolicy) ||
				r.Event == audit.EventResult && r.Status == string(core.StatusNotFound)
			if decided && !r.Clipped && r.Command != "" && !yield(r, nil) {
				return
			}
		}
	}
}

// Replay decides each request in records under both configurations.
func Replay(ctx context.Context, records iter.Seq2[audit.Record, error], old, next *config.Config) (Replayed, error) {
	out := Replayed{Flips: []Flip{}}
	type request struct{ agent, tool, line string }
	decided, remembered, listed := map[request][2]policy.Decision{}, 0, map[request]int{}
	before, after := agentsOf(old), agentsOf(next)
	for r, err := range requests(ctx, records) {
		if err != nil {
			return out, err
		}
		key := request{r.Agent, r.Tool, lineOf(r)}
		if r.Parent != "" {
			key.line = fmt.Sprintf("%s %q %q", key.line, r.Programs, r.Detail)
		}
		pair, ok := decided[key]
		if !ok {
			if remembered += len(key.line) + 100; remembered > maxRemembered {
				decided, remembered = map[request][2]policy.Decision{}, 0
			}
			pair = [2]policy.Decision{decide(before(r.Agent), r), decide(after(r.Agent), r)}
			decided[key] = pair
		}
		if out.Requests++; pair[0] == pair[1] {
			continue
		}
		out.Flipped++
		if _, ok := listed[key]; !ok && len(out.Flips) < maxFlips {
			listed[key] = len(out.Flips)
			out.Flips = append(out.Flips, Flip{Agent: r.Agent, Command: r.Command[:min(len(r.Command), 1000)], From: pair[0], To: pair[1]})
		}
		if i, ok := listed[key]; ok {
			out.Flips[i].Count++
			out.Flips[i].Last = r.Time
		}
	}
	slices.SortStableFunc(out.Flips, func(a, b Flip) int { return b.Count - a.Count })
	return out, nil
}

// agentsOf looks up the agents that records name, and gives nil for one that is
// gone. A folder's agent has its default policy, as no record holds its preset.
func agentsOf(cfg *config.Config) func(name string) *config.Agent {
	const most = 256
	known := map[string]*config.Agent{}
	return func(name string) *config.Agent {
		if _, folder := config.SplitAgent(name); folder == "" {
			return cfg.Agents[name]
		}
		if _, ok := known[name]; !ok {
			if len(known) == most {
				clear(known)
			}
			agent, err := cfg.AgentOf(who.Caller{Agent: name})
			if err != nil {
				agent = nil
			}
			known[name] = agent
		}
		return known[name]
	}
}

// lineOf prefers a record's words to its line, since their patterns are expanded.
func lineOf(r audit.Record) string {
	if len(r.Stages) == 0 || r.Detail["shell"] != "" {
		return r.Command
	}
	var parts []string
	for _, argv := range r.Stages {
		words := make([]string, len(argv))
		for i, word := range argv {
			words[i] = quote(word)
		}
		parts = append(parts, strings.Join(words, " "))
	}
	return strings.Join(parts, " | ")
}

// quote writes a word for the policy's parser, which does not read the $'…' that
// escape.Shell uses for control characters.
func quote(word string) string {
	if escape.Shell([]string{word}) == word && !strings.Contains(word, "=") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func decide(agent *config.Agent, r audit.Record) policy.Decision {
	writes := r.Tool == config.ToolWriteFile || r.Tool == config.ToolEditFile
	switch tool := r.Tool; {
	case agent == nil || writes && !agent.Writable():
		return policy.Deny
	case writes:
		return agent.Policy.Write()
	case tool != "" && tool != config.ToolShell:
		return policy.Allow
	case r.Parent != "":
		return decideChild(agent, core.ChildOf(r))
	}
	return agent.Policy.DecideLine(lineOf(r), core.Environment(agent)).Decision
}

// decideChild also says what becomes of a child under a policy that checks none.
func decideChild(agent *config.Agent, child policy.Child) policy.Decision {
	env := core.Environment(agent)
	if agent.Policy.ChecksChildren() {
		return agent.Policy.DecideChild(child, env).Decision
	}
	if listed, all := agent.Policy.Children(env); all || slices.Contains(listed, child.Path) || slices.Contains(listed, child.File) {
		return policy.Allow
	}
	return policy.Deny
}
