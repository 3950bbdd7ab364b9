package channels

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"

	"agent-supervisor/tests/internal/harness"
)

// An exchange is a request, and its status on the HTTP channel.
type exchange struct {
	route, body string
	status      int
	onSocket    int    // if that differs
	header      string // name and value
	malformed   bool   // so the description must refuse it too
}

var exchanges = []exchange{
	{route: "GET /v1/health", status: 200},
	{route: "GET /v1/health", header: "Authorization wrong", status: 401, onSocket: 200},
	{route: "GET /v1/health", header: "Origin http://page.example", status: 403, onSocket: 200},
	{route: "GET /v1/openapi.json", status: 200},
	{route: "GET /metrics", status: 200},
	{route: "GET /v1/models", status: 200},
	{route: "GET /v1/models/default", status: 200},
	{route: "GET /v1/models/other", status: 404},
	{route: "POST /v1/exec", body: `{"command": "echo hi", "session": "s", "agent": "default", "approve": true}`, status: 200},
	{route: "POST /v1/exec", body: `{"argv": ["ZWNobw=="], "base64": true}`, status: 200},
	{route: "POST /v1/exec", body: `{"command": "touch /usr/new"}`, status: 200},
	{route: "POST /v1/exec", body: `{"command": "a; b"}`, status: 200},
	{route: "POST /v1/exec", body: `{"command": "no-such-program"}`, status: 200},
	{route: "POST /v1/exec", body: `{"command": "true", "here": {"folder": "$DIR/workspace", "preset": "develop"}}`, status: 403, onSocket: 200},
	{route: "POST /v1/exec", body: `{"command": "true", "argv": ["true"]}`, status: 400, malformed: true},
	{route: "POST /v1/exec", body: `{"command": "true", "sesion": "s"}`, status: 400, malformed: true},
	{route: "POST /v1/exec", body: `{}`, status: 400, malformed: true},
	{route: "POST /v1/ask", body: `{"text": "hello", "session": "s"}`, status: 200},
	{route: "POST /v1/ask", body: task(shell("echo hi")), header: "Accept text/event-stream", status: 200},
	{route: "POST /v1/ask", body: task(strings.Repeat("x", 8001)), status: 413, onSocket: 200},
	{route: "POST /v1/ask", body: `{"text": ""}`, status: 400, malformed: true},
	{route: "POST /v1/chat/completions", body: `{"model": "default", "temperature": 0, "messages": [{"role": "user", "content": "hello"}]}`, status: 200},
	{route: "POST /v1/chat/completions", body: `{"stream": true, "messages": [{"role": "assistant", "content": null}, {"role": "user", "content": [{"type": "text", "text": "hello"}]}]}`, status: 200},
	{route: "POST /v1/chat/completions", body: `{"model": "other", "messages": [{"role": "user", "content": "hello"}]}`, status: 404},
	{route: "POST /v1/chat/completions", body: `{"messages": []}`, status: 400, malformed: true},
}

func TestRequestsAndRepliesFitTheOpenAPIDescription(t *testing.T) {
	s := newSite(t).serve(harness.DefaultAgent + httpTable + "[[routes]]\nwhen = { channel = \"http\" }\ntools = [\"shell\"]\n")
	web := s.http()
	description, err := openapi3.NewLoader().LoadFromData([]byte(web.do("GET", "/v1/openapi.json", "").want(200).body))
	harness.Check(t, err)
	router, err := legacy.NewRouter(description) // which validates it
	harness.Check(t, err)
	openapi3filter.RegisterBodyDecoder("text/event-stream", openapi3filter.PlainBodyDecoder)
	options := &openapi3filter.Options{IncludeResponseStatus: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}

	hold := func(client *http.Client, url string, e exchange) (operation string, status int) {
		t.Helper()
		method, path, _ := strings.Cut(e.route, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(strings.ReplaceAll(e.body, "$DIR", s.Dir)))
		harness.Check(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + web.token}, "Content-Type": {"application/json"}}
		if name, value, ok := strings.Cut(e.header, " "); ok {
			request.Header.Set(name, value)
		}
		input := &openapi3filter.RequestValidationInput{Request: request, Options: options}
		input.Route, input.PathParams, err = router.FindRoute(request)
		harness.Check(t, err)
		if err := openapi3filter.ValidateRequest(t.Context(), input); (err != nil) != e.malformed {
			t.Errorf("%s %.80s: %v", e.route, e.body, err)
		}
		reply, err := client.Do(request)
		harness.Check(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		harness.Check(t, err)
		output := &openapi3filter.ResponseValidationInput{RequestValidationInput: input, Status: reply.StatusCode, Header: reply.Header, Options: options}
		if err := openapi3filter.ValidateResponse(t.Context(), output.SetBodyBytes(body)); err != nil {
			t.Errorf("%s %.80s: %d %.300s: %v", e.route, e.body, reply.StatusCode, body, err)
		}
		if reply.Header.Get("Content-Type") == "text/event-stream" {
			wantDescribedEvents(t, description, string(body))
		}
		return input.Route.Operation.OperationID, reply.StatusCode
	}

	succeeded := map[string]bool{}
	for _, e := range exchanges {
		operation, status := hold(http.DefaultClient, web.url, e)
		_, onSocket := hold(s.service.Client, harness.URL, e)
		if status != e.status || onSocket != cmp.Or(e.onSocket, e.status) {
			t.Errorf("%s %.80s: status %d, and %d on the socket", e.route, e.body, status, onSocket)
		}
		succeeded[operation] = succeeded[operation] || status == 200
	}
	for path, item := range description.Paths.Map() {
		for method, operation := range item.Operations() {
			if !succeeded[operation.OperationID] {
				t.Errorf("no exchange tries %s %s", method, path)
			}
		}
	}
	s.reload(harness.DefaultAgent + httpTable)
	harness.WaitFor(t, "the rate limit", func() bool {
		_, status := hold(http.DefaultClient, web.url, exchange{route: "POST /v1/exec", body: `{"command": "true"}`})
		if status != 404 && status != 429 {
			t.Fatalf("status %d with no shell tool", status)
		}
		return status == 429
	})
}

func wantDescribedEvents(t *testing.T, description *openapi3.T, stream string) {
	t.Helper()
	for event := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(stream), "\n\ndata: [DONE]"), "\n\n") {
		name, data, _ := strings.Cut(event, "data: ")
		schema := cmp.Or(map[string]string{"": "Completion", "event: done\n": "Answer"}[name], "AskEvent")
		var value any
		harness.Check(t, json.Unmarshal([]byte(data), &value))
		if err := description.Components.Schemas[schema].Value.VisitJSON(value); err != nil {
			t.Errorf("%q: %v", event, err)
		}
	}
}
