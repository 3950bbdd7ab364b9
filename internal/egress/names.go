package egress

import (
	"errors"
	"net"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/pattern"
)

// NameServer is where a sandbox looks names up. No query leaves it.
var NameServer = netip.MustParseAddrPort("127.0.0.1:53")

const (
	maxQuery = 1500
	// nameLife is in seconds. It is short, since a lookup is what opens doors.
	nameLife = 5
)

// serveNames answers a sandbox's queries until the socket is closed.
func (p *proxy) serveNames(socket net.PacketConn) {
	query := make([]byte, maxQuery)
	for {
		n, from, err := socket.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if reply, err := answerQuery(query[:n], p.lookUp); err == nil {
			_, _ = socket.WriteTo(reply, from) // the program asks again
		}
	}
}

// lookUp reports whether a name leads anywhere and, if one is wanted, its address.
func (p *proxy) lookUp(name string, wanted bool) (address netip.Addr, known bool) {
	policy := p.options.policy()
	ports := policy.portsOf(name)
	if !wanted {
		return address, ports != nil
	}
	var err error
	if ports == nil {
		err = refuse("egress/host", fault.Errorf("no egress rule allows %s, which a program looked up", name).
			Hintf("the operator can add [[agents.%s.egress]] with host = %q", policy.agent, name))
	} else {
		address, err = p.openDoors(name, ports)
	}
	if err != nil && p.ctx.Err() == nil {
		v := visit{client: &client{proxy: p, origin: p.options.origin(nil)}}
		v.host = name
		v.stop(err)
	}
	return address, ports != nil
}

// answerQuery knows only IPv4 addresses. Of other records, a known name has none.
func answerQuery(query []byte, lookUp func(name string, wanted bool) (netip.Addr, bool)) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response || header.OpCode != 0 {
		return nil, errors.New("it is no query")
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{Questions: []dnsmessage.Question{question}, Header: dnsmessage.Header{
		ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
		RCode: dnsmessage.RCodeNameError,
	}}
	name, err := pattern.CleanHost(question.Name.String())
	if err != nil || question.Class != dnsmessage.ClassINET {
		return reply.Pack()
	}
	address, known := lookUp(name, question.Type == dnsmessage.TypeA)
	if known {
		reply.RCode = dnsmessage.RCodeSuccess
	}
	if address.IsValid() {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: nameLife},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply.Pack()
}
