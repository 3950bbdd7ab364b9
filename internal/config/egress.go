package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"net/netip"
	"net/textproto"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/pattern"
)

const (
	maxEgressRules    = 1000
	maxEgressPrograms = 64
)

// The values of Agent.Network.
const (
	NetworkRules = "rules"
	NetworkAsk   = "ask"
)

// HasNetwork reports whether the agent's sandboxes are given the proxy.
func (a *Agent) HasNetwork() bool { return len(a.Egress) > 0 || a.Network == NetworkAsk }

// Egress is one rule that lets an agent reach a host.
type Egress struct {
	Host       string   `toml:"host"`
	Port       int      `toml:"port"`
	Methods    []string `toml:"methods"`
	Paths      []string `toml:"paths"`
	Credential string   `toml:"credential"`
	Upstream   string   `toml:"upstream"`
	CAFile     string   `toml:"ca_file"`
	// Programs holds names of installed programs, and paths inside the sandbox.
	Programs []string `toml:"programs"`
	// Decision is "ask", or "" for "allow".
	Decision string `toml:"decision"`
	// Protocol is "tcp", or "" for "http".
	Protocol string `toml:"protocol"`
	// EncodedSlash is "deny", or "" for "allow".
	EncodedSlash string `toml:"encoded_slash"`

	// CA holds the certificates of CAFile as PEM, and nothing else of it.
	CA string `toml:"-"`
}

// Inspects reports whether the proxy must read the requests that the rule admits.
func (e Egress) Inspects() bool { return len(e.Methods)+len(e.Paths) > 0 || e.Credential != "" }

// AdmitsPath reports whether the rule's paths hold a request's.
func (e Egress) AdmitsPath(path pattern.Path) bool {
	if e.EncodedSlash != "" && pattern.HasEncodedSlash(path.Escaped) {
		return false
	}
	return len(e.Paths) == 0 || slices.ContainsFunc(e.Paths, path.Matches)
}

// Asks reports whether a person must agree before the rule admits anything.
func (e Egress) Asks() bool { return e.Decision == "ask" }

// TCP reports whether the rule admits any bytes, from programs that know no proxy.
func (e Egress) TCP() bool { return e.Protocol == "tcp" }

// SSHPort is the one on which an answer opens more than TLS and HTTP.
const SSHPort = 22

// WebSocket stands among a rule's methods for a request that opens one.
const WebSocket = "WEBSOCKET"

// NamesWebSocket reports whether the rule admits one in spite of methods and credentials.
func (e Egress) NamesWebSocket() bool { return slices.Contains(e.Methods, WebSocket) }

// Credential is a key that the proxy adds and the sandbox never holds.
type Credential struct {
	File   string `toml:"file"`
	Env    string `toml:"env"`
	Header string `toml:"header"`
	// Query names a query parameter. Exactly one of it and Header is set.
	Query string `toml:"query"`
}

func (c *Config) resolveCredentials(l *loader) error {
	for _, name := range slices.Sorted(maps.Keys(c.Credentials)) {
		credential := c.Credentials[name]
		if err := cmp.Or(validName(name), credential.resolve(l)); err != nil {
			return fmt.Errorf("credentials.%s: %w", name, err)
		}
		c.Credentials[name] = credential
	}
	return nil
}

func (c *Credential) resolve(l *loader) error {
	if c.File == "" || c.Env == "" {
		return fault.New("file and env are both needed").Hint("name the file that holds the key, and the variable in which programs expect it")
	}
	l.secret(&c.File)
	if c.Query != "" {
		return cmp.Or(c.checkQuery(), validVariable(c.Env))
	}
	c.Header = textproto.CanonicalMIMEHeaderKey(cmp.Or(c.Header, "Authorization"))
	// These steer the connection, and do not reach the server as they were sent.
	steering := []string{"Host", "Connection", "Content-Length", "Keep-Alive", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
	if strings.Trim(strings.ToLower(c.Header), "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" || slices.Contains(steering, c.Header) {
		return fault.New("header cannot carry a key").Hint("give only the header's name, such as \"Authorization\" or \"X-Api-Key\"")
	}
	return validVariable(c.Env)
}

func (c *Credential) checkQuery() error {
	if c.Header != "" {
		return fault.New("header and query are both set").Hint("keep the one in which the server expects the key")
	}
	if strings.ContainsFunc(c.Query, func(r rune) bool { return r > '~' }) || strings.Trim(strings.ToLower(c.Query), "abcdefghijklmnopqrstuvwxyz0123456789-_.~") != "" {
		return fault.New("query cannot carry a key").Hint("give only the parameter's name, such as \"key\" or \"api_key\"")
	}
	return nil
}

func (a *Agent) resolveEgress(l *loader, c *Config) error {
	a.Network = cmp.Or(a.Network, NetworkRules)
	if err := oneOf("network", a.Network, NetworkRules, NetworkAsk); err != nil {
		return err
	}
	if len(a.Egress) > maxEgressRules {
		return fault.Errorf("more than %d egress rules", maxEgressRules).Hint("cover several hosts with \"*.example.com\"")
	}
	holders := map[string]string{}
	for i := range a.Egress {
		rule := &a.Egress[i]
		if err := rule.resolve(l, c); err != nil {
			return fmt.Errorf("egress rule %d: %w", i+1, err)
		}
		if rule.Credential == "" {
			continue
		}
		variable := c.Credentials[rule.Credential].Env
		if _, set := a.Env[variable]; set {
			return fault.Errorf("env.%s is also the variable of credentials.%s", variable, rule.Credential).Hint("remove it from env")
		}
		if other, taken := holders[variable]; taken && other != rule.Credential {
			return fault.Errorf("the credentials %s and %s share the variable %s", other, rule.Credential, variable).Hint("give each its own env")
		}
		holders[variable] = rule.Credential
	}
	return nil
}

func (e *Egress) resolve(l *loader, c *Config) error {
	host, err := pattern.Host(e.Host)
	if err != nil {
		return fault.Errorf("host cannot be %.300q: %w", e.Host, err).
			Hint("write \"api.example.com\" or \"*.example.com\", with no scheme, port or path")
	}
	e.Host, e.Port = host, cmp.Or(e.Port, 443)
	return cmp.Or(within("port", e.Port, 1, 65535), e.resolveProtocol(), e.resolveDecision(), e.checkPrograms(),
		e.resolveRequests(), e.resolveEncodedSlash(), e.resolveUpstream(), e.checkCredential(c), e.resolveCA(l))
}

func (e *Egress) resolveProtocol() error {
	switch {
	case e.Protocol == "" || e.Protocol == "http":
		e.Protocol = ""
	case !e.TCP():
		return oneOf("protocol", e.Protocol, "http", "tcp")
	case e.Inspects() || e.CAFile != "":
		return fault.New("a tcp rule passes bytes unread, so it cannot have methods, paths, credential or ca_file").Hint("remove those, or protocol")
	case strings.HasPrefix(e.Host, "*"):
		return fault.New("a tcp rule needs one host, since its connections carry no name").Hint("write a rule for each host")
	}
	return nil
}

func (e *Egress) resolveDecision() error {
	switch {
	case e.Decision == "" || e.Decision == "allow":
		e.Decision = ""
	case !e.Asks():
		return oneOf("decision", e.Decision, "allow", "ask")
	case e.Credential != "":
		return fault.New("no answer releases a credential, so a rule that asks cannot have one").Hint("remove decision or credential")
	}
	return nil
}

func (e *Egress) checkPrograms() error {
	if e.Programs != nil && len(e.Programs) == 0 || len(e.Programs) > maxEgressPrograms {
		return fault.Errorf("programs must list from 1 to %d", maxEgressPrograms).Hint("leave the key out to allow all")
	}
	for _, program := range e.Programs {
		if program != path.Clean(program) || strings.Contains(program, "/") && !path.IsAbs(program) || strings.Trim(program, "./") == "" ||
			strings.ContainsFunc(program, func(r rune) bool { return r < ' ' || r == '*' }) {
			return fault.Errorf("programs cannot hold %.300q", program).Hint("give a name, such as \"psql\", or a whole path, such as \"/usr/bin/psql\"")
		}
	}
	return nil
}

func (e *Egress) resolveRequests() error {
	if e.Methods != nil && len(e.Methods) == 0 || e.Paths != nil && len(e.Paths) == 0 {
		return fault.New("methods or paths is an empty list").Hint("leave the key out to allow all, or remove the rule to allow none")
	}
	for i, method := range e.Methods {
		e.Methods[i] = strings.ToUpper(method)
		if method == "" || strings.Trim(e.Methods[i], "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" || e.Methods[i] == "CONNECT" {
			return fault.Errorf("methods cannot hold %.64q", method).
				Hint("list methods such as \"GET\" and \"POST\", or leave the key out to allow all")
		}
	}
	for _, path := range e.Paths {
		if err := pattern.CheckPath(path); err != nil {
			return fault.Errorf("paths cannot hold %.300q: %w", path, err).Hint("write \"/v1/models\", \"/repos/*/issues\" or \"/v1/**\"")
		}
	}
	return nil
}

func (e *Egress) resolveEncodedSlash() error {
	switch {
	case e.EncodedSlash == "" || e.EncodedSlash == "allow":
		e.EncodedSlash = ""
	case e.EncodedSlash != "deny":
		return oneOf("encoded_slash", e.EncodedSlash, "allow", "deny")
	case len(e.Paths) == 0:
		return fault.New("encoded_slash needs paths, without which no path is judged").Hint("add paths = [\"/**\"]")
	case slices.ContainsFunc(e.Paths, pattern.HasEncodedSlash):
		return fault.New("paths holds an encoded slash, which encoded_slash denies").Hint("give that path a rule of its own")
	}
	return nil
}

func (e *Egress) resolveUpstream() error {
	if e.Upstream == "" {
		return nil
	}
	if port, ok := strings.CutPrefix(e.Upstream, "localhost:"); ok {
		e.Upstream = "127.0.0.1:" + port
	}
	pinned, err := netip.ParseAddrPort(e.Upstream)
	address := pinned.Addr().Unmap()
	if err != nil || pinned.Port() == 0 || address.WithZone("").IsUnspecified() || address.IsMulticast() {
		return fault.Errorf("upstream cannot be %.300q", e.Upstream).Hint("give one address and its port, such as \"127.0.0.1:11434\"")
	}
	e.Upstream = netip.AddrPortFrom(address, pinned.Port()).String()
	if len(e.Paths) == 0 && !e.TCP() {
		return fault.New("upstream needs paths, since a private server often has routes that manage it").
			Hint("list what the agent needs, such as paths = [\"/v1/chat/completions\"]")
	}
	return nil
}

func (e *Egress) checkCredential(c *Config) error {
	if e.Credential == "" {
		return nil
	}
	if _, ok := c.Credentials[e.Credential]; !ok {
		return fault.Errorf("there is no credential %.64q", e.Credential).Hint("add its table under [credentials], with file and env")
	}
	if e.Port == 80 && e.Upstream == "" {
		return fault.New("a credential is sent only over TLS or to an upstream, and port 80 is neither").Hint("use port 443")
	}
	return nil
}

func (e *Egress) resolveCA(l *loader) error {
	if e.CAFile == "" {
		return nil
	}
	l.absolute(&e.CAFile)
	data, err := l.read(e.CAFile)
	if err != nil {
		return fault.Errorf("ca_file: %w", err).Hint("name a PEM file that the supervisor's user can read")
	}
	for block, rest := pem.Decode([]byte(trimmed(data))); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "PRIVATE KEY") {
			return fault.Errorf("%s holds a private key", e.CAFile).Hint("give ca_file a file with only certificates")
		}
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			e.CA += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes}))
		}
	}
	if e.CA == "" {
		return fault.Errorf("%s holds no PEM certificate", e.CAFile).Hint("convert a DER file with: openssl x509 -inform der -in FILE")
	}
	return nil
}
