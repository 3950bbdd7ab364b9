package review

import (
	"reflect"
	"testing"

	"agent-supervisor/internal/config"
)

func TestAChangeOfProxyWaitsUnlessItOnlyDistrusts(t *testing.T) {
	const one, two = "1\n-----END CERTIFICATE-----\n", "2\n-----END CERTIFICATE-----\n"
	with := func(change func(*config.Proxy)) *config.Config {
		cfg := parse(t, "/s", "[proxy] ; url = 'http://a.example' ; login_file = 'k'")
		cfg.Proxy.CA = one
		change(&cfg.Proxy)
		return cfg
	}
	base := with(func(*config.Proxy) {})
	for i, next := range []*config.Config{
		with(func(p *config.Proxy) { *p = config.Proxy{} }),
		with(func(p *config.Proxy) { p.URL, p.CA = "http://b.example:80", two }),
		with(func(p *config.Proxy) { p.NoProxy = []string{"*"} }),
		with(func(p *config.Proxy) { p.CA += two }),
	} {
		if changes, both := compare(base, next); len(changes.With(Widens)) != 1 || !reflect.DeepEqual(both.Proxy, base.Proxy) {
			t.Errorf("change %d: got %v, and in force %+v", i, changes, both.Proxy)
		}
	}
	if changes, both := compare(parse(t, "/s", ""), base); len(changes.With(Widens)) != 1 || both.Proxy.URL+both.Proxy.CA != "" {
		t.Errorf("a new proxy: got %v, and in force %+v", changes, both.Proxy)
	}
	if changes, both := compare(with(func(p *config.Proxy) { p.CA += two }), base); len(changes) != 1 || changes[0].Effect != Narrows || both.Proxy.CA != one {
		t.Errorf("an authority less: got %v, and in force %+v", changes, both.Proxy)
	}
}
