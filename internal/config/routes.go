package config

import (
	"cmp"
	"slices"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// The tools that a route can grant.
const (
	ToolShell      = "shell"
	ToolHostStatus = "host_status"
	ToolListFiles  = "list_files"
	ToolReadFile   = "read_file"
	ToolWriteFile  = "write_file"
	ToolRemember   = "remember"

	ToolEditFile    = "edit_file"
	ToolSearchFiles = "search_files"

	ToolCheckpoint        = "checkpoint"
	ToolListCheckpoints   = "list_checkpoints"
	ToolRestoreCheckpoint = "restore_checkpoint"

	ToolStartProcess  = "start_process"
	ToolListProcesses = "list_processes"
	ToolProcessOutput = "process_output"
	ToolStopProcess   = "stop_process"
)

func knownTools() []string { return append(allTools(), optionalTools()...) }

// optionalTools are given by --here, and otherwise only where the configuration names them.
func optionalTools() []string {
	return []string{
		ToolEditFile, ToolSearchFiles, ToolCheckpoint, ToolListCheckpoints, ToolRestoreCheckpoint,
		ToolStartProcess, ToolListProcesses, ToolProcessOutput, ToolStopProcess,
	}
}

// allTools are all that host trust has by default. The list is released, and must not grow.
func allTools() []string {
	return []string{ToolShell, ToolHostStatus, ToolListFiles, ToolReadFile, ToolWriteFile, ToolRemember}
}

// NeedsWriting reports whether a tool is only for an agent that is Writable.
func NeedsWriting(tool string) bool {
	return slices.Contains([]string{ToolWriteFile, ToolEditFile, ToolCheckpoint, ToolListCheckpoints, ToolRestoreCheckpoint}, tool)
}

// Route is one [[routes]] table.
type Route struct {
	When      When     `toml:"when"`
	Agent     string   `toml:"agent"`
	Trust     string   `toml:"trust"`
	Tools     []string `toml:"tools"` // nil for the trust's defaults
	Approvals string   `toml:"approvals"`
	// Refused is set while a change to the route's agent waits to be accepted.
	Refused bool `toml:"-"`
	// NoOwners keeps "other" off Telegram while that waits to be accepted.
	NoOwners bool `toml:"-"`
}

// When holds a route's conditions. One that is unset matches everything.
type When struct {
	Channel string `toml:"channel"`
	Path    string `toml:"path"`
	Sender  string `toml:"sender"`
	Group   *bool  `toml:"group"`
}

// Grant is what the routes give to a request.
type Grant struct {
	Agent string
	Trust who.Trust
	Tools []string
	// Owners is whether an ask decision at sandbox trust goes to an owner.
	Owners bool
	// Other is whether an approval must come from somebody other than who asks.
	Other bool
	// Refused means that not even the agent is granted.
	Refused bool
}

// Has reports whether the grant includes a tool.
func (g Grant) Has(tool string) bool { return slices.Contains(g.Tools, tool) }

// Reaches reports whether the grant opens an agent. Host trust opens all.
func (g Grant) Reaches(agent string) bool {
	return !g.Refused && (g.Agent == agent || g.Trust == who.HostTrust)
}

// SelfApproves reports whether a request can be approved by whoever made it.
func (g Grant) SelfApproves() bool { return !g.Other && (g.Owners || g.Trust == who.HostTrust) }

// Covers reports whether the grant gives all that another does.
func (g Grant) Covers(other Grant) bool {
	return g.Reaches(other.Agent) && g.Trust >= other.Trust && (g.Owners || !other.Owners) && (g.SelfApproves() || !other.SelfApproves()) &&
		!slices.ContainsFunc(other.Tools, func(tool string) bool { return !g.Has(tool) })
}

// Grant applies the first route that matches. With none, the socket has host
// trust and every other channel the narrowest grant.
func (c *Config) Grant(o who.Caller) Grant {
	route := Route{Agent: DefaultAgent, Trust: who.HostTrust.String()}
	if i := slices.IndexFunc(c.Routes, func(r Route) bool { return r.When.matches(o) }); i >= 0 {
		route = c.Routes[i]
	}
	g := Grant{Agent: route.Agent, Tools: []string{ToolListFiles, ToolReadFile, ToolRemember}, Owners: route.Approvals == "owner", Refused: route.Refused}
	if route.Trust == who.HostTrust.String() && o.Channel == ChannelSocket {
		g.Trust, g.Tools = who.HostTrust, append(allTools(), c.HostTools...)
		if o.Here != nil {
			g.Tools = knownTools()
		}
	}
	if g.Other = route.Approvals == "other"; g.Other {
		g.Owners = !route.NoOwners && (g.Trust != who.HostTrust || c.Channels.Telegram != nil)
	}
	if route.Tools != nil {
		g.Tools = route.Tools
	}
	return g
}

func (w When) matches(o who.Caller) bool {
	return (w.Channel == "" || w.Channel == o.Channel) &&
		(w.Path == "" || w.Path == o.Path) &&
		(w.Sender == "" || w.Sender == o.Sender) &&
		(w.Group == nil || *w.Group == o.Group)
}

func (r *Route) resolve(c *Config) error {
	r.Agent = cmp.Or(r.Agent, DefaultAgent)
	r.Trust = cmp.Or(r.Trust, who.SandboxTrust.String())
	r.Approvals = cmp.Or(r.Approvals, "none")
	if r.Trust == who.HostTrust.String() && r.When.Channel != ChannelSocket {
		return fault.New("only the socket can have host trust").Hint("remove trust and list the tools it needs, or set when.channel = \"socket\"")
	}
	for _, tool := range r.Tools {
		if err := oneOf("tools", tool, knownTools()...); err != nil {
			return err
		}
	}
	_, err := c.Agent(r.Agent)
	return cmp.Or(err,
		oneOf("when.channel", cmp.Or(r.When.Channel, ChannelSocket), ChannelSocket, ChannelHTTP, ChannelTelegram, ChannelWebhook, ChannelE2B),
		oneOf("trust", r.Trust, who.SandboxTrust.String(), who.HostTrust.String()),
		oneOf("approvals", r.Approvals, "none", "owner", "other"),
	)
}
