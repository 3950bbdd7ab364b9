package egress

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// Port is where the proxy listens on a sandbox's own loopback.
const Port = 18788

const (
	// extraPath holds what a sandbox trusts beside the host's authorities.
	extraPath  = "/etc/agent-supervisor/ca.pem"
	bundlePath = "/etc/agent-supervisor/ca-bundle.pem"
)

// Inside is what a sandbox is given so that its programs use the proxy.
type Inside struct {
	Env   []string
	Files map[string][]byte
}

// Inside returns the same for an agent every time. It fails if a key could not
// be read, which is better learned before a program starts.
func (s *Settings) Inside(agent string, authority *Authority) (Inside, error) {
	var in Inside
	if s.companyErr != nil {
		return in, s.companyErr
	}
	// A company's proxy may inspect a tunnel, or refuse it, which is then explained over TLS.
	extra, inspects := append([]byte(nil), s.Company.Authorities()...), s.Company != nil
	// A program's own servers are on the sandbox's loopback, unless a rule takes the name.
	local := []string{"localhost", "127.0.0.1", "::1"}
	for _, r := range s.policy(agent).rules {
		local = slices.DeleteFunc(local, func(host string) bool { return host == r.Host })
		inspects = inspects || r.Inspects()
		if !r.Inspects() { // the program itself verifies the server
			extra = append(extra, r.CA...)
		}
		if r.key != nil {
			if r.key.err != nil {
				return in, r.key.err
			}
			in.set(r.key.placeholder, r.key.env)
		}
	}
	in.set("http://127.0.0.1:"+strconv.Itoa(Port), "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
	in.set(strings.Join(local, ","), "no_proxy", "NO_PROXY")
	in.set("1", "NODE_USE_ENV_PROXY")
	if inspects {
		own, err := authority.certificate()
		if err != nil {
			return in, err
		}
		extra = append(extra, own...)
	}
	if extra != nil {
		in.Files = map[string][]byte{extraPath: extra, bundlePath: slices.Concat(extra, hostBundle())}
		in.set(extraPath, "NODE_EXTRA_CA_CERTS")
		in.set(bundlePath, "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE")
	}
	return in, nil
}

func (in *Inside) set(value string, names ...string) {
	for _, name := range names {
		in.Env = append(in.Env, name+"="+value)
	}
}

// hostBundle returns the public authorities, which tunnelled hosts need.
func hostBundle() []byte {
	for _, path := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		if bundle, err := os.ReadFile(path); err == nil {
			return bundle
		}
	}
	return nil
}
