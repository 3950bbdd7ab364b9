package cli

import "testing"

func TestAHintNamesTheChosenSession(t *testing.T) {
	chosen := Session{Config: "c.toml", Here: true, Agent: "a", Name: "plan b"}
	const flags = " --config c.toml --here --agent a --session 'plan b'"
	for hint, want := range map[string]string{
		"`supervisor workspace discard PATH` or supervisor workspace apply": "`supervisor workspace discard" + flags + " PATH` or supervisor workspace apply" + flags,
		"`supervisor session reset --home`":                                 "`supervisor session reset" + flags + " --home`",
		"supervisor workspace discard --session 1f":                         "supervisor workspace discard --config c.toml --here --agent a --session 1f",
		"supervisor policy show":                                            "supervisor policy show --config c.toml --agent a",
		"supervisor session list, or supervisor ps":                         "supervisor session list, or supervisor ps",
		"restart the supervisor ":                                           "restart the supervisor ",
	} {
		if got := chosen.addTo(hint); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := (Session{}).addTo(hint); got != hint {
			t.Errorf("with no flags, %q became %q", hint, got)
		}
	}
}
