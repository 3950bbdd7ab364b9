package config

import (
	"strings"
	"testing"
)

func TestARouteThatNothingCanMatchIsRefused(t *testing.T) {
	const channels = `[channels.e2b]
listen = "127.0.0.1:0"
token_file = "e2b.token"
[channels.webhook]
listen = "127.0.0.1:0"
[channels.webhook.hooks.ci]
secret_file = "ci.secret"
`
	for _, c := range []struct{ channel, possible, impossible, why string }{
		{"telegram", `sender = "1234"`, `sender = "@ana"`, "not a Telegram user's id"},
		{"telegram", `group = true`, `path = "/v1/ask"`, "has no path"},
		{"socket", `sender = "1000"`, `sender = "ana"`, "not a uid"},
		{"socket", `sender = "0"`, `sender = "007"`, "not a uid"},
		{"socket", `group = false`, `group = true`, "only Telegram has groups"},
		{"http", `sender = "` + HTTPSender + `"`, `sender = "ana"`, "only sender"},
		{"http", `path = "/v1/ask"`, `path = "ask"`, "no path of the API"},
		{"webhook", `path = "/hooks/ci"`, `path = "/other"`, "matches no webhook"},
		{"webhook", `sender = "ci"`, `sender = "other"`, "matches no webhook"},
		{"e2b", `sender = "` + E2BSender + `"`, `sender = "other"`, "no client"},
		{"e2b", `group = false`, `path = "/v1/ask"`, "path"},
	} {
		route := func(condition string) string {
			return write(t, map[string]string{fileName: channels + "[[routes]]\nwhen = { channel = '" + c.channel + "', " + condition + " }\n"})
		}
		mustLoad(t, route(c.possible))
		if _, err := Load(route(c.impossible)); err == nil || !strings.Contains(err.Error(), "route 1: ") || !strings.Contains(err.Error(), c.why) {
			t.Errorf("%s with %s: %v", c.channel, c.impossible, err)
		}
	}
}
