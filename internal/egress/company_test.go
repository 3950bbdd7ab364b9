package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fakeproxy"
)

// behindCompany gives a world a company's proxy, which stands in for its plain
// server: each address but those of port 443 leads there.
func behindCompany(t *testing.T, rules, login string) (*world, *fakeproxy.Server) {
	w := newWorld(t, "", nil)
	company := fakeproxy.New(t, map[string]string{"example.com:443": w.secure.Listener.Addr().String(), "a.example.com:443": w.secure.Listener.Addr().String(), "example.com:80": w.plain.Listener.Addr().String()})
	company.Start()
	w.plain = company.Server
	w.write("login", login+"\r\n")
	cfg, err := config.Load(w.write("supervisor.toml", "state_dir = 'state'\n[agents.default]\negress = ["+rules+"]\n"+
		"[proxy]\nurl = 'http://127.0.0.1:3128'\nlogin_file = 'login'\nca_file = 'ca.pem'\nno_proxy = ['direct.example.com']\n"))
	check(t, err)
	settings := ReadSettings(cfg)
	w.policy.Store(settings.policy("default"))
	inside, err := settings.Inside("default", nil, NewAuthority(w.dir))
	if check(t, err); !strings.Contains(string(inside.Files[bundlePath]), cfg.Proxy.CA) || strings.Contains(fmt.Sprintf("%s", inside.Env), "canary") {
		t.Errorf("the sandbox lacks the company's authority, or has the login: %q", inside.Env)
	}
	return w, company
}

func TestBehindACompanysProxy(t *testing.T) {
	w, company := behindCompany(t, `{host = "example.com"}, {host = "example.com", port = 80}, {host = "*.example.com", paths = ["/a"]},
		{host = "b.example.com", paths = ["/b"], upstream = "127.0.0.1:8443"}`, fakeproxy.Login)
	w.want("egress/1", "GET", "https://example.com/")
	if seen := w.want("egress/2", "GET", "http://example.com/"); seen.Header.Get("Proxy-Authorization") != "" {
		t.Error("the server got the login")
	}
	w.want("egress/3", "GET", "https://a.example.com/a")
	w.want("egress/request", "GET", "https://a.example.com/b")
	w.want("egress/3", "GET", "https://direct.example.com/a")
	w.want("egress/4", "GET", "https://b.example.com/b")
	w.with(func() { w.answers = []string{"10.0.0.1"} })
	w.want("egress/address", "GET", "https://c.example.com/a")
	if asked := company.Asked(); !slices.Equal(asked, []string{"CONNECT example.com:443", "GET example.com:80", "CONNECT a.example.com:443"}) {
		t.Errorf("the company's proxy was asked %q", asked)
	}
	w.with(func() {
		if direct := w.dialled[3:]; !slices.Equal(direct, []string{publicAddress + ":443", "127.0.0.1:8443"}) || w.records[0].Detail["address"] != "proxy 127.0.0.1:3128" {
			t.Errorf("dialled %q, recorded %+v", w.dialled, w.records[0])
		}
	})
}

func TestACompanysRefusalIsExplainedWithoutTheLogin(t *testing.T) {
	const rules = `{host = "*.test"}, {host = "*.test", port = 80}, {host = "read.test", paths = ["/**"]}`
	for login, want := range map[string]string{fakeproxy.Login: "403", "ana:canary>>>wrong": "hint: the operator can correct user:password"} {
		w, _ := behindCompany(t, rules, login)
		for _, address := range []string{"https://tunnel.test/", "https://read.test/", "http://plain.test/"} {
			got := w.do("GET", address)
			w.with(func() {
				if all := fmt.Sprint(got, w.records); !strings.Contains(got, want) || strings.Contains(all, "canary") || strings.Contains(all, fakeproxy.Token()[:12]) {
					t.Errorf("%s: want %q, got %s", address, want, all)
				}
			})
		}
	}
}

func TestNamesThatOnlyACompanysProxyResolves(t *testing.T) {
	w, _ := behindCompany(t, `{host = "wiki.internal"}, {host = "a.localhost"}`, fakeproxy.Login)
	unknown := &net.DNSError{Err: "no such host", IsNotFound: true}
	for _, c := range []struct {
		host    string
		lookup  error
		carried bool
	}{
		{"example.com", unknown, true}, {"example.com", context.DeadlineExceeded, true}, {"wiki.internal", unknown, true}, {publicAddress, nil, true},
		{"example.com", errors.New("too many lookups at once"), false},
		{"other.internal", unknown, false}, {"intranet", unknown, false}, {"a.localhost", unknown, false}, {"10.0.0.1", nil, false},
	} {
		n := w.running.network
		n.lookup = func(context.Context, string, string) ([]netip.Addr, error) { return nil, c.lookup }
		hops, err := n.resolve(t.Context(), w.policy.Load(), &rule{}, target{c.host, 443})
		if (err == nil) != c.carried || err == nil && hops[0].company == nil {
			t.Errorf("%+v: got %v, %v", c, hops, err)
		}
	}
}
