package core

import (
	"fmt"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
)

// reserve counts the sandbox that a session is about to get against its person's quota.
func (p *Pipeline) reserve(s *session, cfg *config.Config, agent *config.Agent) error {
	owner := who.Caller(s.key)
	if person := cfg.PersonOf(owner); person.Quota != (config.Quota{}) {
		p.mu.Lock()
		defer p.mu.Unlock()
		sessions, memory := p.reservedBy(cfg, owner)
		const remedy = "; find one with `supervisor session list`, and end it with `supervisor session reset ID`"
		switch quota, key := person.Quota, "people."+person.Name+".quota."; {
		case quota.Sessions > 0 && sessions >= quota.Sessions:
			return &LimitError{key + "sessions", fmt.Sprintf("%s has reached the quota of %d sessions%s", person.Name, quota.Sessions, remedy)}
		case quota.Memory > 0 && agent.Limits.Memory > quota.Memory:
			return &LimitError{key + "memory", fmt.Sprintf("this agent's sandbox may use %v of memory, and the quota of %s is %v", agent.Limits.Memory, person.Name, quota.Memory)}
		case quota.Memory > 0 && memory+agent.Limits.Memory > quota.Memory:
			return &LimitError{key + "memory", fmt.Sprintf("the sessions of %s hold %v of a memory quota of %v, and this one needs %v (its agent's limits.memory)%s",
				person.Name, memory, quota.Memory, agent.Limits.Memory, remedy)}
		}
	}
	s.reserved.Store(int64(agent.Limits.Memory))
	return nil
}

// reservedBy sums the sandboxes of a caller's person. The caller holds p.mu.
func (p *Pipeline) reservedBy(cfg *config.Config, owner who.Caller) (sessions int, memory config.Size) {
	for key, s := range p.sessions {
		if reserved := s.reserved.Load(); reserved > 0 && cfg.SamePerson(owner, who.Caller(key)) {
			sessions, memory = sessions+1, memory+config.Size(reserved)
		}
	}
	return sessions, memory
}

// room returns how many more of an agent's sandboxes the owner's quota has room for, up to most.
func (p *Pipeline) room(cfg *config.Config, owner who.Caller, agent *config.Agent, most int) int {
	quota := cfg.PersonOf(owner).Quota
	if quota == (config.Quota{}) {
		return most
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	sessions, memory := p.reservedBy(cfg, owner)
	if quota.Sessions > 0 {
		most = min(most, quota.Sessions-sessions)
	}
	if quota.Memory > 0 {
		most = min(most, int((quota.Memory-memory)/agent.Limits.Memory))
	}
	return most
}
