// Package e2b is the monitor's side of the E2B channel. It holds the clients' keys and
// the table of their sandboxes, so both outlast the gateway and neither is known to it.
package e2b

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

var (
	errKey = calls.Unproven.Of(fault.New("the API key is wrong or missing").
		Hint("set E2B_API_KEY to what channels.e2b.token_file holds"))
	errToken = calls.Unproven.Of(errors.New("the sandbox's access token is wrong or missing"))
	// The SDKs look for the words "was not found".
	errGone       = calls.Gone.Of(errors.New("the sandbox was not found"))
	errKeyChanged = errors.New("its client's key was changed")
	errStopping   = errors.New("the service stopped")
)

// Keys holds each client's key by its name.
type Keys map[string]string

// A Table is the sandboxes of all the clients.
type Table struct {
	pipeline *core.Pipeline
	approver func(config.Grant) approval.Approver
	work     context.Context
	living   sync.WaitGroup

	mu     sync.Mutex
	keys   Keys
	boxes  map[string]*box
	closed bool
}

// New returns a table with no clients. Its sandboxes end when work does.
func New(work context.Context, pipeline *core.Pipeline, approver func(config.Grant) approval.Approver) *Table {
	return &Table{pipeline: pipeline, approver: approver, work: work, boxes: map[string]*box{}}
}

// Handlers is all that the channel can ask.
func (t *Table) Handlers() []link.Handler {
	return append(t.fileHandlers(),
		calls.Identify.Handler(t.identify), calls.CreateSandbox.Handler(t.create), calls.ListSandboxes.Handler(t.list),
		calls.RenewSandbox.Handler(t.renew), calls.KillSandbox.Handler(t.kill), calls.MeasureSandbox.Handler(t.measure),
		calls.ForkSandbox.Handler(t.fork), calls.TakeSnapshot.Handler(t.takeSnapshot),
		calls.DropSnapshot.Handler(t.dropSnapshot), calls.ListSnapshots.Handler(t.listSnapshots),
		calls.StartProcess.StreamHandler(t.start), calls.FollowProcess.StreamHandler(t.follow),
		calls.ListProcesses.Handler(t.listProcesses), calls.SteerProcess.Handler(t.steer))
}

// SetKeys ends the sandboxes of each client whose key is no longer the same.
func (t *Table) SetKeys(keys Keys) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range t.boxes {
		if keys[b.caller.Sender] != t.keys[b.caller.Sender] {
			b.end(errKeyChanged)
		}
	}
	t.keys = keys
}

// Close ends every sandbox, and waits for that.
func (t *Table) Close() {
	t.mu.Lock()
	t.closed = true
	for _, b := range t.boxes {
		b.end(errStopping)
	}
	t.mu.Unlock()
	t.living.Wait()
}

// same compares secrets in a time that tells nothing of the real one.
func same(guess, secret string) bool {
	a, b := sha256.Sum256([]byte(guess)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// client returns who has a key, as the routes will see them, if their role runs anything.
func (t *Table) client(key string) (who.Caller, error) {
	caller, err := t.bearer(key)
	if err != nil {
		return caller, err
	}
	if err := t.pipeline.Config().Permit(caller, roles.Work); err != nil {
		return who.Caller{}, t.pipeline.Refuse(caller, core.RuleRole, err)
	}
	return caller, nil
}

func (t *Table) bearer(key string) (who.Caller, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for sender, real := range t.keys {
		if same(key, real) {
			return who.Caller{Channel: config.ChannelE2B, Sender: sender}, nil
		}
	}
	return who.Caller{}, errKey
}

func (t *Table) all() []*box {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(t.boxes)), func(b *box) bool { return b.ctx.Err() != nil })
}

func (t *Table) find(id string) (*box, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b := t.boxes[id]; b != nil && b.ctx.Err() == nil {
		return b, nil
	}
	return nil, errGone
}

// owned returns the sandbox that a key opens. Another client's does not exist.
func (t *Table) owned(proof calls.Proof) (*box, error) {
	client, err := t.client(proof.Key)
	if err != nil {
		return nil, err
	}
	if b, err := t.find(proof.Sandbox); err == nil && b.caller.Sender == client.Sender {
		return b, nil
	}
	return nil, errGone
}

// opened returns the sandbox that a token opens.
func (t *Table) opened(proof calls.Proof) (*box, error) {
	b, err := t.find(proof.Sandbox)
	if err == nil && !same(proof.Token, b.token) {
		return nil, errToken
	}
	return b, err
}

// visited is opened, for a sandbox's ports.
func (t *Table) visited(proof calls.Proof) (*box, error) {
	if b, err := t.find(proof.Sandbox); err == nil && same(proof.Guest, b.guest) {
		return b, nil
	}
	return t.opened(proof)
}

// signer returns the sandbox whose token signed a URL.
func (t *Table) signer(s *calls.Signature) (*box, error) {
	operation, suffix := "read", ""
	if s.Write {
		operation = "write"
	}
	if s.Expires != "" {
		suffix = ":" + s.Expires
	}
	// A colon there would let one text stand for two requests.
	if s.User != "" && s.User != config.E2BUser {
		return nil, fault.Invalid.Of(fault.New("signing as another user is not offered by agent-supervisor").Hint("leave the user out"))
	}
	for _, b := range t.all() {
		sum := sha256.Sum256([]byte(strings.Join([]string{s.Path, operation, s.User, b.token}, ":") + suffix))
		if !same(s.Value, "v1_"+base64.RawStdEncoding.EncodeToString(sum[:])) {
			continue
		}
		if expires, _ := strconv.ParseInt(s.Expires, 10, 64); s.Expires != "" && expires < time.Now().Unix() {
			return nil, calls.Unproven.Of(errors.New("signature is already expired"))
		}
		return b, nil
	}
	return nil, calls.Unproven.Of(errors.New("the signature is not that of a running sandbox"))
}

// holder returns the sandbox of a file that a token or a signature opens. To sign for
// an upload with no path is to sign for any.
func (t *Table) holder(proof calls.Proof, name string, write bool) (*box, error) {
	s := proof.Signed
	if s == nil {
		return t.opened(proof)
	}
	if s.Write != write || calls.HomePath(s.Path) != name && (s.Path != "" || !write) {
		return nil, errToken
	}
	return t.signer(s)
}

func (t *Table) identify(_ context.Context, proof calls.Proof) (_ calls.Client, err error) {
	var b *box
	switch {
	case proof.Signed != nil:
		b, err = t.signer(proof.Signed)
	case proof.Key == "" && proof.Sandbox != "":
		b, err = t.visited(proof)
	default:
		client, err := t.client(proof.Key)
		return calls.Client{Sender: client.Sender}, err
	}
	if err != nil {
		return calls.Client{}, err
	}
	return calls.Client{Sender: b.caller.Sender}, nil
}
