package e2b

import (
	"net/http"
	"strings"
	"testing"
)

func FuzzPort(f *testing.F) {
	f.Add("8080-"+strings.Repeat("a", idLength)+".secret.localhost:1", "8080")
	f.Add("0-a.b", "49983")
	f.Fuzz(func(t *testing.T, host, header string) {
		r := &http.Request{Host: host, Header: http.Header{"E2b-Sandbox-Port": {header}}}
		v, ok := portByName(r)
		if ok && (v.port < 1 || v.port > 65535 || !strings.Contains(strings.ToLower(host), "-"+v.proof.Sandbox+"."+v.proof.Guest+".")) {
			t.Errorf("%q gave %+v", host, v)
		}
		if port := portByHeader(r); port < -1 || port > 65535 || port == ownPort {
			t.Errorf("%q gave the port %d", header, port)
		}
	})
}
