package channels

import (
	"net/http"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

func TestEachChannelsTasksAreRecorded(t *testing.T) {
	p := newPhone(t, "[audit]\nkeep_prompts = true\n"+httpTable+"[[routes]]\nwhen = { channel = \"http\" }\n")
	p.http().ask("over HTTP")
	p.http().post("/v1/chat/completions", `{"model":"default","messages":[{"role":"user","content":"as a chat"}]}`).want(http.StatusOK)
	p.converse(owner, "on Telegram")
	var told []audit.Record
	harness.WaitFor(t, "three tasks", func() bool {
		told = harness.JSONLines[audit.Record](t, p.Run("audit", "list", "--json", "--event", "task").Stdout)
		return len(told) == 9
	})
	for i, want := range [][2]string{{"http", "over HTTP"}, {"http", "as a chat"}, {"telegram", "on Telegram"}} {
		first, last := told[3*i], told[3*i+2]
		wantEqual(t, "channel and prompt", [2]string{first.Channel, first.Prompt}, want)
		wantEqual(t, "task", last.Task, first.ID)
		harness.WantAll(t, last.Answer, "re: ", want[1])
	}
}
