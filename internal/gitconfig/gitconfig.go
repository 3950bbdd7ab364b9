// Package gitconfig carries over, from the user's git configuration, who they are
// and what they ignore. Credentials, helpers, aliases and hooks stay out.
package gitconfig

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"agent-supervisor/internal/links"
	"agent-supervisor/internal/stricttoml"
)

const (
	configPath = "/etc/gitconfig"
	ignorePath = "/etc/gitignore"

	// wanted matches the keys that are read. None can name a program or hold a key.
	wanted = `^((user|author|committer)\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|merge\.conflictstyle|` +
		`core\.(autocrlf|eol|quotepath|excludesfile)|filter\.lfs\.clean)$`
	lfs = "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge -- %f\n\tprocess = git-lfs filter-process\n\trequired = true\n"
)

// Files returns what to put in a sandbox that shows the folder. As the system's
// configuration, it yields to the repository's as the user's own does. For a guest it
// has only the system's settings, and no ignore file.
func Files(ctx context.Context, folder string, guest bool) map[string][]byte {
	var text strings.Builder
	home, _ := os.UserHomeDir() // without one there is no ignore file
	ignore := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "git/ignore")
	project, _ := filepath.EvalSymlinks(folder) // "" holds every path
	// Each entry is its scope, a NUL, its file, a NUL, its key, a newline, its value and a NUL.
	fields := strings.Split(read(ctx, folder), "\x00")
	for i := 0; i+2 < len(fields); i += 3 {
		key, value, hasValue := strings.Cut(fields[i+2], "\n")
		section, name, _ := strings.Cut(key, ".")
		switch {
		case fields[i] != "system" && (fields[i] != "global" || guest):
		case section == "filter":
			text.WriteString(lfs)
		case name == "excludesfile":
			if ignore = value; strings.HasPrefix(value, "~/") {
				ignore = home + value[1:]
			}
			// The file is copied into the sandbox, so the project must not choose it,
			// neither by a setting that the user includes nor by a link.
			if origin, ok := links.Follow(strings.TrimPrefix(fields[i+1], "file:")); !ok || len(origin.In(project)) > 0 {
				ignore = ""
			}
		case hasValue:
			fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", section, name, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value))
		}
	}
	files := map[string][]byte{}
	if route, ok := links.Follow(ignore); ok && !guest && !route.Planted(project) {
		if data, err := stricttoml.ReadFile(route.Real); err == nil {
			files[ignorePath] = data
			fmt.Fprintf(&text, "[core]\n\texcludesFile = %s\n", ignorePath)
		}
	}
	if text.Len() > 0 {
		files[configPath] = []byte(text.String())
	}
	return files
}

// read asks the installed git, which alone knows its includes and their
// conditions. `git config` runs no hook, filter or other program.
func read(ctx context.Context, folder string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, dir := range []string{"/usr/local/bin", "/usr/bin"} {
		if git, err := exec.LookPath(dir + "/git"); err == nil {
			out, _ := exec.CommandContext(ctx, git, "--no-pager", "-C", folder, "config", "--null", "--show-scope", "--show-origin", "--get-regexp", wanted).Output() // it fails if none is set
			return string(out)
		}
	}
	return ""
}
