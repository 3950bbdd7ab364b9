// Package config reads and validates supervisor.toml.
package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
)

// DefaultAgent serves the requests for which nothing names another.
const DefaultAgent = "default"

// Config is a validated configuration with defaults filled in and paths made
// absolute. It is never changed once in use: a reload makes a new one.
type Config struct {
	StateDir    string                `toml:"state_dir"`
	Require     []string              `toml:"require"`
	CDIDirs     []string              `toml:"cdi_dirs"`
	Model       Model                 `toml:"model"`
	Agents      map[string]*Agent     `toml:"agents"`
	Credentials map[string]Credential `toml:"credentials"`
	Proxy       Proxy                 `toml:"proxy"`
	Channels    Channels              `toml:"channels"`
	HostTools   []string              `toml:"host_tools"`
	Routes      []Route               `toml:"routes"`
	People      map[string]Person     `toml:"people"` // nil if there is no such table
	Service     Service               `toml:"service"`
	Audit       Audit                 `toml:"audit"`
	Console     Console               `toml:"console"`
	Alerts      []Alert               `toml:"alerts"`

	// Path is the configuration file, or "" for the built-in defaults.
	Path string `toml:"-"`
	// Sources holds every file that was read, secrets excepted, by path.
	// Restore rebuilds the configuration from it.
	Sources map[string][]byte `toml:"-"`
}

// Model names a model and the OpenAI-compatible server that runs it. Numbers
// left at zero take the agent loop's defaults.
type Model struct {
	URL             string   `toml:"url"`
	Name            string   `toml:"name"`
	Protocol        string   `toml:"protocol"`
	MaxTokens       int      `toml:"max_tokens"`
	Context         int      `toml:"context"`
	Timeout         Duration `toml:"timeout"`
	LoadTimeout     Duration `toml:"load_timeout"`
	Temperature     *float64 `toml:"temperature"`
	TopP            *float64 `toml:"top_p"`
	Seed            *int     `toml:"seed"`
	ReasoningEffort string   `toml:"reasoning_effort"`
	APIKeyFile      string   `toml:"api_key_file"`
}

// UnmarshalText reads the shorthand model = "NAME".
func (m *Model) UnmarshalText(name []byte) error {
	m.Name = string(name)
	return nil
}

// Service holds the limits that all agents share.
type Service struct {
	ApprovalTimeout Duration `toml:"approval_timeout"`
	IdleTimeout     Duration `toml:"idle_timeout"`
	ScratchTimeout  Duration `toml:"scratch_timeout"`
	DrainTimeout    Duration `toml:"drain_timeout"`
	MaxSessions     int      `toml:"max_sessions"`
	MaxQueue        int      `toml:"max_queue"`
	// Pool is how many unused sandboxes are kept ready for each agent.
	Pool *int `toml:"pool"`
}

// Audit configures the log's segments. Zero values take the log's defaults.
type Audit struct {
	MaxSize     Size     `toml:"max_size"`
	SegmentSize Size     `toml:"segment_size"`
	Retention   Duration `toml:"retention"`
	// KeepOutput is the most that is kept of each of a command's streams.
	KeepOutput Size `toml:"keep_output"`
	// KeepPrompts keeps the text of tasks and answers, and not just their size and hash.
	KeepPrompts bool `toml:"keep_prompts"`
}

// Console configures the read-only web page.
type Console struct {
	Listen string `toml:"listen"`
}

// Agent returns the named agent, or an error that lists the known ones.
func (c *Config) Agent(name string) (*Agent, error) {
	if agent, ok := c.Agents[cmp.Or(name, DefaultAgent)]; ok {
		return agent, nil
	}
	return nil, fault.Errorf("there is no agent %.64q", name).Hintf("the agents are %s", strings.Join(c.AgentNames(), ", "))
}

// AgentNames returns the agents' names in order.
func (c *Config) AgentNames() []string { return slices.Sorted(maps.Keys(c.Agents)) }

// AuditDir returns the folder of the audit log.
func (c *Config) AuditDir() string { return filepath.Join(c.StateDir, "audit") }

// Requires reports whether a missing "landlock" or "cgroup" layer is a refusal.
func (c *Config) Requires(layer string) bool { return slices.Contains(c.Require, layer) }

func (c *Config) resolve(l *loader) error {
	for _, tool := range c.HostTools {
		if err := oneOf("host_tools", tool, optionalTools()...); err != nil {
			return err
		}
	}
	for _, layer := range c.Require {
		if err := oneOf("require", layer, "landlock", "cgroup"); err != nil {
			return err
		}
	}
	if most := Size(64 << 20); c.Audit.KeepOutput > most {
		return fault.Errorf("audit.keep_output cannot be %v", c.Audit.KeepOutput).Hintf("use up to %v: it is held in memory while a command runs", most)
	}
	if c.CDIDirs == nil {
		c.CDIDirs = []string{"/etc/cdi", "/var/run/cdi"}
	}
	for i := range c.CDIDirs {
		l.absolute(&c.CDIDirs[i])
	}
	builtIn := Model{URL: "http://localhost:11434/v1", Name: "qwen3:8b", Protocol: "auto"}
	if err := cmp.Or(c.Model.resolve(l, builtIn), c.Service.resolve(), c.resolveCredentials(l), c.Proxy.resolve(l)); err != nil {
		return err
	}
	if c.Agents == nil {
		c.Agents = map[string]*Agent{}
	}
	if c.Agents[DefaultAgent] == nil {
		c.Agents[DefaultAgent] = &Agent{}
	}
	for _, name := range c.AgentNames() {
		agent := cmp.Or(c.Agents[name], &Agent{})
		agent.Name, c.Agents[name] = name, agent
		if err := agent.resolve(l, c); err != nil {
			return fmt.Errorf("agents.%s: %w", name, err)
		}
	}
	for i := range c.Routes {
		if err := c.Routes[i].resolve(c); err != nil {
			return fmt.Errorf("route %d: %w", i+1, err)
		}
	}
	return cmp.Or(c.resolvePeople(l), c.resolveChannels(l), c.resolveAlerts(), l.err)
}

func (m *Model) resolve(l *loader, base Model) error {
	l.secret(&m.APIKeyFile)
	// A key is for one server: it does not follow an agent to another.
	if m.URL == "" || m.URL == base.URL {
		m.APIKeyFile = cmp.Or(m.APIKeyFile, base.APIKeyFile)
	}
	m.URL = cmp.Or(m.URL, base.URL)
	m.Name = cmp.Or(m.Name, base.Name)
	m.Protocol = cmp.Or(m.Protocol, base.Protocol)
	m.MaxTokens = cmp.Or(m.MaxTokens, base.MaxTokens)
	m.Context = cmp.Or(m.Context, base.Context)
	m.Timeout = cmp.Or(m.Timeout, base.Timeout)
	m.LoadTimeout = cmp.Or(m.LoadTimeout, base.LoadTimeout)
	m.Temperature, m.TopP, m.Seed = cmp.Or(m.Temperature, base.Temperature), cmp.Or(m.TopP, base.TopP), cmp.Or(m.Seed, base.Seed)
	m.ReasoningEffort = cmp.Or(m.ReasoningEffort, base.ReasoningEffort)
	if u, err := url.Parse(m.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fault.New("model.url is not an http or https URL").Hint("write it as \"http://localhost:11434/v1\"")
	}
	return cmp.Or(
		oneOf("model.protocol", m.Protocol, "auto", "tools", "text"),
		within("model.max_tokens", m.MaxTokens, 0, 1<<24),
		within("model.context", m.Context, 0, 1<<24),
		within("model.temperature", *cmp.Or(m.Temperature, new(0.0)), 0, 2),
		within("model.top_p", *cmp.Or(m.TopP, new(1.0)), 0, 1),
	)
}

func (s *Service) resolve() error {
	s.ApprovalTimeout = cmp.Or(s.ApprovalTimeout, Duration{2 * time.Minute})
	s.IdleTimeout = cmp.Or(s.IdleTimeout, Duration{15 * time.Minute})
	s.ScratchTimeout = cmp.Or(s.ScratchTimeout, Duration{7 * 24 * time.Hour})
	s.DrainTimeout = cmp.Or(s.DrainTimeout, Duration{30 * time.Second})
	s.MaxSessions = cmp.Or(s.MaxSessions, 1024)
	s.MaxQueue = cmp.Or(s.MaxQueue, 256)
	s.Pool = cmp.Or(s.Pool, new(2))
	return cmp.Or(
		within("service.max_sessions", s.MaxSessions, 1, 65536),
		within("service.max_queue", s.MaxQueue, 1, 65536),
		within("service.pool", *s.Pool, 0, 256),
	)
}
