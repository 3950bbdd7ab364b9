package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
)

// notOffered is Invalid because the SDKs give 404 and 409 meanings of their own, and
// send again what gets a 5xx.
func notOffered(what, instead string) error {
	return fault.Invalid.Of(fault.Errorf("%s is not offered by agent-supervisor", what).Hint(instead))
}

func quoted(text string) string { return fmt.Sprintf("%.64q", text) }

func codes(err error) (int, connect.Code) {
	switch fault.KindOf(err) {
	case fault.Invalid, fault.TooLarge, fault.Conflict:
		return http.StatusBadRequest, connect.CodeInvalidArgument
	case calls.Exists:
		return http.StatusBadRequest, connect.CodeAlreadyExists
	case calls.Unproven:
		return http.StatusUnauthorized, connect.CodeUnauthenticated
	case fault.Forbidden, fault.Withheld:
		return http.StatusForbidden, connect.CodePermissionDenied
	case fault.NotFound:
		return http.StatusNotFound, connect.CodeNotFound
	case fault.Busy:
		return http.StatusTooManyRequests, connect.CodeResourceExhausted
	case calls.Gone, calls.Closed:
		return http.StatusBadGateway, connect.CodeUnavailable
	case calls.TimedOut:
		return http.StatusGatewayTimeout, connect.CodeDeadlineExceeded
	case calls.Full:
		return http.StatusInsufficientStorage, connect.CodeFailedPrecondition
	}
	return http.StatusInternalServerError, connect.CodeInternal
}

// rpcError gives an error Connect's terms.
func rpcError(ctx context.Context, err error) error {
	if _, is := errors.AsType[*connect.Error](err); is || err == nil {
		return err
	}
	_, code := codes(err)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		code, err = connect.CodeDeadlineExceeded, ctx.Err()
	}
	return connect.NewError(code, err)
}

// problem is an error as the REST APIs give it.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// refuse answers a request with an error, in the terms of the API that it is for.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	v := visitOf(r.Context())
	// The server reads on to the end of the body, which may never come.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second))
	if v.sender != "" && v.port == 0 { // A client that is still sending would see only a broken connection.
		_, _ = io.Copy(io.Discard, r.Body)
	}
	if v.port == 0 && (strings.HasPrefix(r.URL.Path, processService) || strings.HasPrefix(r.URL.Path, filesystemService)) {
		_ = connect.NewErrorWriter(rpcOptions()...).Write(w, r, rpcError(r.Context(), err)) // it has gone
		return
	}
	if v.port != 0 {
		told := v.problemAtPort(err)
		_ = reply(w, told.Code, told)
		return
	}
	status, _ := codes(err)
	if fault.KindOf(err) == calls.Gone && v.proof.Key != "" {
		status = http.StatusNotFound
	}
	if refusal, ok := errors.AsType[*channel.RateError](err); ok {
		w.Header().Set("Retry-After", strconv.Itoa(int(refusal.Wait.Seconds())))
	}
	_ = reply(w, status, problem{status, err.Error()})
}

// A route is a handler that leaves its error to be answered.
type route func(http.ResponseWriter, *http.Request) error

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := handle(w, r); err != nil {
		refuse(w, r, err)
	}
}

// reply has no error to answer once it has begun.
func reply[T any](w http.ResponseWriter, status int, body T) error {
	data, err := json.Marshal(body)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.WriteHeader(status)
		_, _ = w.Write(data)
	}
	return err
}

const (
	insteadOfPausing   = "take a snapshot of the files, and create a sandbox from that"
	insteadOfNetwork   = "a sandbox has its agent's network, which the egress rules in the configuration give"
	insteadOfTemplates = "a sandbox has the host's programs, and its agent's mounts and workspace"
	insteadOfSecrets   = "give the agent a credential in the configuration, which the proxy adds to its requests"
	insteadOfSize      = "set the agent's limits in the configuration"
	insteadOfAnything  = "see what is offered in docs/e2b.md"
)

// unknownRoute says what a route is that only E2B's own service has.
func unknownRoute(_ http.ResponseWriter, r *http.Request) error {
	known := map[string][2]string{
		"pause": {"pausing a sandbox", insteadOfPausing}, "resume": {"resuming a sandbox", insteadOfPausing},
		"paused-retention": {"pausing a sandbox", insteadOfPausing},
		"network":          {"changing a sandbox's network", insteadOfNetwork},
		"templates":        {"building or managing templates", insteadOfTemplates},
		"volumes":          {"a volume", insteadOfTemplates},
		"secrets":          {"storing secrets", insteadOfSecrets},
		"logs":             {"a sandbox's log", "read the record with: supervisor audit list"},
	}
	for part := range strings.SplitSeq(r.URL.Path, "/") {
		if words, ok := known[part]; ok {
			return notOffered(words[0], words[1])
		}
	}
	return notOffered(r.Method+" "+quoted(r.URL.Path), insteadOfAnything)
}

// unknownOption says what an option is that only E2B's own service has.
func unknownOption(name string) error {
	known := map[string]string{
		"autoPause": insteadOfPausing, "autoPauseMemory": insteadOfPausing, "autoResume": insteadOfPausing, "pausedRetentionSeconds": insteadOfPausing,
		"memory": "a snapshot holds files alone, so start its programs again", "cpuCount": insteadOfSize, "memoryMB": insteadOfSize,
		"volumeMounts": insteadOfTemplates, "iam": insteadOfSecrets, "mcp": "start the MCP server as a command",
	}
	if strings.HasPrefix(name, "network.") {
		return notOffered("the option "+quoted(name), insteadOfNetwork)
	}
	return notOffered("the option "+quoted(name), cmp.Or(known[name], insteadOfAnything))
}
