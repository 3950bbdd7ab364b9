package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/outward"
	"agent-supervisor/internal/pattern"
)

// carriedLookupTimeout is short because such a network often drops DNS queries.
const carriedLookupTimeout = 3 * time.Second

// A hop is where a connection goes: to a checked address, or else to a company's
// proxy, which is told the target's name.
type hop struct {
	netip.AddrPort
	company *outward.Proxy
	target  target
}

// String is the address in the record.
func (h hop) String() string {
	if h.company != nil {
		return "proxy " + h.company.Address
	}
	return h.AddrPort.String()
}

// prepare fits a transport whose DialContext calls connect to its hop.
func (n network) prepare(transport *http.Transport, h hop) {
	if h.company != nil {
		h.company.CarryPlain(transport, n.dial)
	}
}

// resolveCarried guards a target as far as it can be from here. The company's
// proxy resolves the name again, and often is alone in being able to.
func (n network) resolveCarried(ctx context.Context, p *Policy, t target) ([]hop, error) {
	ctx, cancel := context.WithTimeout(ctx, carriedLookupTimeout)
	defer cancel()
	_, err := n.resolvePublic(ctx, p, t)
	if f, failed := errors.AsType[*failure](err); failed && unknownName(f.cause) {
		if err = nil; privateName(p, t.host) {
			err = refuse("egress/address", fault.Errorf("%s is a name of a private network", t.host).
				Hintf("the operator can name it in full, or pin it with upstream and paths, in [[agents.%s.egress]]", p.agent))
		}
	}
	if err != nil {
		return nil, err
	}
	return []hop{{company: p.company, target: t}}, nil
}

// unknownName tells the name service's failure from the supervisor's own, which a
// sandbox could bring about with a flood of lookups.
func unknownName(err error) bool {
	_, answered := errors.AsType[*net.DNSError](err)
	return answered || errors.Is(err, context.DeadlineExceeded)
}

// privateName reports whether a name cannot be public. One that the operator wrote
// out is let through, unless it would be the proxy's own machine.
func privateName(p *Policy, host string) bool {
	if pattern.HostCovers("*.localhost", "."+host) {
		return true
	}
	reserved := slices.ContainsFunc([]string{"*.local", "*.localdomain", "*.internal", "*.home.arpa"}, func(zone string) bool {
		return pattern.HostCovers(zone, host)
	})
	return (reserved || !strings.Contains(host, ".")) && !slices.ContainsFunc(p.rules, func(r rule) bool { return r.Host == host })
}

// companyFailure returns what a sandbox may know of an error at the company's proxy, or nil.
func companyFailure(err error) *failure {
	if e, ok := errors.AsType[*outward.Error](err); ok {
		return &failure{fault.Join(e.Text, e.Remedy), e.Cause}
	}
	return nil
}

// explain passes on a tunnel's error, unless the company's proxy refused it. The
// program has been told that the tunnel is open, so that is answered in the server's
// place, as a request that is read would be.
func (p *proxy) explain(v *visit, greeting []byte, err error) error {
	if companyFailure(err) == nil {
		return err
	}
	refusal := v.stop(err)
	_ = v.client.SetDeadline(time.Now().Add(greetingTimeout))
	secured := tls.Server(rewound{v.client, io.MultiReader(bytes.NewReader(greeting), v.client)}, &tls.Config{
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.options.signer.leaf(v.host) },
	})
	defer secured.Close()
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(secured, maxHeaders))); err == nil {
		answerRaw(secured, refusal)
	}
	return nil
}
