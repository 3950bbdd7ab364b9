package operator

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// Channel is one line of GET /v1/channels.
type Channel struct {
	ID string `json:"id"`
	api.ChannelState
	// Access is what a request gets if it meets none of Routes.
	Access
	Routes []RouteAccess `json:"routes"`
	store.Traffic
	// Pairings are those that wait.
	Pairings []Pairing `json:"pairings"`
}

// Access is a grant as it takes effect.
type Access struct {
	Agent     string   `json:"agent"`
	Trust     string   `json:"trust"`
	Tools     []string `json:"tools"`
	Approvals string   `json:"approvals"`
}

// RouteAccess is what some of a channel's requests get.
type RouteAccess struct {
	Path   string `json:"path,omitempty"`
	Sender string `json:"sender,omitempty"`
	Group  *bool  `json:"group,omitempty"`
	Access
}

func (a *API) listChannels(w http.ResponseWriter, r *http.Request) error {
	list, err := a.Channels(r.Context())
	if err != nil {
		return err
	}
	return api.WriteList(w, list)
}

// Channels describes every channel, those that are off included.
func (a *API) Channels(ctx context.Context) ([]Channel, error) {
	cfg := a.Config()
	pairings, err := a.pairings(ctx)
	if err != nil {
		return nil, err
	}
	var list []Channel
	for _, name := range []string{config.ChannelSocket, config.ChannelHTTP, config.ChannelTelegram, config.ChannelWebhook, config.ChannelE2B} {
		c := Channel{ID: name, ChannelState: a.channelState(ctx, cfg, name), Access: Access{Tools: []string{}}, Routes: []RouteAccess{}, Pairings: []Pairing{}}
		if c.State != api.ChannelOff {
			c.describeRoutes(cfg)
		}
		if c.Traffic, err = a.Store.Traffic(ctx, name); err != nil {
			return nil, err
		}
		for _, p := range pairings {
			if p.Channel == name && p.State == store.PairingWaiting {
				c.Pairings = append(c.Pairings, p)
			}
		}
		list = append(list, c)
	}
	return list, nil
}

func (a *API) channelState(ctx context.Context, cfg *config.Config, name string) api.ChannelState {
	state := api.ChannelState{State: api.ChannelStopped}
	if a.Service != nil {
		state = a.Broker.ChannelState(ctx, name)
	}
	var address string
	switch tables := cfg.Channels; {
	case name == config.ChannelSocket:
		address = tables.Socket.Path
	case name == config.ChannelHTTP && tables.HTTP != nil:
		address = tables.HTTP.Listen
	case name == config.ChannelTelegram && tables.Telegram != nil:
		address = tables.Telegram.APIURL
	case name == config.ChannelWebhook && tables.Webhook != nil:
		address = tables.Webhook.Listen
	case name == config.ChannelE2B && tables.E2B != nil:
		address = tables.E2B.Listen
	default:
		return api.ChannelState{State: api.ChannelOff}
	}
	state.Address = cmp.Or(state.Address, address)
	return state
}

// describeRoutes lists the channel's routes up to the first that takes all its
// requests, or for webhooks what each hook gets.
func (c *Channel) describeRoutes(cfg *config.Config) {
	c.Access = accessOf(cfg, who.Caller{Channel: c.ID})
	if c.ID == config.ChannelHTTP {
		c.Access = accessOf(cfg, who.Caller{Channel: c.ID, Sender: config.HTTPSender})
	}
	if hooks := cfg.Channels.Webhook; c.ID == config.ChannelWebhook {
		for _, name := range hooks.HookNames() {
			origin := who.Caller{Channel: c.ID, Sender: name, Path: hooks.Hooks[name].Path}
			c.Routes = append(c.Routes, RouteAccess{Path: origin.Path, Sender: name, Access: accessOf(cfg, origin)})
		}
		return
	}
	for i, route := range cfg.Routes {
		when := route.When
		inGroup := when.Group != nil && *when.Group
		if cmp.Or(when.Channel, c.ID) != c.ID || inGroup && c.ID != config.ChannelTelegram {
			continue
		}
		if when.Path == "" && when.Sender == "" && (when.Group == nil || c.ID != config.ChannelTelegram) {
			return
		}
		alone := *cfg
		alone.Routes = cfg.Routes[i : i+1]
		origin := who.Caller{Channel: c.ID, Path: when.Path, Sender: when.Sender, Group: inGroup}
		c.Routes = append(c.Routes, RouteAccess{when.Path, when.Sender, when.Group, accessOf(&alone, origin)})
	}
}

func accessOf(cfg *config.Config, origin who.Caller) Access {
	grant := cfg.Grant(origin)
	access := Access{Agent: grant.Agent, Trust: grant.Trust.String(), Approvals: "none"}
	access.Tools = slices.DeleteFunc(append([]string{}, grant.Tools...), func(tool string) bool {
		return config.NeedsWriting(tool) && !cfg.Agents[grant.Agent].Writable()
	})
	switch {
	case grant.Other:
		access.Approvals = "other"
	case grant.Owners:
		access.Approvals = "owner"
	case grant.Trust == who.HostTrust:
		access.Approvals = "operator"
	}
	return access
}
