package core

import (
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// RuleRole is the rule of a refusal by [people].
const RuleRole = "people/role"

var errPersonNarrowed = fault.New("the configuration removed the person who asked, or narrowed their role or agents").Hint("ask an operator")

// NamePeople fills in who is behind a record's sender and its approver, where it does not say.
func NamePeople(cfg *config.Config, r audit.Record) audit.Record {
	if cfg.People == nil {
		return r
	}
	if r.Person == "" {
		r.Person = cfg.PersonOf(who.Caller{Channel: r.Channel, Sender: r.Sender}).Name
	}
	if by := who.ParseFrom(r.Approver); by.Sender != "" && r.ApprovedBy == "" {
		r.ApprovedBy = cfg.PersonOf(by).Name
	}
	return r
}

// LacksAgent words the refusal of an agent that is not among a person's.
func LacksAgent(person config.Person, agent string) error {
	refusal := fault.Errorf("%.64q is not among the agents of %s", agent, person.Name)
	if len(person.Agents) == 0 {
		return refusal.Hint("ask an operator for one")
	}
	return refusal.Hintf("on the socket, give --agent with one of %s", strings.Join(person.Agents, ", "))
}
