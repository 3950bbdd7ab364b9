package gitconfig

import (
	"os/exec"
	"strings"
	"testing"
)

// Git reads a value back as it was, and as nothing more.
func FuzzTranslate(f *testing.F) {
	for _, seed := range []string{"Ana", "a\"\n[core]\n\tpager = x", " \\ ; # \t", "a\r\nb\\", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = translate(value, false)
		if strings.Contains(value, "\x00") {
			return
		}
		list := "global\x00file:/g\x00user.name\n" + value + "\x00local\x00file:/l\x00user.email\nthe project's\x00"
		if text, ignore := translate(list, true); text != "" || ignore != nil {
			t.Errorf("a guest gets %q and %v", text, ignore)
		}
		text, _ := translate(list, false)
		git := exec.Command("git", "config", "--file", "-", "--null", "--list")
		git.Stdin, git.Dir, git.Env = strings.NewReader(text), t.TempDir(), []string{"GIT_CONFIG_NOSYSTEM=1"}
		if got, err := git.Output(); err != nil || string(got) != "user.name\n"+value+"\x00" {
			t.Errorf("git reads %q as %q: %v", text, got, err)
		}
	})
}
