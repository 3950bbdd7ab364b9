package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/pattern"
)

// maxHosts bounds the hosts that are counted, since a sandbox can make up any number.
const maxHosts = 100_000

// A HostSuggestion is a host that a person has opened, or that was often refused.
type HostSuggestion struct {
	Host     string `json:"host"`
	Port     int    `json:"port"`
	Upstream string `json:"upstream,omitempty"`
	Denied   int    `json:"denied"`
	Approved int    `json:"approved"`
	// Decision is "allow" for one that was approved, and otherwise "ask".
	Decision string `json:"decision"`
	// Skipped says why there is no rule for the host after all.
	Skipped string `json:"skipped,omitempty"`

	rules []config.Egress
}

// AddHosts suggests egress rules for an agent, and for the folders that start from it.
// They belong in the configuration, so the policy has them only as a comment.
func (s *Suggested) AddHosts(ctx context.Context, records iter.Seq2[audit.Record, error], agent *config.Agent, least int) error {
	seen, err := tallyHosts(ctx, records, agent.Name)
	if err != nil {
		return err
	}
	s.Hosts = []*HostSuggestion{}
	for _, key := range slices.Sorted(maps.Keys(seen)) {
		if h := seen[key]; h.judge(agent, least) {
			s.Hosts = append(s.Hosts, h)
		}
	}
	slices.SortStableFunc(s.Hosts, func(a, b *HostSuggestion) int { return cmp.Or(b.Approved-a.Approved, b.Denied-a.Denied) })
	s.Hosts = s.Hosts[:min(len(s.Hosts), maxSuggestions)]
	if s.EgressTOML = renderHosts(agent.Name, s.Hosts); s.EgressTOML != "" {
		s.TOML += "\n# For the configuration, as printed by: supervisor policy suggest --network\n"
		for line := range strings.Lines(s.EgressTOML) {
			s.TOML += strings.TrimSpace("# "+strings.TrimPrefix(line, "# ")) + "\n"
		}
	}
	return nil
}

func tallyHosts(ctx context.Context, records iter.Seq2[audit.Record, error], agent string) (map[string]*HostSuggestion, error) {
	seen := map[string]*HostSuggestion{}
	for r, err := range records {
		if errors.Is(err, audit.ErrDamaged) {
			continue
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		base, _ := config.SplitAgent(r.Agent)
		answer := r.Event == audit.EventApproval
		if base != agent || !answer && (r.Event != audit.EventEgress || r.Decision != "deny") {
			continue
		}
		host, err := pattern.CleanHost(r.Detail["host"])
		port, _ := strconv.ParseUint(r.Detail["port"], 10, 16)
		if err != nil || port == 0 {
			continue
		}
		key := fmt.Sprint(host, " ", port, " ", r.Detail["upstream"])
		if seen[key] == nil && (answer || len(seen) < maxHosts) {
			seen[key] = &HostSuggestion{Host: host, Port: int(port), Upstream: r.Detail["upstream"]}
		}
		if h := seen[key]; h != nil {
			h.count(r)
		}
	}
	return seen, nil
}

// count lets a person's latest word stand.
func (h *HostSuggestion) count(r audit.Record) {
	switch {
	case r.Status == "approved":
		h.Approved, h.Skipped = h.Approved+1, ""
	case r.Event == audit.EventApproval && r.Approver != "":
		h.Skipped = "a person has since " + r.Status + " it"
	case r.Rule == "egress/address":
		h.Skipped = "it has a private address, which only a rule with upstream reaches"
	case r.Rule == "egress/host":
		h.Denied++
	}
}

// judge fills in the rules, and reports whether the host still needs any.
func (h *HostSuggestion) judge(agent *config.Agent, least int) bool {
	named := false
	for _, rule := range agent.Egress {
		if rule.Port != h.Port || !pattern.HostCovers(rule.Host, h.Host) {
			continue
		}
		named = true
		asks := rule.Asks() && rule.Upstream == h.Upstream
		if rule.Host, rule.Decision = h.Host, ""; asks && h.Approved > 0 && !covered(rule, agent.Egress) {
			h.rules = append(h.rules, rule)
		}
	}
	h.Decision = "allow"
	protocol := ""
	if h.Port == config.SSHPort {
		protocol = "tcp"
	}
	switch {
	case named || h.Upstream != "":
	case h.Approved > 0:
		h.rules = []config.Egress{{Host: h.Host, Port: h.Port, Protocol: protocol}}
	case h.Denied >= least && agent.Network != config.NetworkAsk:
		// A model can be talked into repeating any name, so a person still has a say.
		h.Decision, h.rules = "ask", []config.Egress{{Host: h.Host, Port: h.Port, Protocol: protocol, Decision: "ask"}}
	}
	return h.rules != nil
}

func renderHosts(agent string, found []*HostSuggestion) string {
	var b strings.Builder
	if strings.Contains(agent, ".") {
		agent = tomlString(agent)
	}
	for _, h := range found {
		history := fmt.Sprintf("approved %d times", h.Approved)
		if h.Approved == 0 {
			history = fmt.Sprintf("denied %d times", h.Denied)
		}
		if h.Skipped != "" {
			fmt.Fprintf(&b, "\n# No rule for %s, port %d (%s): %s.\n", h.Host, h.Port, history, h.Skipped)
			continue
		}
		for _, r := range h.rules {
			fmt.Fprintf(&b, "\n[[agents.%s.egress]] # %s\nhost = %s\nport = %d\n", agent, history, tomlString(r.Host), r.Port)
			for _, pair := range [][2]string{
				{"protocol", tomlString(r.Protocol)}, {"methods", tomlStrings(r.Methods)}, {"paths", tomlStrings(r.Paths)},
				{"programs", tomlStrings(r.Programs)}, {"upstream", tomlString(r.Upstream)}, {"ca_file", tomlString(r.CAFile)},
				{"decision", tomlString(r.Decision)}, {"encoded_slash", tomlString(r.EncodedSlash)},
			} {
				if pair[1] != "[]" && pair[1] != `""` {
					fmt.Fprintf(&b, "%s = %s\n", pair[0], pair[1])
				}
			}
		}
	}
	return b.String()
}
