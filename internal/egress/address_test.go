package egress

import (
	"io"
	"net"
	"slices"
	"testing"
)

func TestSpecialAddressesAreNeverDialled(t *testing.T) {
	w := newWorld(t, `{host = "*.example.com", port = 80}, {host = "*.example.com"}, {host = "10.0.0.1", port = 80}`, nil)
	for _, address := range []string{
		"127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200", "168.63.129.16",
		"192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fe80::1%eth0", "fd00:ec2::254", "fec0::1", "ff02::1",
		"::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::", "2001::1",
		"93.184.215.99", // this machine's
	} {
		w.with(func() { w.answers = []string{publicAddress, address} })
		w.want("egress/address", "GET", "http://a.example.com/")
		w.want("egress/address", "GET", "https://a.example.com/")
	}
	w.want("egress/address", "GET", "http://10.0.0.1/")
	w.want("egress/address", "GET", "http://[::ffff:a00:1]/")
	for _, notation := range []string{"167772161", "0xa000001", "012.0.0.1", "10.1"} {
		w.want("egress/malformed", "GET", "http://"+notation+"/")
	}
	w.with(func() {
		if len(w.dialled) > 0 {
			t.Errorf("dialled %q", w.dialled)
		}
		w.answers = []string{"2606:2800:21f::1"}
	})
	w.want("egress/1", "GET", "http://a.example.com/")
}

func TestANameIsResolvedOnce(t *testing.T) {
	w := newWorld(t, `{host = "example.com", port = 80}`, nil)
	w.want("egress/1", "GET", "http://example.com/")
	w.with(func() { w.answers = []string{"127.0.0.1"} })
	w.plain.CloseClientConnections()
	w.want("egress/1", "GET", "http://example.com/")
	w.with(func() {
		if w.lookups != 1 || !slices.Equal(w.dialled, []string{publicAddress + ":80", publicAddress + ":80"}) {
			t.Errorf("%d lookups, dialled %q", w.lookups, w.dialled)
		}
	})
}

// A name can carry data to whoever answers for its domain.
func TestANameThatIsResolvedIsRecordedThoughNothingFollows(t *testing.T) {
	for _, said := range []string{"", "GET /"} {
		w := newWorld(t, `{host = "*.example.com"}`, nil)
		conn, err := net.Dial("tcp", w.proxy)
		check(t, err)
		_, err = io.WriteString(conn, "CONNECT data.example.com:443 HTTP/1.1\r\nHost: data.example.com:443\r\n\r\n"+said)
		check(t, err)
		got := make([]byte, len(connected))
		_, err = io.ReadFull(conn, got)
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		w.with(func() {
			if w.lookups != 1 || len(w.records) != 1 || w.records[0].Detail["host"] != "data.example.com" || len(w.dialled) > 0 {
				t.Errorf("after %q: got %q, %d lookups, dialled %q, records %+v", said, got, w.lookups, w.dialled, w.records)
			}
		})
	}
}

func TestUpstream(t *testing.T) {
	w := newWorld(t, `{host = "ollama.internal", port = 80, upstream = "127.0.0.1:11434", paths = ["/v1/models"]},
		{host = "own.internal", port = 80, upstream = "127.0.0.2:4242", paths = ["/**"]},
		{host = "own.internal", port = 81, upstream = "93.184.215.99:4242", paths = ["/**"]}`, nil)
	w.want("egress/1", "GET", "http://ollama.internal/v1/models")
	w.want("egress/request", "POST", "http://ollama.internal/api/pull")
	w.want("egress/address", "GET", "http://own.internal/")
	w.want("egress/address", "GET", "http://own.internal:81/")
	w.with(func() {
		if w.lookups != 0 || !slices.Equal(w.dialled, []string{"127.0.0.1:11434"}) {
			t.Errorf("%d lookups, dialled %q", w.lookups, w.dialled)
		}
	})
}
