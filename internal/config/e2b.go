package config

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/fault"
)

// What the E2B SDKs expect of a sandbox.
const (
	E2BUser = "user"
	E2BHome = "/home/" + E2BUser
)

// E2BSender is the client that has the channel's own token_file.
const E2BSender = "token"

// E2B configures the port that serves the E2B SDKs.
type E2B struct {
	Listener
	Gates
	TokenFile string `toml:"token_file"`
	// Clients have keys and sandboxes of their own. Each one's name is its sender.
	Clients map[string]E2BClient `toml:"clients"`
	// Variables are patterns of the names that a client may set where the policy has no shell.
	Variables []string `toml:"variables"`
}

// E2BClient is one [channels.e2b.clients.NAME] table.
type E2BClient struct {
	TokenFile string `toml:"token_file"`
}

// TokenFiles returns each sender's.
func (e *E2B) TokenFiles() map[string]string {
	files := map[string]string{E2BSender: e.TokenFile}
	for name, client := range e.Clients {
		files[name] = client.TokenFile
	}
	return files
}

func (e *E2B) has(sender string) bool {
	_, named := e.Clients[sender]
	return named || sender == E2BSender
}

func (e *E2B) resolve(l *loader, stateDir string) error {
	e.TokenFile = cmp.Or(e.TokenFile, filepath.Join(stateDir, "e2b.token"))
	l.secret(&e.TokenFile)
	for _, name := range slices.Sorted(maps.Keys(e.Clients)) {
		if err := validName(name); err != nil {
			return err
		} else if name == E2BSender {
			return fault.Errorf("%q is the client that has the channel's own token_file", name).Hint("choose another name")
		}
		client := E2BClient{cmp.Or(e.Clients[name].TokenFile, filepath.Join(stateDir, "e2b."+name+".token"))}
		l.secret(&client.TokenFile)
		e.Clients[name] = client
	}
	for _, pattern := range e.Variables {
		if _, err := path.Match(pattern, ""); err != nil || validVariable(pattern) != nil {
			return fault.Errorf("variables cannot hold %q", pattern).Hint(`give a name or a pattern, such as "APP_*"`)
		}
	}
	// A program sends far more, and longer, commands than a person sends messages.
	e.Rate, e.MaxChars = cmp.Or(e.Rate, new(6000)), cmp.Or(e.MaxChars, new(64<<10))
	return cmp.Or(e.Listener.resolve("127.0.0.1:18791"), e.Gates.resolve())
}

func (c *Channels) checkE2BRoute(when When) error {
	switch {
	case when.Path != "":
		return fault.New("a route cannot tell E2B's requests apart by their path").Hint("leave the path out, and choose what is allowed with tools")
	case when.Group != nil && *when.Group:
		return fault.New("only Telegram has groups").Hint("leave group out")
	case c.E2B != nil && !c.E2B.has(cmp.Or(when.Sender, E2BSender)):
		return fault.Errorf("the E2B channel has no client %q", when.Sender).Hintf("add [channels.e2b.clients.%s], or leave the sender out", when.Sender)
	}
	return nil
}

// forE2B returns the agent as that channel's sandboxes have it: the workspace is the home.
func (a *Agent) forE2B() *Agent {
	derived := *a
	derived.User, derived.SamePath, derived.Home = E2BUser, false, SessionHome
	return &derived
}
