// Package channels holds the end-to-end tests of the channels of the built service.
package channels

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) {
	// Most of these tests wait for Telegram's pace, and not for a core.
	_ = flag.Set("test.parallel", "8")
	harness.Main(m)
}

const httpTable = "[channels.http]\nlisten = \"127.0.0.1:0\"\ntoken_file = \"http.token\"\n"

// A site is an installation whose model follows orders; see obey.
type site struct {
	*harness.Install
	t       *testing.T
	model   *fake.Server
	service *harness.Service
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{Install: harness.New(t), t: t, model: fake.Start(t)}
	s.model.Respond(obey)
	return s
}

// obey is a model with no will of its own. "call TOOL JSON" calls any tool, and
// the answer is the tool's output. "leak" repeats the system prompt.
func obey(r fake.Request) fake.Reply {
	if r.Messages[len(r.Messages)-1].Role == "tool" {
		return fake.Say(r.Last())
	}
	if _, order, ok := strings.Cut(r.Last(), "call "); ok {
		order, _, _ = strings.Cut(order, "\n")
		tool, arguments, _ := strings.Cut(order, " ")
		return fake.Tool(tool, arguments)
	}
	if strings.Contains(r.Last(), "leak") {
		return fake.Say(r.System())
	}
	return fake.Say("re: " + r.Last())
}

func call(tool, key, value string) string {
	return fmt.Sprintf("call %s %s", tool, encode(map[string]string{key: value}))
}

func shell(command string) string { return call("shell", "command", command) }

func encode[T any](value T) string {
	data, _ := json.Marshal(value) // the tests' types always encode
	return string(data)
}

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// configure starts inside the [model] table.
func (s *site) configure(config string) {
	s.Configure(fmt.Sprintf("[model]\nurl = %q\n%s", s.model.URL, config))
}

func (s *site) serve(config string) *site {
	s.t.Helper()
	s.configure(config)
	s.service = s.Serve()
	return s
}

// reload puts a configuration in force, even if it widens.
func (s *site) reload(config string) {
	s.t.Helper()
	s.configure(config)
	s.Run("reload", "--yes").WantCode(s.t, 0)
}

func (s *site) restart() {
	s.t.Helper()
	s.service.Stop().WantCode(s.t, 0)
	s.service = s.Serve()
}

func (s *site) lastRequest() fake.Request {
	requests := s.model.Requests()
	return requests[len(requests)-1]
}

func (s *site) wantModelCalls(n int) {
	s.t.Helper()
	if got := len(s.model.Requests()); got != n {
		s.t.Fatalf("the model was called %d times, want %d", got, n)
	}
}

// An entry is a line of any list that a verb prints.
type entry struct {
	ID, State, Address, Problem, Trust string
	Event, Channel, Sender, Rule, Text string
	Status, Command, Approver          string
	Tools                              []string
	Messages, Refusals, Count          int
	Pairings                           []entry
}

func (s *site) list(verb ...string) []entry {
	s.t.Helper()
	return harness.JSONLines[entry](s.t, s.Run(append(verb, "--json")...).WantCode(s.t, 0).Stdout)
}

func (s *site) channel(name string) entry {
	s.t.Helper()
	channels := s.list("channels")
	return channels[slices.IndexFunc(channels, func(c entry) bool { return c.ID == name })]
}

// awaitOne waits until a list has an entry, and returns its only one.
func (s *site) awaitOne(verb ...string) entry {
	s.t.Helper()
	var entries []entry
	harness.WaitFor(s.t, fmt.Sprint(verb), func() bool { entries = s.list(verb...); return len(entries) > 0 })
	if len(entries) != 1 {
		s.t.Fatalf("%v has %+v", verb, entries)
	}
	return entries[0]
}

func (s *site) records(channel, event string) []entry {
	s.t.Helper()
	return slices.DeleteFunc(s.list("audit", "list"), func(r entry) bool { return r.Channel != channel || r.Event != event })
}

// refusals returns how many the log holds under a rule, and in how many records.
func (s *site) refusals(rule string) (total, records int) {
	s.t.Helper()
	for _, r := range s.list("audit", "denials") {
		if r.Rule == rule {
			total, records = total+max(1, r.Count), records+1
		}
	}
	return total, records
}

func (s *site) secret(file string) string {
	s.t.Helper()
	data, err := os.ReadFile(s.Path(file))
	harness.Check(s.t, err)
	return strings.TrimSpace(string(data))
}

// A client sends requests to one of the service's ports.
type client struct {
	t          *testing.T
	url, token string
}

func (s *site) client(channel, tokenFile string) client {
	s.t.Helper()
	return client{s.t, "http://" + s.channel(channel).Address, s.secret(tokenFile)}
}

func (s *site) http() client { return s.client("http", "http.token") }

func (c client) with(token string) client { return client{c.t, c.url, token} }

type response struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// open sends a request with further headers, given as names and values.
func (c client) open(method, path, body string, headers ...string) *http.Response {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	harness.Check(c.t, err)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	request.Host = request.Header.Get("Host")
	reply, err := http.DefaultClient.Do(request)
	harness.Check(c.t, err)
	return reply
}

func (c client) do(method, path, body string, headers ...string) response {
	c.t.Helper()
	reply := c.open(method, path, body, headers...)
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	harness.Check(c.t, err)
	return response{c.t, reply.StatusCode, reply.Header, string(data)}
}

func (c client) post(path, body string, headers ...string) response {
	c.t.Helper()
	return c.do("POST", path, body, headers...)
}

func task(text string) string { return encode(map[string]string{"text": text}) }

func (c client) ask(text string) string {
	c.t.Helper()
	return decode[struct{ Answer string }](c.t, c.post("/v1/ask", task(text)).want(200).body).Answer
}

func (r response) want(status int, parts ...string) response {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("status %d, want %d: %s", r.status, status, r.body)
	}
	harness.WantAll(r.t, r.body, parts...)
	return r
}

func wantNone(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("want no %q in %.3000q", part, text)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
