package calls

import (
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/outward"
)

// What the monitor asks of the channels and the model process about a company's proxy.
var (
	// UseProxy comes before their first request, and at each reload.
	UseProxy = link.Method[*outward.Proxy, None, None]{Name: "use proxy", Limit: large}
	// CheckProxy tries the way to a host and port. Only the model process answers it.
	CheckProxy = link.Method[ProxyCheck, None, None]{Name: "check proxy", Limit: large}
)

// ProxyCheck has the Target "" to try only the proxy's own port.
type ProxyCheck struct {
	Proxy  outward.Proxy
	Target string
}
