package egress

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
)

// A program that reads nothing makes the proxy hold a window for each of its requests.
func TestManyRequestsGetNarrowWindows(t *testing.T) {
	w := newWorld(t, `{host = "example.com", port = 80}`, nil)
	windows := make(chan uint32, 100)
	w.running.network.dial = func(context.Context, string, string) (net.Conn, error) {
		conn, server := net.Pipe()
		go func() {
			defer server.Close()
			const preface, header, initialWindow = 24, 9, 4
			start := make([]byte, preface+header)
			_, _ = io.ReadFull(server, start)
			settings := make([]byte, start[preface+2])
			_, _ = io.ReadFull(server, settings)
			for setting := range slices.Chunk(settings, 6) {
				if setting[1] == initialWindow {
					windows <- binary.BigEndian.Uint32(setting[2:])
				}
			}
		}()
		return conn, nil
	}
	for _, c := range [][2]int32{{maxWide, wideWindow}, {maxWide + 1, narrowWindow}} {
		w.running.requests.Store(c[0])
		r := httptest.NewRequest(http.MethodGet, "http://example.com/", nil)
		r.ProtoMajor = 2
		program := &client{proxy: w.running, origin: w.origin(nil)}
		w.running.forward(httptest.NewRecorder(), r, &stream{client: program})
		if got := <-windows; got != uint32(c[1]) {
			t.Errorf("with %d requests, the window is %d", c[0], got)
		}
		for len(windows) > 0 {
			<-windows
		}
	}
}
