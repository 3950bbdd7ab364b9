package agent

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// textReplies maps what a model writes to what it means.
func textReplies() map[string]string {
	return map[string]string{
		"df -h\r\n":                              "df -h",
		"$ df -h":                                "df -h",
		"`df -h`":                                "df -h",
		"```df -h```":                            "df -h",
		"```ls\n```":                             "ls",
		"```bash\r\ndf -h\r\n```":                "df -h",
		"```bash\ndf -h":                         "df -h",
		"~~~\ndf -h\n~~~":                        "df -h",
		"Let me look:\n```sh\ndf -h\n```\nOK?":   "df -h",
		"<think>\nDONE: no\nrm x</think>\nls":    "ls",
		"rm x\nor not\n</think>\n\nls":           "ls",
		"ls <think>or rm</think>":                "ls",
		`grep "<think>.*</think>" log`:           `grep "<think>.*</think>" log`,
		"echo `id`":                              "echo `id`",
		"echo DONE: x":                           "echo DONE: x",
		"DONE: a < b\n\n```\nls\n```":            "answer a < b\n\n```\nls\n```",
		"**Done:** yes":                          "answer yes",
		"That is all.\nDONE: yes":                "answer yes",
		"```\nDONE: yes\n```":                    "answer yes",
		"TOOL: host_status":                      "TOOL: host_status {}",
		"```\nTOOL: host_status{\"a\":\n1}\n```": "TOOL: host_status {\"a\":\n1}",
		"df -h\nfree":                            "unreadable",
		"```\ndf -h\nfree\n```":                  "unreadable",
		"```\na\n```\n```\nb\n```":               "unreadable",
		"DONE:":                                  "empty",
		"<think>rm x":                            "empty",
	}
}

// readReply feeds text to a reader in pieces of the given number of characters.
func readReply(textProtocol bool, text string, piece int) (reply Message, said string, err error) {
	reader := newReplyReader(textProtocol, strayReader{tools: toolbox{{spec: Spec{Name: commandTool}}}}, func(s string) { said += s }, func() {})
	for part := range slices.Chunk([]rune(text), piece) {
		var c choice
		c.Delta.Content = string(part)
		if err := reader.add(c); err != nil {
			return reply, said, err
		}
	}
	reply, err = reader.message(Model{})
	for i := range reply.Calls {
		reply.Calls[i].ID = ""
	}
	return reply, said, err
}

func TestTextReplies(t *testing.T) {
	tools := toolbox{{spec: Spec{Name: "host_status"}}}
	for text, want := range textReplies() {
		reply, said, err := readReply(true, text, 1)
		got := "answer " + said
		switch {
		case errors.Is(err, errUnreadable):
			got = "unreadable"
		case errors.Is(err, errEmpty):
			got = "empty"
		case len(reply.Calls) > 0:
			got = said + tools.line(reply.Calls[0])
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzReply(f *testing.F) {
	for text := range textReplies() {
		f.Add(text, true)
		f.Add(text, false)
	}
	f.Fuzz(func(t *testing.T, text string, textProtocol bool) {
		whole, _, wholeErr := readReply(textProtocol, text, len(text)+1)
		reply, said, err := readReply(textProtocol, text, 1)
		if !reflect.DeepEqual(whole, reply) || (err == nil) != (wholeErr == nil) {
			t.Fatalf("whole: %q, %v; in pieces: %q, %v", whole, wholeErr, reply, err)
		}
		if err == nil && !strings.HasSuffix(said, reply.Text) {
			t.Fatalf("streamed %q, but answered %q", said, reply.Text)
		}
		for _, call := range reply.Calls {
			args, _ := Spec{Params: []Param{{Name: commandParam}}}.Parse(call.Arguments)
			if command := args[commandParam]; !strings.Contains(strings.ToUpper(text), "TOOL") &&
				(strings.Contains(command, "\n") || strings.Contains(command, fence)) {
				t.Fatalf("command %q", command)
			}
		}
	})
}
