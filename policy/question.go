package policy

import (
	"slices"
	"strconv"
	"strings"
)

// onlyBelow starts an entry of Questions that asks nothing. It is what a yes also
// covers among the programs which that one starts.
const onlyBelow = "below:"

// question names a command that a rule asks about. Words are quoted, so that
// openEnd appears only where a line left a word open.
func question(rule, file string, args []string) string {
	text := strconv.AppendQuote(strconv.AppendQuote(nil, rule), file)
	for _, word := range args {
		known, open := strings.CutSuffix(word, openEnd)
		if !open || known != "" { // A word with nothing known may be no word at all.
			text = strconv.AppendQuote(text, known)
		}
		if open && known != "" {
			text = text[:len(text)-1]
		}
		if open {
			text = append(text, openEnd...)
		}
	}
	return string(text)
}

// AnsweredBy reports whether v asks, and only about what a person has approved:
// the Questions of the line that holds v's command, or the Below of a program
// that led to it. A word that a line left open, such as $f, was approved with
// whatever value it takes.
func (v Verdict) AnsweredBy(approved []string) bool {
	unanswered := func(asked string) bool {
		return !strings.HasPrefix(asked, onlyBelow) && !slices.ContainsFunc(approved, func(yes string) bool { return covers(yes, asked) })
	}
	return v.Decision == Ask && len(v.Questions) > 0 && !slices.ContainsFunc(v.Questions, unanswered)
}

// Below returns what a yes to a child covers among the programs that it starts:
// the same words, and for "git push" the programs that do its work.
func (v Verdict) Below() []string {
	below := make([]string, len(v.Questions))
	for i, asked := range v.Questions {
		below[i] = strings.TrimPrefix(asked, onlyBelow)
	}
	return below
}

func covers(approved, asked string) bool {
	pieces := strings.Split(approved, openEnd)
	last := len(pieces) - 1
	if last == 0 {
		return approved == asked
	}
	asked, ok := strings.CutPrefix(asked, pieces[0])
	for _, piece := range pieces[1:last] {
		if ok {
			_, asked, ok = strings.Cut(asked, piece)
		}
	}
	return ok && strings.HasSuffix(asked, pieces[last])
}
