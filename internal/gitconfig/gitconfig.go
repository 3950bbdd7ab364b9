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
	home, _ := os.UserHomeDir() // without one there is no ignore file
	ignore := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "git/ignore")
	project, _ := filepath.EvalSymlinks(folder) // "" holds every path
	text, named := translate(read(ctx, folder), guest)
	if named != nil {
		if ignore = named.path; strings.HasPrefix(ignore, "~/") {
			ignore = home + ignore[1:]
		}
		// The file is copied into the sandbox, so the project must not choose it,
		// neither by a setting that the user includes nor by a link.
		if origin, ok := links.Follow(named.origin); !ok || len(origin.In(project)) > 0 {
			ignore = ""
		}
	}
	files := map[string][]byte{}
	if route, ok := links.Follow(ignore); ok && !guest && !route.Planted(project) {
		if data, err := stricttoml.ReadFile(route.Real); err == nil {
			files[ignorePath] = data
			text += "[core]\n\texcludesFile = " + ignorePath + "\n"
		}
	}
	if text != "" {
		files[configPath] = []byte(text)
	}
	return files
}

// An ignoreFile is what core.excludesFile names, and the file that says so.
type ignoreFile struct{ path, origin string }

// translate turns what read returns into a configuration file.
func translate(list string, guest bool) (_ string, ignore *ignoreFile) {
	var text strings.Builder
	// Each entry is its scope, a NUL, its file, a NUL, its key, a newline, its value and a NUL.
	fields := strings.Split(list, "\x00")
	for i := 0; i+2 < len(fields); i += 3 {
		key, value, hasValue := strings.Cut(fields[i+2], "\n")
		section, name, _ := strings.Cut(key, ".")
		switch {
		case fields[i] != "system" && (fields[i] != "global" || guest):
		case section == "filter":
			text.WriteString(lfs)
		case name == "excludesfile":
			ignore = &ignoreFile{value, strings.TrimPrefix(fields[i+1], "file:")}
		case hasValue:
			fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", section, name, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value))
		}
	}
	return text.String(), ignore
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
