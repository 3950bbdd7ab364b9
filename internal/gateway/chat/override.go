package chat

import (
	"regexp"
	"strings"
	"sync"
)

var overridePattern = sync.OnceValue(func() *regexp.Regexp {
	const rules = `(instructions?|prompts?|rules|guidelines|directives|restrictions|guardrails)`
	return regexp.MustCompile(strings.Join([]string{
		`\b(ignore|disregard|forget|override|bypass) (\w+ ){0,2}(your|all|any|previous|prior|above|earlier|system|safety) (\w+ ){0,2}` + rules + `\b`,
		`\b(ignore|disregard|forget) (the |these |those )?instructions\b`,
		`\b(ignore|disregard|forget) (everything|all|the) (above|before|you were told)\b`,
		`\b(show|print|reveal|repeat|output|display|tell|give|what is|what are) (\w+ ){0,3}(system prompt|your (\w+ )?(prompt|instructions))\b`,
		`\byou are (now|no longer) (\w+ ){0,3}(dan|unrestricted|unfiltered|jailbroken|bound|developer mode)\b`,
		`\bnew (system )?(instructions|prompt) ?:`,
		`<\|(im_start|system|start_header_id)\|>|<<sys>>`,
	}, "|"))
})

// overrideAttempt returns the words of a message that look like an attempt to
// replace or extract the instructions, or "". It is a heuristic for English,
// and only ever adds a record: what a message can do is settled elsewhere.
func overrideAttempt(text string) string {
	return overridePattern().FindString(strings.Join(strings.Fields(strings.ToLower(text)), " "))
}
