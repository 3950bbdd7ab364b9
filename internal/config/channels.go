package config

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// The names of the channels, as routes and audit records give them.
const (
	ChannelSocket   = "socket"
	ChannelHTTP     = "http"
	ChannelTelegram = "telegram"
	ChannelWebhook  = "webhook"
	ChannelE2B      = "e2b"
)

// HTTPSender is the sender of every request on the HTTP channel.
const HTTPSender = "token"

// Channels holds the [channels.*] tables. A channel that is nil is off.
type Channels struct {
	Socket   Socket    `toml:"socket"`
	HTTP     *HTTP     `toml:"http"`
	Telegram *Telegram `toml:"telegram"`
	Webhook  *Webhook  `toml:"webhook"`
	E2B      *E2B      `toml:"e2b"`
}

// Socket configures the unix socket, which is always on.
type Socket struct {
	Path string `toml:"path"`
	// Group, by name or number, may use the socket beside its owner.
	Group string `toml:"group"`
}

// Gates holds the limits on each sender of a channel.
type Gates struct {
	// Rate is in messages a minute.
	Rate     *int `toml:"rate"`
	MaxChars *int `toml:"max_chars"`
}

// Listener says where a channel listens, and to which names beside the
// loopback ones it answers.
type Listener struct {
	Listen       string   `toml:"listen"`
	AllowedHosts []string `toml:"allowed_hosts"`
}

// HTTP configures the JSON API on a TCP port.
type HTTP struct {
	Listener
	Gates
	TokenFile string `toml:"token_file"`
	// MetricsTokenFile, if set, holds a token that opens GET /metrics and nothing else.
	MetricsTokenFile string `toml:"metrics_token_file"`
}

// Telegram configures a bot.
type Telegram struct {
	Gates
	TokenFile string  `toml:"token_file"`
	APIURL    string  `toml:"api_url"`
	Allow     []int64 `toml:"allow"`
	// Owners may answer command approvals. It does not let them send messages.
	Owners []int64 `toml:"owners"`
	// Unknown is UnknownPair or UnknownIgnore.
	Unknown        string   `toml:"unknown"`
	PairingTimeout Duration `toml:"pairing_timeout" json:"-"`
}

// What a sender who is neither allowed nor paired gets.
const (
	UnknownPair   = "pair"
	UnknownIgnore = "ignore"
)

// Webhook configures the port on which other programs deliver events.
type Webhook struct {
	Listener
	Gates
	Hooks map[string]Hook `toml:"hooks"`
}

// Hook is one path of the webhook channel. Its name is its sender.
type Hook struct {
	Path       string `toml:"path"`
	SecretFile string `toml:"secret_file"`
	// ReplyChat is the Telegram chat that gets the answers, or 0 for none.
	ReplyChat int64 `toml:"reply_chat"`
}

// HookNames returns the hooks' names in order.
func (w *Webhook) HookNames() []string { return slices.Sorted(maps.Keys(w.Hooks)) }

func (c *Channels) resolve(l *loader) error {
	if c.HTTP != nil {
		if err := c.HTTP.resolve(l); err != nil {
			return fmt.Errorf("channels.http: %w", err)
		}
	}
	if c.Telegram != nil {
		if err := c.Telegram.resolve(l); err != nil {
			return fmt.Errorf("channels.telegram: %w", err)
		}
	}
	if c.Webhook != nil {
		if err := c.Webhook.resolve(l, c.Telegram != nil); err != nil {
			return fmt.Errorf("channels.webhook: %w", err)
		}
	}
	return nil
}

// resolveChannels adds what depends on the rest of the configuration.
func (c *Config) resolveChannels(l *loader) error {
	if http := c.Channels.HTTP; http != nil {
		http.TokenFile = cmp.Or(http.TokenFile, filepath.Join(c.StateDir, "http.token"))
	}
	if err := c.Channels.resolve(l); err != nil {
		return err
	}
	if e2b := c.Channels.E2B; e2b != nil {
		if err := e2b.resolve(l, c.StateDir); err != nil {
			return fmt.Errorf("channels.e2b: %w", err)
		}
	}
	for i, route := range c.Routes {
		when := route.When
		if c.hasToken(when.Sender) && (when.Channel == ChannelHTTP || when.Channel == ChannelE2B) {
			when.Sender = ""
		}
		if err := c.Channels.checkRoute(when); err != nil {
			return fmt.Errorf("route %d: %w", i+1, err)
		}
	}
	return nil
}

// checkRoute refuses a condition that nothing can meet, since the requests that
// it was meant for would quietly take a later route.
func (c *Channels) checkRoute(when When) error {
	id, _ := strconv.ParseUint(when.Sender, 10, 63)
	named := when.Sender != "" && when.Sender != strconv.FormatUint(id, 10)
	switch {
	case when.Channel == ChannelE2B:
		return c.checkE2BRoute(when)
	case when.Channel == ChannelTelegram && named:
		return fault.Errorf("%q is not a Telegram user's id", when.Sender).
			Hint("use the number that `supervisor pairing list` shows; a username is no identity")
	case when.Channel == ChannelSocket && named:
		return fault.Errorf("%q is not a uid", when.Sender).Hint("use the number that `id -u NAME` prints")
	case when.Channel == ChannelHTTP && cmp.Or(when.Sender, HTTPSender) != HTTPSender:
		return fault.Errorf("the only sender over HTTP is %q, or a person who has a token_file", HTTPSender).Hint("leave the sender out")
	case when.Channel == ChannelTelegram && when.Path != "":
		return fault.New("a Telegram message has no path").Hint("leave the path out")
	case cmp.Or(when.Channel, ChannelTelegram) != ChannelTelegram && when.Group != nil && *when.Group:
		return fault.New("only Telegram has groups").Hint("leave group out")
	case (when.Channel == ChannelSocket || when.Channel == ChannelHTTP) && !strings.HasPrefix(cmp.Or(when.Path, "/v1/"), "/v1/"):
		return fault.Errorf("%q is no path of the API", when.Path).Hint("give a whole one, such as \"/v1/ask\"")
	case when.Channel != ChannelWebhook || c.Webhook == nil:
		return nil
	}
	var known []string
	for _, name := range c.Webhook.HookNames() {
		hook := c.Webhook.Hooks[name]
		if when.matches(who.Caller{Channel: ChannelWebhook, Path: hook.Path, Sender: name}) {
			return nil
		}
		known = append(known, fmt.Sprintf("path = %q or sender = %q", hook.Path, name))
	}
	return fault.New("it matches no webhook").Hintf("use %s", strings.Join(known, "; "))
}

// On reports whether a channel is configured.
func (c *Channels) On(name string) bool {
	switch name {
	case ChannelHTTP:
		return c.HTTP != nil
	case ChannelTelegram:
		return c.Telegram != nil
	case ChannelWebhook:
		return c.Webhook != nil
	case ChannelE2B:
		return c.E2B != nil
	}
	return name == ChannelSocket
}

// Serve reports whether a caller's channel is on, and its webhook or client still there.
func (c *Channels) Serve(o who.Caller) bool {
	return c.On(o.Channel) && (o.Channel != ChannelWebhook || slices.Contains(c.Webhook.HookNames(), o.Sender)) &&
		(o.Channel != ChannelE2B || c.E2B.has(o.Sender))
}

// Generates reports whether the service makes a secret file that is missing.
func (c *Channels) Generates(file string) bool {
	return slices.Contains(c.secretFiles(), file) && (c.Telegram == nil || c.Telegram.TokenFile != file)
}

func (c *Channels) secretFiles() []string {
	var files []string
	if c.HTTP != nil {
		if files = append(files, c.HTTP.TokenFile); c.HTTP.MetricsTokenFile != "" {
			files = append(files, c.HTTP.MetricsTokenFile)
		}
	}
	if c.Telegram != nil {
		files = append(files, c.Telegram.TokenFile)
	}
	if c.Webhook != nil {
		for _, hook := range c.Webhook.Hooks {
			files = append(files, hook.SecretFile)
		}
	}
	if c.E2B != nil {
		files = slices.AppendSeq(files, maps.Values(c.E2B.TokenFiles()))
	}
	return files
}

func (g *Gates) resolve() error {
	g.Rate, g.MaxChars = cmp.Or(g.Rate, new(20)), cmp.Or(g.MaxChars, new(8000))
	return cmp.Or(within("rate", *g.Rate, 1, 1_000_000_000), within("max_chars", *g.MaxChars, 1, 4<<20))
}

// Loopback reports whether a host's name or address is this machine's own.
func Loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func (l *Listener) resolve(standard string) error {
	l.Listen = cmp.Or(l.Listen, standard)
	host, port, err := net.SplitHostPort(l.Listen)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fault.Errorf("listen cannot be %q", l.Listen).Hintf("write an address and a port, as %q", standard)
	}
	if !Loopback(host) && len(l.AllowedHosts) == 0 {
		return fault.Errorf("%s is not a loopback address, and allowed_hosts is empty", l.Listen).
			Hintf("listen on %s, or list the names that clients use, as allowed_hosts = [\"host.docker.internal\"]", standard)
	}
	for _, name := range l.AllowedHosts {
		if u, err := url.Parse("//" + name); err != nil || u.Host != name || u.Hostname() == "" || strings.Contains(name, "*") {
			return fault.Errorf("allowed_hosts cannot hold %q", name).
				Hint("give each name or address in full, with or without a port, as \"host.docker.internal\"")
		}
	}
	return nil
}

func (h *HTTP) resolve(l *loader) error {
	l.secret(&h.TokenFile)
	l.secret(&h.MetricsTokenFile)
	return cmp.Or(h.Listener.resolve("127.0.0.1:18789"), h.Gates.resolve())
}

func (t *Telegram) resolve(l *loader) error {
	t.TokenFile = cmp.Or(t.TokenFile, "telegram.token")
	l.secret(&t.TokenFile)
	t.APIURL = strings.TrimRight(cmp.Or(t.APIURL, "https://api.telegram.org"), "/")
	t.Unknown = cmp.Or(t.Unknown, UnknownPair)
	t.PairingTimeout = cmp.Or(t.PairingTimeout, Duration{time.Hour})
	if u, err := url.Parse(t.APIURL); err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return fault.New("api_url is not an http or https URL without a password").Hint("leave it out to use Telegram's own server")
	}
	for _, id := range slices.Concat(t.Allow, t.Owners) {
		if id <= 0 {
			return fault.Errorf("%d is not a user's id", id).
				Hint("allow and owners list people, not groups; `supervisor pairing list` shows their ids")
		}
	}
	return cmp.Or(oneOf("unknown", t.Unknown, UnknownPair, UnknownIgnore), t.Gates.resolve())
}

func (w *Webhook) resolve(l *loader, hasTelegram bool) error {
	if len(w.Hooks) == 0 {
		return fault.New("it has no hook").Hint("add [channels.webhook.hooks.NAME] with a secret_file")
	}
	taken := map[string]string{}
	for _, name := range w.HookNames() {
		if err := validName(name); err != nil {
			return err
		}
		hook := w.Hooks[name]
		hook.Path = cmp.Or(hook.Path, "/hooks/"+name)
		l.secret(&hook.SecretFile)
		switch {
		case hook.SecretFile == "":
			return fault.Errorf("the hook %s has no secret_file", name).Hint("name a file; if it is missing, the service puts a new secret in it")
		case path.Join("/", hook.Path) != hook.Path || strings.ContainsAny(hook.Path, "?#%"):
			return fault.Errorf("the hook %s cannot have the path %q", name, hook.Path).Hintf("write it as \"/hooks/%s\"", name)
		case taken[hook.Path] != "":
			return fault.Errorf("the hooks %s and %s have the same path", taken[hook.Path], name).Hint("give each its own")
		case hook.ReplyChat != 0 && !hasTelegram:
			return fault.Errorf("the hook %s has a reply_chat, and Telegram is off", name).Hint("add [channels.telegram], or remove reply_chat")
		}
		w.Hooks[name], taken[hook.Path] = hook, name
	}
	return cmp.Or(w.Listener.resolve("127.0.0.1:18790"), w.Gates.resolve())
}
