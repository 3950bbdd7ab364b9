// Package redact removes keys and passwords that it knows only by their shape.
//
// Anybody can write such a shape, so it must be no way to keep a command out of
// the record. Only a run of token characters is ever removed: never a space, a
// quote or an operator, and never a path, a URL or an installed program's name.
package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Mark stands where a secret was.
const Mark = "[redacted]"

// Parts of the patterns.
const (
	tokenChars = `\pL\pN_.+/=~%@!#*^:-`
	value      = `([` + tokenChars + `]+)`
	quotes     = `[\\"']*`
	// A name counts by its end, so that --token-file and max_tokens do not.
	secretName = `(?:token|secret|passw(?:or)?d|passphrase|[_-](?:pass|pwd)|(?:api|access|secret|private|auth)[_-]?key)`
	// nameEnds has every way in which secretName can end.
	nameEnds = "token secret password passwd passphrase pass pwd key"
)

// A shape is a pattern whose groups are secrets.
type shape struct {
	// cues are in lower case. A text with none of them cannot match, and most
	// have none, so most processes never compile the pattern.
	cues    []string
	pattern func() *regexp.Regexp
	// mask returns what is recorded for a group.
	mask func(string) string
	// reach is set if a match may hold a comma or a bracket. Long then tries the whole
	// line of a cue, and so many bytes more.
	reach int
	// next, if set, has the characters of which one follows a cue and its quotes in a match.
	next string
}

func (s shape) followedBy(next string) shape {
	s.next = next
	return s
}

func (s shape) reaching(bytes int) shape {
	s.reach = bytes
	return s
}

func newShape(cues string, mask func(string) string, pattern string) shape {
	return shape{strings.Fields(cues), sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) }), mask, 0, ""}
}

var shapes = sync.OnceValue(func() []shape {
	return []shape{
		newShape("-----begin", maskKeyBlock, `-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----((?:[\w+/=\s\\:,]|-\w)*)`).reaching(64 << 10),
		// Beside the next, its failure at the end of a long word would be found anew for each of their matches in that word.
		// It takes the start of its word along, which may be a key's and too short for the next.
		newShape("eyj", maskValue, `(?:\b|\\[nrt])((?:\w[\w-]*-)?eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*)`),
		newShape("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ xox xapp- akia asia aiza hf_ npm_ pypi-", maskValue,
			`(?:\b|\\[nrt])(gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|(?:glpat|sk)-[\w-]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|`+
				`(?:xox[a-z]|xapp)-[A-Za-z0-9-]{10,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35,}|(?:hf|npm)_[A-Za-z0-9]{30,}|pypi-[\w-]{50,})`),
		newShape("authorization", maskCredential,
			`(?i)authorization`+quotes+`[:=][ \t]*`+quotes+`(?:(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot)[ \t]+`+quotes+`)?`+value),
		newShape("bearer", maskValue, `\b(?:Bearer|bearer)[ \t]+([`+tokenChars+`]{16,})`),
		// A colon follows many a name in prose and in errors, as in "/etc/passwd:".
		newShape("token key secret auth", maskValue,
			`(?i)\b(?:x-[\w-]*(?:token|key|secret|auth)|api[_-]?key|(?:private|job)-token|subscription-key)`+quotes+`:[ \t]*`+quotes+value).followedBy(":"),
		newShape(nameEnds, maskValue,
			`(?i)`+secretName+`(?:`+quotes+`=`+quotes+`|[ \t]+=[ \t]*\\?["']|\\?["']:[ \t]*\\?["'])`+value).followedBy("=: \t"),
		newShape("key= sig= signature= auth=", maskValue, `(?:[A-Z0-9]_KEY|[?&](?i:key|auth|sig|[\w-]*signature))=`+quotes+value),
		newShape(nameEnds+" bearer", maskOptionValue,
			`(?i)(?:^|[\s"'])-[\w-]*(?:`+secretName+`|bearer)`+quotes+`[ \t]+`+quotes+value).followedBy(" \t"),
		// The user's part ends where the host could begin, so no host is hidden.
		newShape("@", maskUserinfo, `://([^\s/?#\\"']+)@`).reaching(1),
		// To other programs, -u a:b is an owner or a remote path.
		newShape("curl", maskLogins, `\bcurl\b((?s).*)`).reaching(2 << 10),
	}
})

// Text returns a text without the secrets that it seems to hold.
func Text(text string) string {
	const shortest = len("-pwd x")
	if len(text) < shortest || !mayHaveCue(text) {
		return text
	}
	lower := strings.ToLower(text)
	for _, s := range shapes() {
		if slices.ContainsFunc(s.cues, func(cue string) bool { return strings.Contains(lower, cue) }) {
			text = replaceGroups(s.pattern(), text, s.mask)
		}
	}
	return text
}

// Words is Text for the words of one command, in which an option and its value
// stand apart. It leaves argv as it is.
func Words(argv []string) []string {
	words := make([]string, len(argv))
	var program string
	for i, word := range argv {
		lead := program
		if i > 0 && isLabel(words[i-1]) {
			lead += words[i-1] + " "
		}
		var ok bool
		if words[i], ok = strings.CutPrefix(Text(lead+word), lead); !ok {
			words[i] = Text(word)
		}
		if word == "curl" || strings.HasSuffix(word, "/curl") {
			program = "curl "
		}
	}
	return words
}

// isLabel reports whether a word may say what the next one is.
func isLabel(word string) bool {
	return strings.HasPrefix(word, "-") && !strings.ContainsAny(word, "= \t\n") || strings.EqualFold(word, "bearer")
}

// replaceGroups masks the first group of each match.
func replaceGroups(pattern *regexp.Regexp, text string, mask func(string) string) string {
	var b strings.Builder
	done := 0
	for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
		if at[2] >= 0 {
			b.WriteString(text[done:at[2]])
			b.WriteString(mask(text[at[2]:at[3]]))
			done = at[3]
		}
	}
	if done == 0 {
		return text
	}
	return b.String() + text[done:]
}

func maskValue(secret string) string {
	if tellsWhatRuns(secret) {
		return secret
	}
	return Mark
}

// maskOptionValue spares the next option, after one that takes no value.
func maskOptionValue(secret string) string {
	if strings.HasPrefix(secret, "-") {
		return secret
	}
	return maskValue(secret)
}

// maskCredential spares a scheme that no token follows, as in "Bearer $KEY".
func maskCredential(secret string) string {
	if slices.Contains(strings.Fields("bearer basic token digest negotiate ntlm apikey api-key key bot"), strings.ToLower(secret)) {
		return secret
	}
	return maskValue(secret)
}

// tellsWhatRuns reports whether a value is a URL, a path or a program's name.
func tellsWhatRuns(word string) bool {
	if strings.Contains(word, "://") || strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../") || strings.HasPrefix(word, "~/") {
		return true
	}
	if strings.HasPrefix(word, "/") {
		// One key in 64 that is written in base64 begins so too.
		first, _, nested := strings.Cut(word[1:], "/")
		return first == strings.ToLower(first) && (nested || len(first) < 16)
	}
	return installed.has(word)
}

var leadingValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + value) })

// maskUserinfo removes a password, and a user's name that is long enough to be
// a token itself.
func maskUserinfo(userinfo string) string {
	const longestName = 19
	user, password, hasPassword := strings.Cut(userinfo, ":")
	if len(user) > longestName && !strings.ContainsAny(user, ".@") {
		user = replaceGroups(leadingValue(), user, maskValue)
	}
	if !hasPassword {
		return user
	}
	return user + ":" + replaceGroups(leadingValue(), password, func(string) string { return Mark })
}

var curlLogin = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[\s"'](?:-[A-Za-z]*?[uU]` + quotes + `[ \t]*|--(?:proxy-)?user` + quotes + `[ \t=]+)` + quotes +
		`([\pL\pN_.+=~%@\\-]*:(?:[` + tokenChars + `]*))`)
})

func maskLogins(arguments string) string {
	return replaceGroups(curlLogin(), arguments, func(login string) string {
		if strings.Contains(login, "://") {
			return login
		}
		return maskUserinfo(login)
	})
}

// keyLines finds a key's long lines, and then the short one after them. Both
// pass over a line break that is written as \n.
var keyLines = sync.OnceValues(func() (long, last *regexp.Regexp) {
	return regexp.MustCompile(`\\[nr]|([A-Za-z0-9+/=]{20,})`),
		regexp.MustCompile(regexp.QuoteMeta(Mark) + `(?:\s|\\[nr])+([A-Za-z0-9+/=]+)(?:\s|\\[nr])*$`)
})

func maskKeyBlock(block string) string {
	long, last := keyLines()
	return replaceGroups(last, replaceGroups(long, block, maskValue), maskValue)
}
