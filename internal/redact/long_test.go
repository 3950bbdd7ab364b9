package redact

import (
	"strings"
	"testing"
	"unicode"
)

func TestLongFindsWhatTextFinds(t *testing.T) {
	filler := strings.Repeat("İstanbul has nothing to hide\n", 200)
	for _, secret := range []string{
		"Authorization: Bearer abcdefghijklmnop0123", "x=ghp_" + strings.Repeat("a1", 18), "GH_TOKEN=hunter22 MAPS_KEY=hunter23",
		`{"password": "hunter22"}`, "--password hunter22", "https://ana:hunter22@example.com/", "curl \\\n  -u ana:hunter22 example.com",
		"-----BEGIN RSA PRIVATE KEY-----\n" + strings.Repeat("MIIEowIBAAKCAQEA0123456789abcdef\n", 100) + "AB==\n-----END RSA PRIVATE KEY-----",
	} {
		for _, text := range []string{secret, filler + secret, secret + "\n" + filler + secret + "\n" + secret + "\n"} {
			if got, want := Long(text), Text(text); got != want || got == text {
				t.Errorf("around %.40q it gave %q", secret, strings.ReplaceAll(got, filler, "…"))
			}
		}
	}
	if got := Long(filler); got != filler {
		t.Error("a text with no secret was changed")
	}
}

func FuzzLongIsText(f *testing.F) {
	f.Add(`{"a":1,"api_key":"hunter22","url":"https://ana:hun,ter@example.com/?sig=abc"},-token x`)
	f.Add("f(x) -pwd hunter22;\n--secret 'a' <X-Auth: b>\nAuthorization: Bearer c curl -d {a,b} -u ana:d")
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 2<<10 || strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
			t.Skip("past a shape's reach, or with cues that only Unicode's case folding finds")
		}
		if got, want := Long(text), Text(text); got != want {
			t.Errorf("Long gives %q, and Text %q", got, want)
		}
	})
}

func BenchmarkLong(b *testing.B) {
	for name, unit := range map[string]string{
		"a build":        "cc -O2 -c src/parser.c -o build/parser.o\n",
		"one-line JSON":  strings.Repeat(`{"id":12345,"name":"a name","tags":["x","y"]},`, 10) + `{"key":"blue"},`,
		"nothing but it": "token=abc ",
	} {
		text := strings.Repeat(unit, 1<<20/len(unit))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				Long(text)
			}
		})
	}
}
