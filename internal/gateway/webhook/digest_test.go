package webhook

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestADigestKeepsWhatHappened(t *testing.T) {
	var filler strings.Builder
	for i := range 500 {
		fmt.Fprintf(&filler, `"count%d":%d,"link%d_url":"https://api.example.com/%d",`, i, i, i, i)
	}
	payload := `{"issue":{` + filler.String() + `"user":{"login":"ana","id":7},"title":"one\ntwo","body":"` + strings.Repeat("é", 9000) +
		`"},"commits":[` + strings.Repeat(`{"message":"fix"},`, 2047) + `{}],"id":12345678901234567890,"sender":{"login":"bo"}}`
	text, err := digest(payload, 1500)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`issue.user.login: "ana"`, `issue.title: "one\ntwo"`, `é" and 8500 more characters`, `commits[0].message: "fix"`,
		"commits: 2048 in all", "id: 12345678901234567890", `sender.login: "bo"`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("want %s in %s", want, text)
		}
	}
	if strings.Contains(text, "https://api") || strings.Contains(text, "user.id") {
		t.Errorf("noise in %s", text)
	}
}

func FuzzDigest(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{"b":null}],"login":"x"}`, `"\ud800"`, `[]`, `{"a\nb":1}`, `{"a":`, strings.Repeat("[", 500) + strings.Repeat("]", 500)} {
		f.Add(seed, 40)
	}
	f.Fuzz(func(t *testing.T, payload string, room int) {
		room %= maxDigest
		text, err := digest(payload, room)
		if err != nil && json.Valid([]byte(payload)) || !utf8.ValidString(text) || utf8.RuneCountInString(text) > max(room, 0) {
			t.Errorf("%q, %v", text, err)
		}
	})
}
