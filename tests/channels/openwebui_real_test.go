//go:build openwebui

package channels

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"mime/multipart"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// startOpenWebUI runs the real one offline, connected to the site's HTTP channel, and
// returns a client that is signed in to it. `make test-open-webui` installs it.
func startOpenWebUI(s *site, env ...string) client {
	t, web := s.t, s.http()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	harness.Check(t, free.Close())
	cmd := exec.Command("open-webui", "serve", "--host", "127.0.0.1", "--port", strconv.Itoa(free.Addr().(*net.TCPAddr).Port))
	cmd.Dir = s.Mkdir("open-webui")
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "DATA_DIR=" + cmd.Dir, "WEBUI_AUTH=false", "OFFLINE_MODE=true", "ANONYMIZED_TELEMETRY=false",
		"ENABLE_OLLAMA_API=false", "RAG_EMBEDDING_ENGINE=openai", "BYPASS_EMBEDDING_AND_RETRIEVAL=true",
		"OPENAI_API_BASE_URL=" + web.url + "/v1", "OPENAI_API_KEY=" + web.token,
	}, env...)
	server, ui := s.StartCommand(cmd), client{t: t, url: "http://" + free.Addr().String()}
	for deadline := time.Now().Add(harness.Scale(5 * time.Minute)); ; time.Sleep(time.Second) {
		if reply, err := http.Get(ui.url + "/health"); err == nil {
			harness.Check(t, reply.Body.Close())
			break
		}
		if server.Done() || time.Now().After(deadline) {
			t.Fatalf("Open WebUI did not start: %s", server.Stderr.String())
		}
	}
	return ui.with(decode[struct{ Token string }](t, ui.send("/api/v1/auths/signin", `{"email":"","password":""}`).body).Token)
}

func (c client) send(path, body string) response {
	c.t.Helper()
	return c.post(path, body, "Content-Type", "application/json").want(200)
}

// The requests are those that Open WebUI's page sends to its server.
func TestRealOpenWebUI(t *testing.T) {
	s := newSite(t).serve(httpTable + "rate = 60\n" + deskRoute)
	s.model.Respond(func(r fake.Request) fake.Reply {
		if len(r.Tools) == 0 {
			return fake.Say(`{"title": "A short title", "tags": ["a-tag"], "follow_ups": ["And next?"], "queries": ["end"]}`)
		}
		if strings.HasPrefix(r.Last(), "Continue") {
			return fake.Say(", three")
		}
		return fake.Say("one, two")
	})
	// Its own template for tags can be known only by the header.
	ui := startOpenWebUI(s, `OPENAI_API_CONFIGS={"0":{"headers":{"X-OpenWebUI-Task":"{{TASK}}"}}}`, "TAGS_GENERATION_PROMPT_TEMPLATE=Tag this: {{prompt}}")
	ui.do("GET", "/api/models", "").want(200, `"desk"`)
	tasks := func() []fake.Request {
		return slices.DeleteFunc(s.model.Requests(), func(r fake.Request) bool { return len(r.Tools) == 0 })
	}
	await := func(chat string, parts ...string) {
		t.Helper()
		harness.WaitFor(t, fmt.Sprint("the chat to have ", parts), func() bool {
			saved := ui.do("GET", "/api/v1/chats/"+chat, "").body
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(saved, part) })
		})
	}
	const question = `"model":"desk","stream":true,"session_id":"page","id":"a1","user_message":{"id":"u1","role":"user","content":"count"`
	start := func(files, more string) string {
		body := fmt.Sprintf(`{%s,"files":[%s]},"parent_id":null,"messages":[{"role":"system","content":"Answer in French."}]%s}`, question, files, more)
		return decode[struct {
			ID string `json:"chat_id"`
		}](t, ui.send("/api/chat/completions", body).body).ID
	}
	const chores = `,"background_tasks":{"title_generation":true,"tags_generation":true,"follow_up_generation":true}`

	chat := start("", chores)
	await(chat, "one, two", "A short title", "a-tag", "And next?")
	wantEqual(t, "tasks", len(tasks()), 1)
	harness.WantAll(t, tasks()[0].Last(), "Answer in French.", "count")
	wantNone(t, tasks()[0].System(), "French")

	ui.send("/api/chat/completions", fmt.Sprintf(`{%s},"chat_id":%q,"assistant_message_id":"a1","messages":[]}`, question, chat))
	await(chat, "one, two, three")

	photo := base64.StdEncoding.EncodeToString(make([]byte, 5<<20))
	await(start(`{"type":"image","url":"data:image/png;base64,`+photo+`"}`, ""), "one, two")
	harness.WantAll(t, tasks()[2].Last(), "/inbox/image.png")

	var form bytes.Buffer
	w := multipart.NewWriter(&form)
	file, err := w.CreateFormFile("file", "notes.txt")
	harness.Check(t, err)
	fmt.Fprint(file, strings.Repeat("Buy milk. ", 5000))
	harness.Check(t, w.Close())
	uploaded := ui.post("/api/v1/files/?process_in_background=false", form.String(), "Content-Type", w.FormDataContentType()).want(200)
	document := fmt.Sprintf(`{"type":"file","id":%q,"url":%[1]q,"name":"notes.txt"}`, decode[struct{ ID string }](t, uploaded.body).ID)
	await(start(document, `,"files":[`+document+`]`), "one, two")
	harness.WantAll(t, tasks()[3].Last(), "Buy milk.", "count", "/inbox/documents.txt")

	// As it comes, with no header, each of its default prompts is recognised.
	web := s.http()
	ui.send("/openai/config/update", fmt.Sprintf(`{"ENABLE_OPENAI_API":true,"OPENAI_API_BASE_URLS":[%q],"OPENAI_API_KEYS":[%q],"OPENAI_API_CONFIGS":{}}`, web.url+"/v1", web.token))
	ui.do("GET", "/api/models", "").want(200, `"desk"`)
	for _, chore := range []string{"title", "follow_up", "queries", "image_prompt", "emoji", "moa"} {
		ui.send("/api/v1/tasks/"+chore+"/completions",
			`{"model":"desk","type":"retrieval","prompt":"count","responses":["one"],"messages":[{"role":"user","content":"count"}]}`).want(200, "A short title")
	}
	wantEqual(t, "tasks", len(tasks()), 4)
}
