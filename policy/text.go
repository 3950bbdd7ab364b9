package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A source is one file of a policy, as it was read.
type source struct{ name, text string }

// Text returns all that the policy was made from, for people to read: its file as it
// was written, then each that it extends, and the rules of a preset spelled out.
func (p *Policy) Text() string {
	var b strings.Builder
	for i, s := range slices.Backward(p.sources) {
		if i < len(p.sources)-1 {
			fmt.Fprintf(&b, "\n# ==== It extends the file %q ====\n", s.name)
		}
		b.WriteString(s.text)
	}
	if len(p.sources) == 0 {
		fmt.Fprintf(&b, "# ==== The preset %q ====\n", p.name)
		p.spellOut(&b)
	} else if base := preset(p.base); base != nil {
		fmt.Fprintf(&b, "\n# ==== It extends the preset %q ====\n", p.base)
		base.spellOut(&b)
	}
	if p.also != nil {
		b.WriteString("\n# ==== This policy must agree too, and the stricter decision holds ====\n" + p.also.Text())
	}
	return b.String()
}

// spellOut writes the settings and rules with a file's keys.
func (p *Policy) spellOut(b *strings.Builder) {
	fmt.Fprintf(b, "pipelines = %v\nglobs = %v\nshell = %v\nwrite = %q\n", p.Pipelines(), p.Globs(), p.shell, p.write)
	switch {
	case p.checked:
		fmt.Fprintf(b, "children = \"checked\"\nunlisted_children = %q\n", p.unlisted)
	case p.anyChild:
		b.WriteString("children = \"any\"\n")
	}
	for _, r := range p.rules {
		b.WriteString("\n[[rule]]\n")
		for _, key := range [][2]string{
			{"id", strconv.Quote(r.ID)}, {"program", strconv.Quote(r.Program)},
			{"args", tomlList(r.Args, tomlWords)}, {"exact", strconv.FormatBool(r.Exact)}, {"except", tomlList(r.Except, tomlWords)},
			{"options", tomlWords(r.Options)}, {"deny_options", tomlWords(r.DenyOptions)},
			{"decision", strconv.Quote(r.Decision.String())}, {"reason", strconv.Quote(r.Reason)},
		} {
			if value := key[1]; value != "[]" && value != "false" && value != `""` {
				b.WriteString(key[0] + " = " + value + "\n")
			}
		}
	}
}

func tomlWords(all []string) string { return tomlList(all, strconv.Quote) }

func tomlList[T any](items []T, write func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = write(item)
	}
	return "[" + strings.Join(parts, ", ") + "]"
}
