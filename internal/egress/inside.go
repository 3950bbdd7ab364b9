package egress

import (
	"slices"
	"strconv"
	"strings"
)

// Port is where the proxy listens on a sandbox's own loopback.
const Port = 18788

// Inside is what a sandbox is given so that its programs use the proxy.
type Inside struct {
	Env   []string
	Files map[string][]byte
}

// Inside takes an agent and its own variables. It fails if a key could not be
// read, which is better learned before a program starts.
func (s *Settings) Inside(agent string, env map[string]string, authority *Authority) (Inside, error) {
	in := Inside{Files: map[string][]byte{"/etc/resolv.conf": []byte("nameserver " + NameServer.Addr().String() + "\n")}}
	if s.companyErr != nil {
		return in, s.companyErr
	}
	// A company's proxy may inspect a tunnel, or refuse it, which is then explained over TLS.
	extra, inspects := append([]byte(nil), s.Company.Authorities()...), s.Company != nil
	// A program's own servers are on the sandbox's loopback, unless a rule takes the name.
	local := append(slices.Clone(ownNames), "sandbox") // its host name
	for _, r := range s.policy(agent).rules {
		local = slices.DeleteFunc(local, func(host string) bool { return host == r.Host && !r.TCP() })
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
		in.trust(extra, env)
	}
	return in, nil
}

func (in *Inside) set(value string, names ...string) {
	for _, name := range names {
		in.Env = append(in.Env, name+"="+value)
	}
}
