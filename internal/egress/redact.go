package egress

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"

	"agent-supervisor/internal/fault"
)

// askForPlainReply keeps a server from compressing a key or cutting it in pieces.
func askForPlainReply(header http.Header) {
	header.Set("Accept-Encoding", "identity")
	for _, name := range []string{"Range", "If-Range", "Request-Range", "Sec-WebSocket-Extensions"} {
		header.Del(name)
	}
	if isGRPC(header) {
		header.Set("Grpc-Accept-Encoding", "identity")
	}
}

// makePlain decompresses the reply of a server that compressed it all the same.
func makePlain(reply *http.Response) error {
	reply.Header.Del("Accept-Ranges")
	coding := strings.ToLower(strings.Join(reply.Header.Values("Content-Encoding"), ","))
	if coding == "" || coding == "identity" || reply.Body == http.NoBody {
		return nil
	}
	var plain io.Reader
	var err error
	switch coding {
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(reply.Body)
	case "deflate":
		plain, err = zlib.NewReader(reply.Body)
	default:
		return refuse("egress/encoding", fault.New("the reply is compressed in a way in which a key cannot be found").
			Hint("the server must honour Accept-Encoding: identity, or use gzip"))
	}
	if err != nil {
		return err
	}
	reply.Body = readCloser{plain, reply.Body}
	reply.ContentLength = -1
	reply.Header.Del("Content-Length")
	reply.Header.Del("Content-Encoding")
	return nil
}

// A redactor masks secrets in all of a reply: interim and final headers, body
// and trailers. A mask is as long as its secret, so lengths and framing hold.
type redactor struct {
	http.ResponseWriter
	masker
	// framed says that the body is masked as it is read, message by message.
	framed bool
}

// prepare makes a reply one in which secrets can be found.
func (r *redactor) prepare(reply *http.Response) error {
	if conn, ok := reply.Body.(io.ReadWriteCloser); ok && reply.StatusCode == http.StatusSwitchingProtocols {
		// All of it goes straight to the connection.
		reply.Status = ""
		r.maskHeaders(reply.Header)
		reply.Body = struct {
			io.Reader
			io.WriteCloser
		}{maskWebSocket(conn, r.secrets), conn}
		return nil
	}
	reply.Trailer = nil // their names, which would be announced unmasked; they still follow the body
	err := makePlain(reply)
	if r.framed = reply.ProtoMajor == 2 && isGRPC(reply.Header); r.framed {
		reply.Body = readCloser{maskGRPC(reply.Body, r.secrets), reply.Body}
	}
	return err
}

type readCloser struct {
	io.Reader
	io.Closer
}

// Unwrap lets an http.ResponseController flush.
func (r *redactor) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *redactor) WriteHeader(status int) {
	r.maskHeaders(r.Header())
	r.ResponseWriter.WriteHeader(status)
}

func (r *redactor) Write(data []byte) (int, error) {
	ready := data
	if !r.framed {
		ready = r.pass(data, false)
	}
	_, err := r.ResponseWriter.Write(ready)
	return len(data), err
}

// finish ends a reply that came whole. Of one that broke off, held is dropped.
func (r *redactor) finish() {
	if len(r.held) > 0 {
		_, _ = r.ResponseWriter.Write(r.held) // the client has gone
	}
	r.maskHeaders(r.Header())
}
