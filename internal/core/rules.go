package core

import (
	"sync"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
)

// ruleHashes holds the hash of each agent's rules under one configuration.
type ruleHashes struct {
	mu     sync.Mutex
	hashes map[rulesKey]string
}

// A rulesKey has all on which an agent's rules depend. Those of a folder's agent
// depend on its preset, and on whether its person or route is held to the configured policy.
type rulesKey struct {
	agent          string
	here, other    bool
	preset, person string
}

// rulesOf returns the hash of the rules under which a caller's agent works, or "" if
// there is no such agent.
func (p *Pipeline) rulesOf(gen *generation, c who.Caller) string {
	base, folder := config.SplitAgent(c.Agent)
	if p.options.Rules == nil || base == "" {
		return ""
	}
	key := rulesKey{agent: base, here: folder != ""}
	if key.here {
		if key.person = gen.config.PersonOf(c).Name; c.Here != nil {
			key.preset, key.other = c.Here.Preset, c.Other
		}
	}
	known := &gen.rules
	known.mu.Lock()
	defer known.mu.Unlock()
	if hash, ok := known.hashes[key]; ok {
		return hash
	}
	agent, err := gen.config.AgentOf(c)
	if err != nil {
		return ""
	}
	if known.hashes == nil {
		known.hashes = map[rulesKey]string{}
	}
	known.hashes[key] = p.options.Rules(agent)
	return known.hashes[key]
}
