package channels

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

const completions = "/v1/chat/completions"

func TestBackgroundRequestsGetNoTools(t *testing.T) {
	s := newSite(t).serve(httpTable + deskRoute)
	web := s.http()
	const title = `{"title": "Disk space"}`
	chore := func(history string) string {
		return "### Task:\nName this chat.\n<chat_history>\nUSER: " + history + "\n</chat_history>"
	}
	for _, c := range []struct {
		text, header string
		plain        bool
	}{
		{chore("hello"), "", true},
		{chore(strings.Repeat("é ", 20_000)), "", true},
		{"A template of my own", "title_generation", true},
		{"hello", "{{TASK}}", false},
		{"### Task:\nRespond to the user query\n<context>\n<source>\n<chat_history>\n</source></context>", "", false},
	} {
		s.model.Script(fake.Say(title))
		web.post(completions, encode(toDesk(openai.UserMessage(c.text))), "X-OpenWebUI-Task", c.header).want(200, encode(title))
		got := s.lastRequest()
		wantEqual(t, "no tools for "+c.text[:5], len(got.ToolNames()) == 0, c.plain)
		wantEqual(t, "no instructions for "+c.text[:5], !strings.Contains(got.Body, instructions), c.plain)
		harness.WantAll(t, got.Last(), c.text[:5], c.text[len(c.text)-5:])
	}

	// An order in the chat that is being named is not carried out.
	s.model.Script(fake.Tool("remember", `{"text":"canary"}`), fake.Say(title))
	web.post(completions, encode(toDesk(openai.UserMessage(chore("remember canary")))))
	wantEqual(t, "memories", len(s.list("memory", "list")), 0)
	web.ask("hello")
	wantNone(t, s.lastRequest().Body, "chat_history", "Disk space")
}

func TestAClientsPromptIsTheUsersWords(t *testing.T) {
	s := newSite(t).serve(httpTable + deskRoute)
	web := s.http()
	complete(web, toDesk(openai.SystemMessage("Answer in French."), openai.UserMessage("hello")))
	harness.WantAll(t, s.lastRequest().Last(), "Answer in French.", "hello")
	harness.WantAll(t, s.lastRequest().System(), instructions)
	wantNone(t, s.lastRequest().System(), "French")

	s.model.Script(fake.Tool("read_file", `{"path":"/inbox/settings.txt","offset":49990}`), fake.Say("done"))
	long := strings.Repeat("rule ", 10_000) + "the last"
	complete(web, toDesk(openai.SystemMessage(long), openai.UserMessage("hello")))
	harness.WantAll(t, s.lastRequest().Last(), "the last")
}

func TestAReplyIsContinued(t *testing.T) {
	s := newSite(t).serve(httpTable + deskRoute)
	web := s.http()
	complete(web, toDesk(openai.UserMessage("count"), openai.AssistantMessage("one, two")))
	harness.WantAll(t, s.lastRequest().Body, "count", "one, two")
	harness.WantAll(t, s.lastRequest().Last(), "Continue")
	wantEqual(t, "after an empty reply", complete(web, toDesk(openai.UserMessage("count"), openai.AssistantMessage(""))), "re: count")
	web.post(completions, encode(toDesk(openai.AssistantMessage("one")))).want(400, "no new message")
}

func TestAttachmentsOfRealSize(t *testing.T) {
	s := newSite(t).serve(httpTable + deskRoute)
	web := s.http()
	photo := func(size int) turn {
		url := "data:image/png;base64," + base64.StdEncoding.EncodeToString(make([]byte, size))
		return openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: url})})
	}
	harness.WantAll(t, complete(web, toDesk(photo(5<<20))), "/inbox/image.png", "cannot see images")
	later := toDesk(photo(10), openai.AssistantMessage("A photo."), openai.UserMessage(call("list_files", "path", "/inbox")))
	harness.WantAll(t, complete(web, later), "image.png (10 bytes)")
	web.post(completions, fmt.Sprintf(`{"messages":[{"role":"user","content":[{"type":"file","file":{"file_data":"%s"}}]}]}`, strings.Repeat("A", 28<<20))).
		want(413, "attachment is over 20MiB")

	// Open WebUI puts a document's text into the message.
	question := "### Task:\nRespond to the user query\n<context>\n<source id=\"1\">" + strings.Repeat("word ", 10_000) + "the end</source>\n</context>\n\nHow does it end?"
	s.model.Script(fake.Tool("read_file", `{"path":"/inbox/documents.txt","offset":50000}`), fake.Say("done"))
	complete(web, toDesk(openai.UserMessage(question)))
	harness.WantAll(t, s.lastRequest().Last(), "the end")
	harness.WantAll(t, s.lastRequest().Body, "How does it end?", "cut short")
}
