package egress

import (
	"net/http"
	"net/url"
	"strings"
)

const (
	// maxStreams is how many requests one HTTP/2 connection carries at once.
	maxStreams = 100
	// A server may send a stream's window ahead of what the program has read, and the
	// proxy holds that. So only a few of a sandbox's requests at once get a wide one.
	wideWindow, narrowWindow = 4 << 20, 128 << 10
	maxWide                  = 16
)

// serverProtocols has HTTP/2 known by its first bytes, since the server is given
// streams on which TLS has already ended.
func serverProtocols() *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

// transports speaks to a server as the program spoke to the proxy.
type transports struct {
	// second falls back to HTTP/1.1 for a server that has no other.
	first, second, secondPlain *http.Transport
}

func newTransports(first *http.Transport, window int) *transports {
	t := &transports{first, first.Clone(), first.Clone()}
	t.second.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: window}
	t.secondPlain.HTTP2 = t.second.HTTP2
	t.second.Protocols, t.secondPlain.Protocols = new(http.Protocols), new(http.Protocols)
	t.second.Protocols.SetHTTP1(true)
	t.second.Protocols.SetHTTP2(true)
	t.secondPlain.Protocols.SetUnencryptedHTTP2(true)
	return t
}

func (t *transports) RoundTrip(r *http.Request) (*http.Response, error) {
	switch {
	case r.ProtoMajor != 2:
		return t.first.RoundTrip(r)
	case r.URL.Scheme == "https":
		return t.second.RoundTrip(r)
	}
	return t.secondPlain.RoundTrip(r)
}

func (t *transports) CloseIdleConnections() {
	for _, transport := range []*http.Transport{t.first, t.second, t.secondPlain} {
		transport.CloseIdleConnections()
	}
}

// isGRPC leaves out gRPC-Web, whose text form has other frames.
func isGRPC(header http.Header) bool {
	rest, ok := strings.CutPrefix(header.Get("Content-Type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

// answerRequest gives the proxy's own reply in the form that the program will show.
func answerRequest(w http.ResponseWriter, r *http.Request, a answer) {
	if r.ProtoMajor != 2 || !isGRPC(r.Header) {
		answerHTTP(w, a)
		return
	}
	const permissionDenied, unavailable = "7", "14"
	status := unavailable
	if a.status == http.StatusForbidden {
		status = permissionDenied
	}
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", status)
	w.Header().Set("Grpc-Message", url.PathEscape(strings.TrimSpace(a.body())))
}
