package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

const starterHead = `# agent-supervisor. Every key is optional, and relative paths start at this file.
# Check it with: supervisor doctor
%s
[model]
url = "http://localhost:11434/v1"
name = "qwen3:8b"

[audit]
keep_output = "1MiB"   # of each command's stdout, stderr and stdin
keep_prompts = true    # the text of each task and its answer

[agents.default]
`

const starterMounts = `# mounts = [{ source = "~/documents", target = "/documents" }]   # read-only
`

const starterInspect = `policy = "inspect"   # a preset, or a path ending in .toml
access = "read-only"
` + starterMounts + `# instructions = "You look after the archive."
# limits = { timeout = "10s", memory = "512MiB", pids = 128, cpus = 2, output = "8MiB" }
`

const (
	starterDevelop     = `policy = "develop"   # reading is allowed; writing and running code ask` + "\n"
	starterCodingAgent = `policy = "coding-agent"   # every program is recorded; pushing and publishing ask` + "\n"
)

const starterProject = `access = "staged"    # the folder changes only with: supervisor workspace apply
same_path = true     # at its own path, so that what was built on the host works
home = "kept"        # caches last
# debug = true       # for gdb, strace and the sanitizers
max_steps = 40
max_tool_output = 8000
limits = { timeout = "1h", memory = "%v", pids = %d, cpus = %v, output = "%v", stage = "%v", home = "%v" }
`

const starterToolchain = `# A toolchain outside /usr comes in read-only:
# mounts = [{ source = "~/sdk/go", target = "/opt/go" }]
# env = { PATH = "/opt/go/bin:/usr/local/bin:/usr/bin:/bin" }
`

const starterE2B = `
# What the E2B SDKs get. Each sandbox has a /home/user of its own, which is never applied.
[agents.coder]
policy = "coding-agent"   # every program is recorded; pushing and publishing ask
access = "scratch"
%s# egress = [{ host = "pypi.org" }, { host = "files.pythonhosted.org" }]   # default: no network
limits = { memory = "2GiB", pids = 1024, cpus = 2, stage = "10GiB" }

[channels.e2b]
listen = "127.0.0.1:18791"   # both E2B_API_URL and E2B_SANDBOX_URL
token_file = "e2b.token"     # E2B_API_KEY

[[routes]]
when = { channel = "e2b" }
agent = "coder"              # the template "base", or this name
tools = ["shell", "list_files", "read_file", "write_file"]
`

// WriteStarter writes a new configuration file for a preset, with its folder
// and toolchains. It checks the configuration first, and never replaces a file.
func WriteStarter(path string, wanted who.Here, e2b bool) error {
	text, err := starter(wanted)
	if err != nil {
		return err
	}
	if e2b && wanted.Folder == "" {
		text = fmt.Appendf(text, starterE2B, "# workspace = \"~/project\"   # what it starts as; default: empty\n")
	} else if e2b {
		text = fmt.Appendf(text, starterE2B, tomlKeys(map[string]string{"workspace": wanted.Folder}))
	}
	cfg, err := Restore(path, map[string][]byte{path: text})
	if err != nil {
		return err
	}
	if err := cmp.Or(cfg.CheckFolders(), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fault.Errorf("%s already exists", path).Hint("edit it, or name another file with --config")
	} else if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

func starter(wanted who.Here) ([]byte, error) {
	if err := oneOf("the preset", wanted.Preset, "inspect", "develop", "coding-agent"); err != nil {
		return nil, err
	}
	head, body := fmt.Sprintf(starterHead, ""), starterInspect
	if l := buildLimits(); wanted.Preset != "inspect" {
		head = fmt.Sprintf(starterHead, "\nhost_tools = [\""+strings.Join(optionalTools(), `", "`)+"\"]\n")
		body = map[string]string{"develop": starterDevelop, "coding-agent": starterCodingAgent}[wanted.Preset] +
			fmt.Sprintf(starterProject, l.Memory, l.Pids, l.CPUs, l.Output, l.Stage, l.Home)
	}
	if wanted.Folder == "" {
		return []byte(head + "# workspace = \"~/notes\"   # default: an empty folder\n" + body), nil
	}
	if _, err := os.Stat(wanted.Folder); err != nil {
		return nil, fault.Errorf("the workspace cannot be used: %w", err).Hint("create it, or give another --workspace")
	}
	if len(wanted.Toolchains) > 0 {
		body = strings.Replace(body, starterMounts, "", 1) + "mounts = [           # read-only, each at its own path\n"
		for _, dir := range wanted.Toolchains {
			body += "  { " + strings.TrimSpace(tomlKeys(map[string]string{"source": dir}))
			if !slices.Contains(wanted.Loose, dir) {
				body += ", toolchain = true"
			}
			body += " },\n"
		}
		body += "]\n"
	}
	if len(wanted.Toolchains) == 0 && addsNothing(wanted.Env) {
		if wanted.Preset == "develop" {
			body += starterToolchain
		}
	} else if len(wanted.Env) > 0 {
		body += "env = { " + strings.ReplaceAll(strings.TrimSpace(tomlKeys(wanted.Env)), "\n", ", ") + " }\n"
	}
	return []byte(head + tomlKeys(map[string]string{"workspace": wanted.Folder}) + body), nil
}

// addsNothing reports whether env holds at most a PATH of the folders that every
// sandbox searches.
func addsNothing(env map[string]string) bool {
	usual := []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	for name, value := range env {
		if name != "PATH" || slices.ContainsFunc(filepath.SplitList(value), func(dir string) bool { return !slices.Contains(usual, dir) }) {
			return false
		}
	}
	return true
}

// tomlKeys writes each key on a line of its own.
func tomlKeys(values map[string]string) string {
	text, _ := toml.Marshal(values) // strings always encode
	return string(text)
}
