package egress

import (
	"net"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/outward"
)

// Settings is all that the proxy is told of a configuration.
type Settings struct {
	// Rules has only the agents with a network.
	Rules map[string][]config.Egress
	// Asking names the agents with network = "ask".
	Asking []string
	// Keys has only the credentials that a rule names.
	Keys map[string]Key
	// OwnPorts are those on which the configuration has the supervisor listen.
	OwnPorts []string
	// Company is nil unless there is a company's proxy. Its error stays in the monitor.
	Company    *outward.Proxy
	companyErr error
}

// A Key is a credential as it was read.
type Key struct {
	// Value is "" if the file could not be read.
	Header, Query, Value string

	// These stay in the monitor.
	env string
	err error
}

// ReadSettings reads the keys that a configuration's rules name.
func ReadSettings(cfg *config.Config) *Settings {
	s := &Settings{Rules: map[string][]config.Egress{}, Keys: map[string]Key{}}
	for name, agent := range cfg.Agents {
		if agent.HasNetwork() {
			s.Rules[name] = agent.Egress
		}
		if agent.Network == config.NetworkAsk {
			s.Asking = append(s.Asking, name)
		}
		for _, e := range agent.Egress {
			if _, read := s.Keys[e.Credential]; !read && e.Credential != "" {
				s.Keys[e.Credential] = readKey(e.Credential, cfg.Credentials[e.Credential])
			}
		}
	}
	s.Company, s.companyErr = cfg.Proxy.Read()
	listeners := []string{cfg.Console.Listen}
	if channel := cfg.Channels.HTTP; channel != nil {
		listeners = append(listeners, channel.Listen)
	}
	if channel := cfg.Channels.Webhook; channel != nil {
		listeners = append(listeners, channel.Listen)
	}
	if channel := cfg.Channels.E2B; channel != nil {
		listeners = append(listeners, channel.Listen)
	}
	for _, listener := range listeners {
		if _, port, err := net.SplitHostPort(listener); err == nil {
			s.OwnPorts = append(s.OwnPorts, port)
		}
	}
	return s
}

func readKey(name string, table config.Credential) Key {
	key := Key{Header: table.Header, Query: table.Query, env: table.Env}
	if key.Value, key.err = config.ReadSecret(table.File); key.err != nil {
		key.err = fault.Errorf("credentials.%s: %w", name, key.err).Hint("put the key in that file, and reload")
	}
	return key
}
