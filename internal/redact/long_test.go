package redact

import (
	"strings"
	"testing"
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
