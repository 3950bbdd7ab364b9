package doctor

import (
	"context"
	"net"
	"strconv"
	"strings"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/outward"
)

// checkProxy tries the login and the authority on a host that the configuration names.
func checkProxy(ctx context.Context, s Subject) []Check {
	const id, fix = "proxy", "correct the table [proxy]"
	proxy, err := s.Config.Proxy.Read()
	if proxy == nil {
		return nil
	} else if err != nil {
		return []Check{Failed(id, err, fix)}
	}
	target := carriedTarget(s.Config, proxy)
	if err := s.CheckProxy(ctx, calls.ProxyCheck{Proxy: *proxy, Target: target}); err != nil {
		check := Failed(id, err, fix)
		if target != "" {
			check.Summary = target + ": " + check.Summary
		}
		return []Check{check}
	}
	if target == "" {
		return []Check{passed(id, s.Config.Proxy.URL+" takes connections; no egress rule names an HTTPS host to try through it")}
	}
	return []Check{passed(id, s.Config.Proxy.URL+" leads to "+target)}
}

func carriedTarget(cfg *config.Config, proxy *outward.Proxy) string {
	for _, name := range cfg.AgentNames() {
		for _, rule := range cfg.Agents[name].Egress {
			if rule.Port == 443 && rule.Upstream+rule.CA == "" && !strings.HasPrefix(rule.Host, "*") && proxy.Carries(rule.Host) {
				return net.JoinHostPort(rule.Host, strconv.Itoa(rule.Port))
			}
		}
	}
	return ""
}
