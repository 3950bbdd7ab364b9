package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/outward"
	"agent-supervisor/internal/pattern"
)

const maxNoProxy = 1000

// Proxy is a company's proxy, through which egress, models and Telegram are reached.
type Proxy struct {
	URL       string   `toml:"url"`
	LoginFile string   `toml:"login_file"`
	CAFile    string   `toml:"ca_file"`
	NoProxy   []string `toml:"no_proxy"`

	// CA holds the certificates of CAFile as PEM, and nothing else of it.
	CA string `toml:"-"`
}

// Read returns the proxy with its login, or nil if there is none. With an error
// it returns one through which nothing passes.
func (p Proxy) Read() (*outward.Proxy, error) {
	scheme, address, set := strings.Cut(p.URL, "://")
	if !set {
		return nil, nil //nolint:nilnil // a nil Proxy is the direct way
	}
	read := &outward.Proxy{Address: address, TLS: scheme == "https", CA: p.CA, Direct: p.NoProxy}
	if p.LoginFile == "" {
		return read, nil
	}
	login, err := ReadSecret(p.LoginFile)
	if err == nil && !strings.Contains(login, ":") {
		err = fmt.Errorf("%s has no colon", p.LoginFile)
	}
	if err != nil {
		read.LoginLost = true
		cause, _ := fault.Split(err.Error())
		return read, fault.Errorf("proxy.login_file: %s", cause).Hint("put user:password in that file, on one line of ASCII, and reload")
	}
	read.Login = login
	return read, nil
}

func (p *Proxy) resolve(l *loader) error {
	if p.URL == "" && p.LoginFile == "" && p.CAFile == "" && p.NoProxy == nil {
		return nil
	}
	l.secret(&p.LoginFile)
	authority := Egress{CAFile: p.CAFile}
	if err := cmp.Or(p.resolveURL(), p.resolveNoProxy(), authority.resolveCA(l)); err != nil {
		return fmt.Errorf("proxy: %w", err)
	}
	p.CAFile, p.CA = authority.CAFile, authority.CA
	return nil
}

// resolveURL never quotes the URL, which people often write with its password.
func (p *Proxy) resolveURL() error {
	if strings.Contains(p.URL, "@") {
		return fault.New("url holds a login").Hint("put user:password in a file of its own, and name that in login_file")
	}
	if u, err := url.Parse(p.URL); err == nil && strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment == "" {
		usual, known := map[string]string{"http": "80", "https": "443"}[u.Scheme]
		host, hostErr := pattern.CleanHost(u.Hostname())
		port, portErr := strconv.ParseUint(cmp.Or(u.Port(), usual), 10, 16)
		if known && hostErr == nil && portErr == nil && port > 0 {
			p.URL = u.Scheme + "://" + net.JoinHostPort(host, strconv.FormatUint(port, 10))
			return nil
		}
	}
	return fault.New("url is not the address of an HTTP proxy").Hint("write it as \"http://proxy.example.com:3128\"; SOCKS and PAC files are not read")
}

func (p *Proxy) resolveNoProxy() error {
	if len(p.NoProxy) > maxNoProxy {
		return fault.Errorf("no_proxy has more than %d entries", maxNoProxy).Hint("cover several hosts with \"*.example.com\"")
	}
	for i, entry := range p.NoProxy {
		if strings.HasPrefix(entry, ".") { // as the variable NO_PROXY has it
			entry = "*" + entry
		}
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			p.NoProxy[i] = prefix.Masked().String()
		} else if host, err := pattern.Host(entry); err == nil {
			p.NoProxy[i] = host
		} else if entry != "*" {
			return fault.Errorf("no_proxy cannot hold %.300q: %w", p.NoProxy[i], err).
				Hint("give each entry its own string, with no port: [\"example.com\", \"*.example.org\", \"10.0.0.0/8\"]")
		}
	}
	return nil
}
