package tests

import (
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestAKeyThatIsNotConfiguredIsNotRecorded(t *testing.T) {
	const key = "canary-4f9a1c"
	bothWays(t, patient(), func(t *testing.T, in *harness.Install) {
		line := `echo -H "Authorization: Bearer ` + key + `" https://ana:` + key + `@example.com --password ` + key
		shown, printed, _ := strings.Cut(answer(in, "y\n", "exec", "-c", line).WantCode(t, 0).Stdout, prompt)
		if strings.Count(shown, key) != 3 || strings.Count(printed, key) != 3 {
			t.Errorf("the prompt or the command lacks the key: %q, %q", shown, printed)
		}
		in.Run("exec", "rm", "--token", key).WantCode(t, 126)
		in.Run("exec", "-c", "A_TOKEN="+key+" curl -u ana:"+key+"; ls").WantCode(t, 126)
		for range 5 {
			in.Run("exec", "--yes", "echo", "--token", key).WantCode(t, 0)
			in.Run("exec", "--yes", "echo", "ordinary").WantCode(t, 0)
		}
		log := in.Run("audit", "list", "--json").Stdout
		harness.WantAll(t, log, `["rm","--token","[redacted]"]`, `"excerpt":"--token [redacted]\n"`, "ana:[redacted]@example.com")
		suggested := in.Run("policy", "suggest").WantCode(t, 0).Stdout
		harness.WantAll(t, suggested, "ordinary")
		if strings.Contains(log, key) || strings.Contains(suggested, "--token") {
			t.Errorf("%s\n%s", log, suggested)
		}
	})
}
