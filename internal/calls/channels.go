package calls

import (
	"net/netip"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// What the channels ask of the monitor, beside what a task may.
var (
	// Admit applies the routes. The request lasts as long as the call.
	Admit = link.Method[core.Claim, Standing, None]{Name: "admit", Limit: large}
	// AgentFor returns the agent that the routes would give.
	AgentFor = link.Method[who.Caller, None, string]{Name: "agent for"}
	// Permit refuses a route of the HTTP channel to a person whose role lacks it.
	Permit  = link.Method[Action, None, None]{Name: "permit"}
	Tally   = link.Method[Message, None, None]{Name: "tally"}
	Metrics = link.Method[None, None, []byte]{Name: "metrics", Limit: large}

	// Admits reports whether a Telegram user is allowed or paired.
	Admits = link.Method[int64, None, bool]{Name: "admits"}
	// Pair returns a stranger's new pairing code, or "" if they get none.
	Pair         = link.Method[Stranger, None, string]{Name: "pair"}
	LoadPosition = link.Method[int64, None, Position]{Name: "load position"}
	SavePosition = link.Method[BotPosition, None, None]{Name: "save position"}
	// Answer passes on an owner's answer to a request that AskOwners showed.
	Answer = link.Method[OwnerAnswer, None, None]{Name: "answer"}

	ClaimDelivery = link.Method[Delivery, None, store.Delivery]{Name: "claim delivery", Limit: large}
	// SettleDelivery with no outcome lets the delivery be claimed again.
	SettleDelivery = link.Method[Delivery, None, None]{Name: "settle delivery", Limit: large}
)

// What the monitor asks of the channels.
var (
	Configure     = link.Method[Settings, None, None]{Name: "configure"}
	TelegramState = link.Method[None, None, api.ChannelState]{Name: "telegram state"}
	// AskOwners shows a request for as long as the call lasts.
	AskOwners     = link.Method[OwnerQuestion, None, None]{Name: "ask owners", Limit: large}
	SenderChanged = link.Method[Sender, None, None]{Name: "sender changed"}
	// Drain takes no new messages and waits for the rest. Cancelling it cancels them.
	Drain = link.Method[None, None, None]{Name: "drain"}
)

// Standing is news of an admitted request. The first has its Pass.
type Standing struct {
	Pass *Pass
	// Waits says that a command waits for a person.
	Waits bool
	// Revoked says why the request can do nothing more but End.
	Revoked string
}

// Message is one that a channel took or, with a Rule, refused.
type Message struct {
	Channel, Rule, Sender, Reason string
	// Peer is where a request with no known sender came from.
	Peer netip.AddrPort
}

// The rules under which a channel's refusals are recorded.
const (
	RuleSender  = "gate/sender" // not allowed, or a wrong token
	RuleMention = "gate/mention"
	RuleRate    = "gate/rate"
	RuleSize    = "gate/size"
	RuleAge     = "gate/age"
	RuleHost    = "gate/host" // the Host or Origin header
	RuleOwner   = "gate/owner"
)

// Stranger is a Telegram user who is not let in.
type Stranger struct {
	ID   int64
	Name string
}

// Sender is a Telegram user who was paired, or is no longer.
type Sender struct {
	ID       int64
	Approved bool
}

// Position is the next update to ask Telegram for, as it is stored.
type Position struct {
	Offset int64     `json:"offset"`
	Since  time.Time `json:"since"`
}

// BotPosition is one bot's.
type BotPosition struct {
	Bot      int64
	Position Position
}

// Action is a caller's use of the route with a pattern.
type Action struct {
	Caller  who.Caller
	Pattern string
}

// OwnerQuestion is a request, with the Telegram users who may approve it.
type OwnerQuestion struct {
	Request approval.Request
	To      []int64
}

// OwnerAnswer is the press of a button.
type OwnerAnswer struct {
	ID      string
	Owner   int64
	Approve bool
}

// Delivery is one event of a webhook.
type Delivery struct{ Hook, ID, Outcome string }

// Settings is all that the channels know of the configuration. One that is nil is off.
type Settings struct {
	link.Files
	HTTP     *HTTP
	Telegram *Telegram
	Webhook  *Webhook
	E2B      *E2B
}

// A Port is a listening socket, which the monitor bound. It is among the Files, at
// Index. The same ID is the same socket.
type Port struct {
	ID    uint64
	Index int
}

// HTTP is the HTTP channel's table and token.
type HTTP struct {
	config.HTTP
	Token string
	// People holds the SHA-256 of each person's token, by their name.
	People map[string][]byte
	// MetricsToken is the SHA-256 of the token for GET /metrics, if there is one.
	MetricsToken []byte
	Port         Port
}

// Telegram is the bot's table and token.
type Telegram struct {
	config.Telegram
	Token    string
	MaxQueue int
}

// Webhook is the webhook channel's table, and each hook's secret by its name.
type Webhook struct {
	config.Webhook
	Secrets map[string]string
	Port    Port
}

// Off reports whether no channel is on.
func (s Settings) Off() bool {
	return s.HTTP == nil && s.Telegram == nil && s.Webhook == nil && s.E2B == nil
}
