package egress

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"
)

// askForPlainReply keeps a server from compressing a key or cutting it in pieces.
func askForPlainReply(header http.Header) {
	header.Set("Accept-Encoding", "identity")
	for _, name := range []string{"Range", "If-Range", "Request-Range"} {
		header.Del(name)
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
	reply.Body = struct {
		io.Reader
		io.Closer
	}{plain, reply.Body}
	reply.ContentLength = -1
	reply.Header.Del("Content-Length")
	reply.Header.Del("Content-Encoding")
	return nil
}

// A redactor masks secrets in all of a reply: interim and final headers, body
// and trailers. A mask is as long as its secret, so lengths and framing hold.
type redactor struct {
	http.ResponseWriter
	secrets [][]byte // the longest first
	// held is the end of the body so far, if a secret could start with it.
	held []byte
}

// Unwrap lets an http.ResponseController flush.
func (r *redactor) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *redactor) WriteHeader(status int) {
	r.maskHeaders()
	r.ResponseWriter.WriteHeader(status)
}

func (r *redactor) Write(data []byte) (int, error) {
	r.held = append(r.held, data...)
	text := r.held
	r.mask(text)
	ready := len(text) - r.undecided(text)
	_, err := r.ResponseWriter.Write(text[:ready])
	r.held = text[:copy(text, text[ready:])]
	return len(data), err
}

// finish ends a reply that came whole. Of one that broke off, held is dropped.
func (r *redactor) finish() {
	if len(r.held) > 0 {
		_, _ = r.ResponseWriter.Write(r.held) // the client has gone
	}
	r.maskHeaders()
}

func (r *redactor) mask(text []byte) {
	for _, secret := range r.secrets {
		for rest := text; ; rest = rest[len(secret):] {
			at := bytes.Index(rest, secret)
			if at < 0 {
				break
			}
			rest = rest[at:]
			copy(rest[:len(secret)], "[redacted]"+strings.Repeat("*", len(secret)))
		}
	}
}

// undecided returns the length of the end of text that could begin a secret. It
// goes by the kind of character alone: were only a true prefix held back, a
// sandbox could have guesses echoed, and read a key from where the chunks end.
func (r *redactor) undecided(text []byte) int {
	ends := func(c rune) bool { return c < ' ' }
	if !slices.ContainsFunc(r.secrets, func(secret []byte) bool { return bytes.ContainsFunc(secret, endsToken) }) {
		ends = endsToken
	}
	tail := text[max(0, len(text)-len(r.secrets[0])+1):]
	return len(tail) - 1 - bytes.LastIndexFunc(tail, ends)
}

// endsToken knows the characters that no usual key has.
func endsToken(c rune) bool { return c <= ' ' || strings.ContainsRune(`"<>[]{}`, c) }

func (r *redactor) maskHeaders() {
	header := r.Header()
	header.Del("Trailer") // it repeats names; trailers that it announced are dropped
	for name, values := range header {
		// net/http changes the case of a name, which does not hide a key.
		folded := bytes.ToLower([]byte(name))
		if slices.ContainsFunc(r.secrets, func(secret []byte) bool { return bytes.Contains(folded, bytes.ToLower(secret)) }) {
			delete(header, name)
		}
		for i, value := range values {
			text := []byte(value)
			r.mask(text)
			values[i] = string(text)
		}
	}
}

// longestFirst orders secrets so that one which holds another is masked whole.
func longestFirst(secrets [][]byte) [][]byte {
	slices.SortFunc(secrets, func(a, b []byte) int { return len(b) - len(a) })
	return secrets
}
