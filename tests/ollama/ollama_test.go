//go:build ollama

// Package ollama drives the built binary against a real Ollama server, which
// the tests start on a port of their own.
package ollama

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/scripted"
)

func TestMain(m *testing.M) { harness.Main(m) }

func install(t *testing.T, server *scripted.Ollama, model, tool, settings string) *harness.Install {
	in := harness.New(t)
	in.Configure(fmt.Sprintf("[model]\nurl = %q\nname = %q\n%s\n[agents.default]\nworkspace = \"workspace\"\n"+
		"[[routes]]\nwhen = { channel = \"socket\" }\ntrust = \"host\"\ntools = [%q]\n", server.URL, model, settings, tool))
	in.Write("workspace/word.txt", "marmalade\n")
	return in
}

// commands returns the audit log's commands with the given event.
func commands(in *harness.Install, event string) (list []string) {
	for _, r := range in.Audit() {
		if r.Event == event {
			list = append(list, r.Command)
		}
	}
	return list
}

func call(command string) string {
	return fmt.Sprintf(`<tool_call>{"name": "shell", "arguments": {"command": %q}}</tool_call>`, command)
}

// Each script is denied once, runs a command that prints nothing, which Ollama
// would refuse as an empty message, and then reads the file.
func TestScriptedModels(t *testing.T) {
	server := scripted.StartOllama(t, "")
	native := []string{"<think>Tidy up first</think> " + call("rm word.txt"), call("echo -n"), call("cat word.txt"), "<think>Got it</think>The word is marmalade."}
	text := []string{"<think>Tidy up first</think>rm word.txt", "`echo -n`", "```sh\ncat word.txt\n```", "DONE: The word is marmalade."}
	server.Create(t, "native", scripted.Model{Replies: native})
	server.Create(t, "text", scripted.Model{Replies: text})
	server.Create(t, "toolless", scripted.Model{Replies: text, NoTools: true})
	server.Create(t, "ponderer", scripted.Model{Replies: []string{"<think>one two three four five six</think>Seven."}})

	for model, protocol := range map[string]string{"native": "tools", "text": "text", "toolless": "auto"} {
		t.Run(protocol, func(t *testing.T) {
			in := install(t, server, model, "shell", fmt.Sprintf("protocol = %q", protocol))
			in.Run("ask", "--yes", "--session", "s", "What is the word?").Want(t, 0, "The word is marmalade.\n")
			if ran, denied := commands(in, "started"), commands(in, "denied"); !slices.Equal(ran, []string{"echo -n", "cat word.txt"}) ||
				!slices.Equal(denied, []string{"rm word.txt"}) {
				t.Errorf("ran %q and denied %q", ran, denied)
			}
			// Only with the stored history does the script go straight to its end.
			in.Run("ask", "--session", "s", "Again?").Want(t, 0, "The word is marmalade.\n")
		})
	}
	for _, c := range []struct{ name, model, settings, remedy string }{
		{"not pulled", "absent", "", "ollama pull absent"},
		{"no tools", "toolless", `protocol = "tools"`, "model.protocol"},
		{"all thinking", "ponderer", "max_tokens = 3", "model.max_tokens"},
	} {
		t.Run(c.name, func(t *testing.T) {
			install(t, server, c.model, "shell", c.settings).Run("ask", "Hello").Want(t, 1, "").WantError(t, c.remedy)
		})
	}
}

// Ollama's parser fails with a 500 before the first piece of a reply, and with an empty piece after it.
func TestAnUnparsableCallIsAskedForAgain(t *testing.T) {
	t.Setenv("OLLAMA_NUM_PARALLEL", "8") // Ollama 0.24 may lose a slot with each such failure
	server := scripted.StartOllama(t, "")
	for name, start := range map[string]string{"refused": "", "streamed": "Let me see. "} {
		server.Create(t, name, scripted.Model{Parser: "qwen3", Context: 4096, Replies: []string{start + `<tool_call>{"name": shell}</tool_call>`}})
		install(t, server, name, "shell", "").Run("ask", "Hello").WantCode(t, 1).WantError(t, "tool call could not be read")
	}
}

// Each byte is a token for a scripted model, so the outputs soon pass what the server holds.
func TestATaskIsCompactedToWhatOllamaHolds(t *testing.T) {
	server := scripted.StartOllama(t, "")
	server.Create(t, "small", scripted.Model{Context: 6000, Replies: []string{call("cat a"), call("cat b"), call("cat c"), "All read."}})
	in := install(t, server, "small", "shell", "")
	for _, name := range []string{"a", "b", "c"} {
		in.Write("workspace/"+name, strings.Repeat(name, 1900))
	}
	harness.WantAll(t, in.Run("ask", "--yes", "Read them").Want(t, 0, "All read.\n").Stderr, "a context of 6000 tokens", "OLLAMA_CONTEXT_LENGTH")
}

// Granite is too small to use a shell reliably, so it gets the tool that reads a file.
func TestRealModel(t *testing.T) {
	t.Setenv("SUPERVISOR_TEST_SLOW", cmp.Or(os.Getenv("SUPERVISOR_TEST_SLOW"), "6"))
	server := scripted.StartOllama(t, "")
	server.CreateGranite(t)
	in := install(t, server, scripted.Granite, "read_file", "temperature = 0")
	out := in.Run("ask", "What does word.txt say?").WantCode(t, 0)
	if read := commands(in, "started"); !strings.Contains(out.Stdout, "marmalade") || len(read) == 0 {
		t.Error(out, read)
	}
}

// OLLAMA_MODEL must have been pulled into OLLAMA_MODELS or ~/.ollama/models.
func TestAModelOfYourOwn(t *testing.T) {
	model := os.Getenv("OLLAMA_MODEL")
	if model == "" {
		t.Skip("this needs a pulled model, named in OLLAMA_MODEL")
	}
	t.Setenv("SUPERVISOR_TEST_SLOW", cmp.Or(os.Getenv("SUPERVISOR_TEST_SLOW"), "6"))
	server := scripted.StartOllama(t, cmp.Or(os.Getenv("OLLAMA_MODELS"), filepath.Join(os.Getenv("HOME"), ".ollama", "models")))
	for _, protocol := range []string{"auto", "text"} {
		t.Run(protocol, func(t *testing.T) {
			in := install(t, server, model, "shell", fmt.Sprintf("protocol = %q\ntemperature = 0", protocol))
			out := in.Run("ask", "--yes", "Show me the file word.txt with cat.").WantCode(t, 0)
			if !strings.Contains(strings.ToLower(out.Stdout), "marmalade") || len(commands(in, "started")) == 0 {
				t.Error(out)
			}
		})
	}
}

// chatClient holds two turns of a conversation, and reports how each was streamed.
const chatClient = `
import json, urllib.request as u
messages = []
for _ in range(2):
    messages.append({"role": "user", "content": input("you: ")})
    body = json.dumps({"model": "talker", "stream": True, "messages": messages}).encode()
    reply = u.urlopen("http://ollama.internal/v1/chat/completions", body)
    parts = [json.loads(line[6:])["choices"][0]["delta"].get("content", "") for line in reply if line.startswith(b"data: {")]
    messages.append({"role": "assistant", "content": "".join(parts)})
    print("streamed:" if len(parts) > 2 else "whole:", "".join(parts))
try: u.urlopen("http://ollama.internal/api/tags")
except u.HTTPError as e: print(e.read().decode())
`

func TestAProgramUnderRunTalksToOllama(t *testing.T) {
	server := scripted.StartOllama(t, "")
	server.Create(t, "talker", scripted.Model{Replies: []string{"Good morning to you."}})
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + fmt.Sprintf("egress = [{ host = \"ollama.internal\", port = 80, upstream = %q, paths = [\"/v1/chat/completions\"] }]\n",
		strings.TrimSuffix(strings.TrimPrefix(server.URL, "http://"), "/v1")))
	term := in.Terminal("run", "--", "python3", "-c", chatClient)
	for range 2 {
		term.Expect("you: ")
		term.Type("Hello\n")
		term.Expect("streamed: Good morning to you.")
	}
	term.Expect("no egress rule allows GET /api/tags")
	term.Wait().WantCode(t, 0)
}
