package workspace

import (
	"strings"
	"testing"
)

func TestEveryRiskyNameIsFoundAtAnyDepth(t *testing.T) {
	for _, group := range riskyNames {
		for pattern := range strings.FieldsSeq(group.names) {
			name := strings.ReplaceAll(pattern, "*", "a.b")
			for _, p := range []string{name, "deep/" + strings.ToUpper(name) + "/inside"} {
				if got := riskOf("project", Path(p), false); got != group.risk {
					t.Errorf("%s: %q", p, got)
				}
			}
		}
	}
	for _, p := range []Path{"main.go", "notes.pth", "production.env", ".github"} {
		if got := riskOf(".vscode", p, false); got != "" {
			t.Errorf("%s: %q", p, got)
		}
	}
	if riskOf("project", ".github", true) == "" {
		t.Error("a link may stand for .github")
	}
}
