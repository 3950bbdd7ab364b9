package harness

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

// A Visit is a sign-in to the console, for a test with no browser.
type Visit struct {
	URL, Cookie, Key string
	t                testing.TB
}

// ConsoleLink runs `console`.
func (in *Install) ConsoleLink(flags ...string) string {
	in.t.Helper()
	return strings.TrimSpace(in.Run(append([]string{"console"}, flags...)...).WantCode(in.t, 0).Stdout)
}

// Visit signs in with a new link.
func (in *Install) Visit(flags ...string) Visit {
	in.t.Helper()
	base, rest, _ := strings.Cut(in.ConsoleLink(flags...), "/sign-in")
	v := Visit{URL: base, t: in.t}
	reply := v.Send(http.MethodGet, "/sign-in"+rest, "")
	if reply.Status != http.StatusSeeOther {
		in.t.Fatalf("the link does not sign in: %+v", reply)
	}
	v.Cookie, _, _ = strings.Cut(reply.Header.Get("Set-Cookie"), ";")
	v.Key = strings.TrimPrefix(reply.Header.Get("Location"), "/#key=")
	return v
}

// A ConsoleReply is the console's answer.
type ConsoleReply struct {
	Status int
	Header http.Header
	Body   string
}

// Send follows no redirect. The headers are names and values in turn, and replace the visit's.
func (v Visit) Send(method, path, body string, headers ...string) ConsoleReply {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.URL+path, strings.NewReader(body))
	Check(v.t, err)
	headers = append([]string{"Cookie", v.Cookie, "X-Console-Key", v.Key}, headers...)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	Check(v.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Check(v.t, err)
	return ConsoleReply{response.StatusCode, response.Header, string(text)}
}

// Want sends a GET, or with a body a POST, and fails the test on another status.
func (v Visit) Want(status int, path, body string) string {
	v.t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	reply := v.Send(method, path, body)
	if reply.Status != status {
		v.t.Fatalf("%s %s %.200s: want %d, got %d: %.1000s", method, path, body, status, reply.Status, reply.Body)
	}
	return reply.Body
}

// ReadConsole decodes the answer to a GET.
func ReadConsole[T any](v Visit, path string) (value T) {
	v.t.Helper()
	Check(v.t, json.Unmarshal([]byte(v.Want(http.StatusOK, path, "")), &value))
	return value
}

// A ConsoleQuestion is a command or a connection that waits.
type ConsoleQuestion struct {
	ID, Digest, Person, Command string
	MayApprove                  bool `json:"may_approve"`
}

// Questions waits until the visit is shown so many.
func (v Visit) Questions(count int) (all []ConsoleQuestion) {
	v.t.Helper()
	WaitFor(v.t, "the questions", func() bool {
		all = ReadConsole[struct{ Questions []ConsoleQuestion }](v, "/api/waiting").Questions
		return len(all) == count
	})
	return all
}

// Answer approves or denies a question by its digest.
func (v Visit) Answer(status int, verb string, q ConsoleQuestion) string {
	v.t.Helper()
	body := "{}"
	if verb == "approve" {
		body = `{"digest":"` + q.Digest + `"}`
	}
	return v.Want(status, "/api/waiting/"+q.ID+"/"+verb, body)
}
