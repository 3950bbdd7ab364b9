// Package e2b holds the end-to-end tests of the E2B channel. Most speak its protocol
// themselves. Those in sdk_test.go drive the real SDKs, which `make test-e2b` installs.
package e2b

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	coder   = "[agents.coder]\npolicy = \"coding-agent\"\naccess = \"scratch\"\n"
	channel = "[channels.e2b]\nlisten = \"127.0.0.1:0\"\ntoken_file = \"e2b.token\"\n"
	route   = "[[routes]]\nwhen = { channel = \"e2b\" }\nagent = \"coder\"\n"
	tools   = "tools = [\"shell\", \"list_files\", \"read_file\", \"write_file\"]\n"
	usual   = coder + channel + route + tools
)

type site struct {
	*harness.Install
	t       *testing.T
	service *harness.Service
	url     string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return &site{Install: harness.New(t), t: t}
}

func (s *site) serve(config string) *site {
	s.Configure(config)
	s.service = s.Serve()
	s.url = s.E2BURL()
	return s
}

func (s *site) reload(config string) {
	s.Configure(config)
	s.Run("reload", "--yes").WantCode(s.t, 0)
}

// A client sends the same headers with each request.
type client struct {
	*site
	header map[string]string
}

func (s *site) client(tokenFile string) client {
	key, err := os.ReadFile(s.Path(tokenFile))
	harness.Check(s.t, err)
	return client{s, map[string]string{"X-Api-Key": strings.TrimSpace(string(key))}}
}

func (c client) send(request, contentType string, body io.Reader) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, body)
	harness.Check(c.t, err)
	r.Header.Set("Content-Type", contentType)
	for name, value := range c.header {
		r.Header.Set(name, value)
	}
	r.Host = c.header["Host"]
	reply, err := http.DefaultClient.Do(r)
	harness.Check(c.t, err)
	return reply
}

// want makes a request such as "GET /path", and returns the body of its reply.
func (c client) want(request, body string, status int, parts ...string) string {
	c.t.Helper()
	reply := c.send(request, "application/json", strings.NewReader(body))
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status {
		c.t.Fatalf("%s %.200s: got %d %s (%v), want %d", request, body, reply.StatusCode, text, err, status)
	}
	harness.WantAll(c.t, string(text), parts...)
	return string(text)
}

type sandbox struct {
	client `json:"-"`
	ID     string `json:"sandboxID"`
	Token  string `json:"envdAccessToken"`
	Guest  string `json:"trafficAccessToken"`
	Domain string
}

func (c client) create(body string) sandbox {
	c.t.Helper()
	var box sandbox
	harness.Check(c.t, json.Unmarshal([]byte(c.want("POST /v2/sandboxes", body, 201)), &box))
	box.client = client{c.site, map[string]string{"E2b-Sandbox-Id": box.ID, "X-Access-Token": box.Token}}
	return box
}

const base = `{"templateID": "base"}`

type process struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd"`
}

func line(text string) process { return process{Cmd: "/bin/bash", Args: []string{"-l", "-c", text}} }

func (p process) in(dir string) process { p.Cwd = dir; return p }

func (p process) with(name, value string) process { p.Envs = map[string]string{name: value}; return p }

type frame struct {
	Event struct {
		Start struct{ PID int }
		Data  struct{ Stdout, Stderr []byte }
		End   *struct{ ExitCode int }
	}
	Error struct{ Code, Message string }
}

// A stream is the reply to one of Connect's streaming calls.
type stream struct {
	t *testing.T
	io.ReadCloser
}

func (c client) start(p process) stream {
	c.t.Helper()
	message, err := json.Marshal(map[string]process{"process": p})
	harness.Check(c.t, err)
	body := slices.Concat(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message)
	reply := c.send("POST /process.Process/Start", "application/connect+json", bytes.NewReader(body))
	c.t.Cleanup(func() { _ = reply.Body.Close() })
	return stream{c.t, reply.Body}
}

func (s stream) next() (f frame, last bool) {
	s.t.Helper()
	var header [5]byte
	_, err := io.ReadFull(s, header[:])
	harness.Check(s.t, err)
	message := make([]byte, binary.BigEndian.Uint32(header[1:]))
	_, err = io.ReadFull(s, message)
	harness.Check(s.t, err)
	harness.Check(s.t, json.Unmarshal(message, &f))
	return f, header[0]&2 != 0
}

// rest words all that is still to come as "STDOUT|STDERR|END", where END is an exit code or an error.
func (s stream) rest() string {
	s.t.Helper()
	var stdout, stderr []byte
	for end := ""; ; {
		f, last := s.next()
		stdout, stderr = append(stdout, f.Event.Data.Stdout...), append(stderr, f.Event.Data.Stderr...)
		if f.Event.End != nil {
			end = fmt.Sprint("exit ", f.Event.End.ExitCode)
		}
		if last {
			return fmt.Sprintf("%s|%s|%s%s", stdout, stderr, end, strings.TrimSpace(f.Error.Code+" "+f.Error.Message))
		}
	}
}

func (c client) run(p process, parts ...string) {
	c.t.Helper()
	harness.WantAll(c.t, c.start(p).rest(), parts...)
}

// background returns once a command runs.
func (c client) background(text string) stream {
	c.t.Helper()
	s := c.start(line(text))
	if f, _ := s.next(); f.Event.Start.PID == 0 {
		c.t.Fatalf("%s began with %+v", text, f)
	}
	return s
}

// wantRecord looks for one record that has all of the parts.
func (s *site) wantRecord(parts ...string) {
	s.t.Helper()
	if !slices.ContainsFunc(s.Audit(), func(r harness.Record) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(r.Line, part) })
	}) {
		s.t.Errorf("no record has %q", parts)
	}
}
