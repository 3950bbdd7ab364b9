package review

import (
	"iter"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/policy"
)

// history turns lines such as "denied git status" into two records each.
func history(lines ...string) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) {
		for _, line := range lines {
			event, command, _ := strings.Cut(line, " ")
			r := audit.Record{
				Event: audit.Event(event), Agent: "default", Command: command, Stages: [][]string{strings.Split(command, " ")},
				Layer: audit.LayerPolicy, Approver: "someone",
			}
			for range 2 {
				if !yield(r, nil) {
					return
				}
			}
		}
	}
}

func TestReplay(t *testing.T) {
	records := history("started cat a", "result cat a", "denied sh", "denied sh", "started df", "denied rm x")
	got, err := Replay(t.Context(), records, parse(t, "/s", ""), parse(t, "/s", agent+"policy = 'swap.toml'"))
	want := []Flip{{Agent: "default", Command: "sh", To: policy.Ask, Count: 4}, {Agent: "default", Command: "cat a", From: policy.Ask, Count: 2}}
	if err != nil || got.Requests != 10 || got.Flipped != 6 || len(got.Flips) != 2 || got.Flips[0] != want[0] || got.Flips[1] != want[1] {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSuggestionsCoverOnlyTheirCommands(t *testing.T) {
	cfg := parse(t, "/s", agent+"policy = 'no-cat.toml'")
	odd := "uname \"\n[[rule]]\x1b\u202e'\\"
	got, err := Suggest(t.Context(), history("denied git status", "denied "+odd, "started df -h", "started df", "denied bash -c x",
		"denied cat x", "denied find -delete", "started ls", "declined ls", "denied * x"), cfg, cfg.Agents[config.DefaultAgent], 2)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ContainsAny(got.TOML, "\x1b\u202e") {
		t.Errorf("the text can drive a terminal: %q", got.TOML)
	}
	cfg.Sources["/new.toml"] = []byte(got.TOML)
	p, err := policy.Load("/new.toml", func(path string) ([]byte, error) { return cfg.Sources[path], nil })
	if err != nil {
		t.Fatal(err)
	}
	for want, commands := range map[policy.Decision][]string{
		policy.Allow: {"df -h", "df"},
		policy.Ask:   {"git status", odd, "df -i", "df -h /", "ls"},
		policy.Deny:  {"git", "git push", "git status -s", "bash -c x", "cat x", "find -delete", "top x"},
	} {
		for _, command := range commands {
			if v := p.DecideArgv(strings.Split(command, " "), policy.Environment{}); v.Decision != want {
				t.Errorf("%q: got %v, want %v\n%s", command, v.Decision, want, got.TOML)
			}
		}
	}
	t.Log(got.TOML)
}
