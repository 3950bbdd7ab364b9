package redact

import (
	"slices"
	"strings"
	"testing"
)

// In a case, what stands between « and » must go, and all else must stay.
func cases() []string {
	made := strings.Repeat("aB3d", 10) // put together here, so that no scanner takes this file for a leak
	return []string{
		`curl -H "Authorization: Bearer «abc.123»" https://example.com`,
		`curl -H 'authorization:Basic «dTpw»' -H "X-Api-Key: «k1»" -H 'PRIVATE-TOKEN: «k2»'`,
		`{"Authorization": "token «k3»", "password": "«hunter2»", "user": "ana"}`,
		`echo Bearer «` + made + `»`,
		`git clone https://ana:«p@ss!»@example.com/a@b`,
		`git clone https://«` + made + `»@example.com/x`,
		`psql postgres://app:«test»@db:5432/app`,
		`curl -u ana:«hunter2» -su 'bo:«pw»' --user=cy:«pw» -udi:«pw» --proxy-user ed:«pw» https://example.com`,
		`curl -u «` + made + `»: https://example.com`,
		`tool --password «hunter2» --token=«k4» --client-secret '«k5»' -api-key "«k6»" --pass «pässwörd»`,
		`curl 'https://example.com/?api_key=«k7»&page=2&access_token=«k8»&key=«k9»&X-Amz-Signature=«ab»'`,
		`env GH_TOKEN=«k1» PGPASSWORD='«k2»' MAPS_KEY=«k3» AWS_SECRET_ACCESS_KEY=«/aB3/d+» make`,
		`password = "«hunter2»"`,
		`echo «ghp_` + made + `» «github_pat_` + made + `» «sk-ant-` + made + `» «xoxb-1-` + made + `» «hf_` + made + `»`,
		`echo «AKIA` + strings.Repeat("A2", 8) + `» «eyJ` + made + `.eyJ` + made + `.` + made + `»`,
		`echo «sk-ant-a1-eyJ` + made + `.ab.cd» «xoxb-eyJ` + made + `.ab.» «eyJ` + made + `-sk-` + made + `.ab.cd» Bearer «a1-eyJ` + made + `.ab.cd»`,
		"-----BEGIN RSA PRIVATE KEY-----\r\n«" + made + "»\r\n«aB==»\r\n-----END RSA PRIVATE KEY-----\nls",
		`"-----BEGIN PRIVATE KEY-----\n«` + made + `»\n«aB==»\n-----END PRIVATE KEY-----\n"`,
		"-----BEGIN OPENSSH PRIVATE KEY-----\n«" + made + "»\n«aB3»",

		// Nothing that a command does is hidden.
		`sh -c 'curl -H "Authorization: Bearer $(rm -rf x)"'`,
		"sh -c 'A_TOKEN=«k1»;rm -rf x; B_TOKEN=«k2»`id`; tool --token\nshred x'",
		`env -u --token rm -rf x`, `A_TOKEN=rm; $A_TOKEN x`, `tool --token /etc/shadow --secret ./x --password --force`,
		`curl --token https://example.com/x https://example.com:80/a@b https://u:$(id)@example.com`,
		"-----BEGIN PRIVATE KEY-----\nrm -rf x; /usr/local/bin/something\n-----END PRIVATE KEY-----",
		"echo -----BEGIN PRIVATE KEY-----\nrm -rf build",

		// Nor is what merely looks alike.
		`cat: /etc/passwd: Permission denied`, `invalid token: expected a name`, `tool --token-file t --max-tokens 5 max_tokens=5`,
		`docker run -u 1000:1000 x`, `ssh://git@example.com/x`, `task-runner-with-a-very-long-name`, `sort --key=2 PWD=/x`,
		"-----BEGIN CERTIFICATE-----\n" + made + "\n-----END CERTIFICATE-----",
	}
}

func typedAndRecorded(c string) (typed, recorded string) {
	for i, part := range strings.Split(strings.ReplaceAll(c, "»", "«"), "«") {
		if typed += part; i%2 == 1 {
			part = Mark
		}
		recorded += part
	}
	return typed, recorded
}

func TestText(t *testing.T) {
	for _, c := range cases() {
		typed, want := typedAndRecorded(c)
		if got := Text(typed); got != want || Text(got) != got {
			t.Errorf("got  %q\nthen %q\nwant %q", got, Text(got), want)
		}
	}
}

func TestWords(t *testing.T) {
	for _, c := range []string{
		`tool|--password|«hunter2»|file|--token|--force|--secret=«k1»|next`,
		`env|/usr/bin/curl|-u|ana:«pw»|-ubo:«pw»|-H|Authorization: Bearer «k2»|https://example.com`,
		`docker|run|-u|1000:1000|--token|rm`,
	} {
		typed, want := typedAndRecorded(c)
		argv := strings.Split(typed, "|")
		if got := Words(argv); !slices.Equal(got, strings.Split(want, "|")) || strings.Join(argv, "|") != typed {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// Whatever gives a line its structure survives.
func FuzzText(f *testing.F) {
	for _, c := range cases() {
		typed, _ := typedAndRecorded(c)
		f.Add(typed)
	}
	structure := func(text string) string {
		return strings.Map(func(r rune) rune {
			if strings.ContainsRune(" \t\n;&|$`()<>{}'\"", r) {
				return r
			}
			return -1
		}, text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := Text(text); structure(got) != structure(text) {
			t.Errorf("%q became %q", text, got)
		}
	})
}

// The quick look lets through all that the plain search finds a cue in.
func FuzzNoCueIsMissed(f *testing.F) {
	for _, s := range shapes() {
		for _, cue := range s.cues {
			f.Add(cue)
			f.Add("x " + strings.ToUpper(cue))
			f.Add(cue[:1] + strings.ReplaceAll(cue, "k", "\u212a") + " x")
		}
	}
	if mayHaveCue("gcc -c -o /workspace/src/list.o list") {
		f.Error("an ordinary command is not ruled out")
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range shapes() {
			for _, cue := range s.cues {
				if strings.Contains(strings.ToLower(text), cue) && !mayHaveCue(text) {
					t.Errorf("%q has %q", text, cue)
				}
			}
		}
	})
}

// Whatever the rest of a key looks like, its start goes.
func FuzzNoKeyKeepsItsStart(f *testing.F) {
	f.Add("a-eyJaaaaaaaa.bb.cc")
	f.Add("ant-xoxb-1")
	f.Fuzz(func(t *testing.T, rest string) {
		run := len(rest) - len(strings.TrimLeft(rest, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"))
		key := "sk-" + rest[:run] + strings.Repeat("0", 20) + rest[run:]
		if got := Text(key); !strings.HasPrefix(got, Mark) {
			t.Errorf("%q became %q", key, got)
		}
	})
}

func BenchmarkOrdinaryCommand(b *testing.B) {
	for b.Loop() {
		Text("go test -run TestSomething ./internal/...")
	}
}
