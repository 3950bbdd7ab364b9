package redact

import (
	"os"
	"strings"
	"testing"
	"time"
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

func TestLongFindsEachNameBeforeEachSeparator(t *testing.T) {
	for _, name := range strings.Fields("token secret password passwd passphrase db-pass db_pwd api-key x-auth x-a-key private-token bearer") {
		for _, separator := range []string{"=", `"="`, ` = "`, "\t= '", `": "`, `\":\"`, ": ", " ", "\t", `' '`, "s="} {
			for _, lead := range []string{"", "a --"} {
				text := lead + name + separator + "hunter22"
				if got, want := Long(text), Text(text); got != want {
					t.Errorf("Long gives %q, and Text %q", got, want)
				}
			}
		}
	}
}

// In time that is quadratic, this outlasts the test's timeout.
func TestLongOfOneWordFullOfKeys(t *testing.T) {
	const unit, times = "eyJ-AKIA" + "A2A2A2A2A2A2A2A2-", 1 << 15
	if got := Long(strings.Repeat(unit, times)); got != strings.Repeat("eyJ-"+Mark+"-", times) {
		t.Errorf("it gave %.80q", got)
	}
}

func TestAFloodOfWordsIsLookedUpInOneListing(t *testing.T) {
	p := programs{folders: []string{t.TempDir() + "/"}}
	if err := os.WriteFile(p.folders[0]+"tool", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	p.until = time.Now().Add(time.Hour)
	for range 2 * singleLookups {
		if !p.has("tool") || p.has("hunter22") {
			t.Fatalf("lookup %d is wrong", p.lookups)
		}
	}
	if err := os.Rename(p.folders[0]+"tool", p.folders[0]+"other"); err != nil {
		t.Fatal(err)
	}
	if p.has("other") {
		t.Error("each word of a flood asks the kernel")
	}
	if p.until = time.Now().Add(-time.Second); !p.has("other") || p.has("tool") {
		t.Error("the listing outlasts its time")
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
		"every cue":      "-token=a x-key:b -pwd c ?sig=d sk- eyJ @ curl bearer authorization ",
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
