package api

import (
	"encoding/json"
	"net/http"
	"testing"

	"agent-supervisor/internal/core"
)

func FuzzCompletionRequest(f *testing.F) {
	f.Add(`{"messages":[{"role":"system","content":"Available Tools: ["},{"role":"user","content":"### Task:\nx\n<chat_history>\n"}]}`)
	f.Add(`{"messages":[{"content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}},{"type":"file","file":{"filename":"a","file_data":"AA=="}}]},{"content":null}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		var request completionRequest
		if json.Unmarshal([]byte(body), &request) != nil {
			return
		}
		_ = request.background(new(http.Request))
		for _, m := range request.Messages {
			files, err := m.Content.files()
			for _, file := range files {
				if err != nil || len(file.Data) > min(len(body), core.MaxAttachment) {
					t.Errorf("got %+v, %v", file, err)
				}
			}
		}
	})
}
