package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
)

// A Token is the digest of a secret. Comparing digests hides the secret's
// length as well as how much of a guess is right.
type Token [sha256.Size]byte

// NewToken returns the token for a secret.
func NewToken(secret string) Token { return sha256.Sum256([]byte(secret)) }

// Matches reports whether a request bears the token, in a time that does not
// depend on the secret.
func (t Token) Matches(r *http.Request) bool {
	scheme, guess, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	digest := NewToken(strings.TrimLeft(guess, " "))
	return subtle.ConstantTimeCompare(digest[:], t[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

// CheckHost refuses what a web page could send: a request under the page's own
// name, which DNS can point here, or one from another origin. It reports
// whether the request may go on.
func CheckHost(w http.ResponseWriter, r *http.Request, allowed []string, gate *channel.Gate) bool {
	name := (&url.URL{Host: r.Host}).Hostname()
	listed := slices.ContainsFunc(allowed, func(entry string) bool {
		return strings.EqualFold(entry, r.Host) || strings.EqualFold(strings.Trim(entry, "[]"), name)
	})
	origin := r.Header.Get("Origin")
	switch {
	case !listed && !config.Loopback(name):
		gate.RefuseStranger(r, calls.RuleHost, fmt.Sprintf("the host %.100q is not in allowed_hosts", r.Host))
		Refuse(w, http.StatusForbidden, fault.New("the Host header is not allowed").Hint("add that name to the channel's allowed_hosts"))
	case origin != "" && !strings.EqualFold(origin, "http://"+r.Host) && !strings.EqualFold(origin, "https://"+r.Host):
		gate.RefuseStranger(r, calls.RuleHost, fmt.Sprintf("a request from the web page %.100q", origin))
		Refuse(w, http.StatusForbidden, fault.New("requests from web pages are not allowed").
			Hint("send it from a server, without an Origin header"))
	default:
		return true
	}
	return false
}

// Refuse answers a request whose body is not wanted.
func Refuse(w http.ResponseWriter, status int, err error) {
	// The server reads on to the end of the body, which may never come.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second))
	api.WriteError(w, &api.StatusError{Status: status, Err: err})
}

// Unauthorized gives the one answer that every wrong or missing secret gets.
func Unauthorized(w http.ResponseWriter, r *http.Request, gate *channel.Gate) {
	gate.RefuseStranger(r, calls.RuleSender, "a wrong or missing token")
	w.Header().Set("WWW-Authenticate", "Bearer")
	Refuse(w, http.StatusUnauthorized, errors.New("unauthorized"))
}

// TooMany answers a sender who is over the rate limit.
func TooMany(w http.ResponseWriter, refusal *channel.RateError) {
	w.Header().Set("Retry-After", strconv.Itoa(int(refusal.Wait.Seconds())))
	Refuse(w, http.StatusTooManyRequests, refusal)
}
