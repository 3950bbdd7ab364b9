package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// dialDoor connects as a program that knows no proxy does.
func (w *world) dialDoor(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", w.running.inside.names.LocalAddr().String())
	}}
	found, err := resolver.LookupNetIP(ctx, "ip", host+".")
	if err != nil {
		return nil, err
	}
	door, open := w.doors.Load(netip.MustParseAddrPort(found[0].Unmap().String() + ":" + port))
	if !open {
		return nil, fmt.Errorf("%s has no door", address)
	}
	return net.Dial("tcp", door.(string))
}

func TestDoorsGiveWhatTheRulesGive(t *testing.T) {
	w := newWorld(t, inspected+`, {host = "example.com"}, {host = "*.cdn.example.com", port = 8080}`, nil)
	transport := w.client.Transport.(*http.Transport)
	transport.Proxy, transport.DialContext = nil, w.dialDoor
	for _, name := range []string{"a.cdn.example.com:8080", "example.com:443"} {
		conn, err := w.dialDoor(t.Context(), "tcp", name)
		check(t, err)
		check(t, conn.Close())
	}
	w.want("egress/host", "GET", "https://other.example.com/")
	w.want("egress/host", "GET", "http://example.com/")
	w.want("egress/host", "GET", "https://a.cdn.example.com/")
	w.want("egress/request", "POST", "https://api.example.com/v1/a")
	w.want("egress/mismatch", "GET", "https://api.example.com/v1/a", "Host: example.com")
	w.with(func() {
		if w.lookups > 0 {
			t.Error("a name was resolved outside before anything was allowed")
		}
	})
	w.want("egress/1", "GET", "https://api.example.com/v1/a")
	w.want("egress/2", "GET", "https://example.com/")
	w.want("egress/3", "GET", "http://a.cdn.example.com:8080/")
	w.with(func() { w.answers = []string{"10.0.0.1"} })
	w.want("egress/address", "GET", "http://b.cdn.example.com:8080/")
}

func TestOnlyATCPRulePassesAnyBytes(t *testing.T) {
	const tcp = `{host = "db.example.com", port = 5432, protocol = "tcp"}`
	w := newWorld(t, tcp+`, {host = "web.example.com", port = 5432}`, func(rw http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(rw).Flush()
		<-r.Context().Done()
	})
	say := func(host, text string) net.Conn {
		conn, err := w.dialDoor(t.Context(), "tcp", host+":5432")
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = io.WriteString(conn, text)
		check(t, err)
		return conn
	}
	for host, reaches := range map[string]bool{"db.example.com": true, "web.example.com": false} {
		if reply, _ := io.ReadAll(say(host, "\x00 no HTTP\n")); strings.Contains(string(reply), "400 Bad Request") != reaches {
			t.Errorf("%s: %q", host, reply)
		}
	}
	// The server never ends this reply, so only the loss of the rule does.
	open := say("db.example.com", "GET / HTTP/1.1\r\nHost: any\r\n\r\n")
	_, err := open.Read(make([]byte, 1))
	check(t, err)
	w.configure(strings.Replace(tcp, `"tcp"`, `"http"`, 1))
	_, _ = io.ReadAll(open)
}

func TestTheOldestNameMakesRoom(t *testing.T) {
	d := doors{sites: map[netip.Addr]*site{}}
	first, _ := d.siteOf("first")
	for i := range maxSites {
		d.siteOf(fmt.Sprint("name", i))
	}
	if len(d.sites) != maxSites || d.sites[first] != nil {
		t.Errorf("%d names have doors, the first among them: %v", len(d.sites), d.sites[first] != nil)
	}
	if again, _ := d.siteOf("first"); again != first || !MadeUp.Contains(first) {
		t.Errorf("it had %s, and now has %s", first, again)
	}
}

func FuzzAnswerQuery(f *testing.F) {
	f.Add([]byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x04test\x00\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, query []byte) {
		reply, err := answerQuery(query, func(string, bool) (netip.Addr, bool) { return MadeUp.Addr(), true })
		var message dnsmessage.Message
		if err == nil && (message.Unpack(reply) != nil || !message.Response) {
			t.Fatalf("%q is no reply", reply)
		}
	})
}
