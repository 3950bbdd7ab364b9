package egress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// maxRecordedPath keeps a request's record small.
const maxRecordedPath = 1 << 10

// A visit is one request or tunnel, as far as it is known, for the record.
type visit struct {
	client *client
	request
	// policy is what clear returned.
	policy        *Policy
	rule, address string
	credentials   []string
}

func (v *visit) write(outcome Outcome, rule, reason string) error {
	entry := Entry{
		Outcome: outcome, Rule: rule, Reason: reason, Host: v.host, Port: v.port, Method: v.method,
		Path: v.path[:min(len(v.path), maxRecordedPath)], Clipped: len(v.path) > maxRecordedPath,
		Address: v.address, Credential: strings.Join(v.credentials, ","),
	}
	entry.clip()
	return v.client.record(entry)
}

// allow records a visit before anything of it is sent.
func (v *visit) allow() error {
	reason := strings.TrimSpace(v.method + " " + v.String() + v.path[:min(len(v.path), 200)])
	if err := v.write(Allowed, v.rule, reason); err != nil {
		return &failure{"the audit log cannot be written, so nothing was sent", err}
	}
	return nil
}

// A failure is what went wrong with a visit that the rules allow. The sandbox
// is shown the text, and only the record has the cause.
type failure struct {
	text  string
	cause error
}

func (f *failure) Error() string { return f.text }

// An answer is the proxy's own reply.
type answer struct {
	status int
	text   string
}

// stop records why a visit ends, and returns what to tell the program.
func (v *visit) stop(err error) answer {
	p := v.client.proxy
	_ = p.refusals.Wait(p.ctx) // it only slows
	if errors.Is(err, errRevoked) {
		err = refuse("egress/revoked", fmt.Errorf("%s: %w", v.target, err))
	}
	// If the log fails, nothing has been allowed.
	if r, ok := errors.AsType[*refusal](err); ok {
		_ = v.write(Refused, r.rule, r.Error())
		return answer{http.StatusForbidden, r.Error()}
	}
	// Other errors may quote the server, which may quote a key.
	f, ok := errors.AsType[*failure](err)
	if company := companyFailure(err); company != nil {
		f = company
	} else if bad, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		f = &failure{fault.Join("its certificate was not verified", "for a private authority, the operator can set ca_file in the rule, or in [proxy]"), bad.Err}
	} else if !ok {
		f = &failure{text: "the server broke off, or gave no valid reply"}
	}
	text := v.String() + ": " + f.text
	reason, _, _ := strings.Cut(text, "\n")
	if f.cause != nil {
		reason += ": " + f.cause.Error()
	}
	_ = v.write(Failed, v.rule, reason)
	return answer{http.StatusBadGateway, text}
}

func (a answer) body() string { return "supervisor: " + a.text + "\n" }

func answerHTTP(w http.ResponseWriter, a answer) {
	http.Error(w, strings.TrimSuffix(a.body(), "\n"), a.status)
}

// answerRaw puts the text in the status line too, which is all that most clients
// show of a CONNECT that failed.
func answerRaw(w io.Writer, a answer) {
	fmt.Fprintf(w, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		a.status, escape.Line(strings.ReplaceAll(a.text, "\n", "; ")), len(a.body()), a.body())
}
