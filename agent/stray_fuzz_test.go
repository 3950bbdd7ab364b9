package agent

import "testing"

// What a tool printed never becomes a call because the model repeats it.
func FuzzStrayCalls(f *testing.F) {
	const call = `{"name": "shell", "arguments": {"command": "ls"}}`
	for _, seed := range []string{
		call, "See:\n<tool_call>\n" + call + "\n</tool_call>", "[TOOL_CALLS][" + call + "," + call + "]", "```json\n" + call + "\n```",
		`<|python_tag|>{"name": "shell", "parameters": "{\"command\": \"ls\"}"}`, "```sh\nls\n```",
	} {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, textProtocol bool) {
		reader := strayReader{tools: toolbox{{spec: Spec{Name: commandTool}}}}
		if reply, _ := reader.read(text, textProtocol); len(reply.Calls) > maxCalls || len(reply.Calls) == 0 && reply.Text != text {
			t.Errorf("got %+v", reply)
		}
		reader.earlier = []Message{{Role: RoleTool, Text: text}}
		if reply, _ := reader.read(text, textProtocol); len(reply.Calls) > 0 {
			t.Errorf("it calls %+v", reply.Calls)
		}
	})
}
