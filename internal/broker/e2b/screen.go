package e2b

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// No rule looks at a command's folder or variables, so they may do only what its line
// could. With a shell a line can say cd and export, and so nearly all is allowed.
// Without one it can say neither, and nobody can list the variables that make some
// program run another: a client gets only those that are known to be harmless.

// maxNames is there because init's work grows with the square of their number.
const maxVariables, maxNames = 128 << 10, 2048

// These are patterns of names.
const (
	// preloading run code in a program or a shell before its first word is read.
	preloading = "LD_PRELOAD LD_AUDIT GCONV_PATH GLIBC_TUNABLES BASH* ENV SHELLOPTS PS4 PROMPT_COMMAND"
	// searching say which file a name leads to. They are written into the line, where the policy sees them.
	searching = "PATH LD_*"
	// harmless are so as long as their values are words, and not paths.
	harmless = "TERM COLORTERM LANG LC_* COLUMNS LINES NO_COLOR CI GIT_TERMINAL_PROMPT"
)

func among(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // loading checked it
		return matched
	})
}

func madeOf(text, marks string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(marks, r)
	})
}

func screenVariables(cfg *config.Config, agent *config.Agent, env map[string]string) error {
	if size(env) > maxVariables || len(env) > maxNames {
		return fault.Errorf("the variables are over %d KiB, or more than %d", maxVariables>>10, maxNames).Hint("put large values in files")
	}
	var listed []string
	if table := cfg.Channels.E2B; table != nil {
		listed = table.Variables
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		steers := among(strings.Fields(searching), name)
		switch value := env[name]; {
		case name == "" || !madeOf(name, "_.-") || steers && !madeOf(name, "_") || strings.ContainsRune(value, 0):
			return fault.Errorf("the variable %.64q is malformed", name).Hint("name it with letters, digits and underscores, and leave NUL out of its value")
		case among(strings.Fields(preloading), name):
			return fault.Errorf("the variable %.64s would run code that the policy has not seen", name).Hint("leave it out, or set it in the command's own line")
		case agent.Policy.Shell():
		case steers:
			return fault.Errorf("the variable %.64s would change which files run, and the policy has no shell", name).
				Hint("set it in the agent's env, or set shell = true in the policy")
		case !among(listed, name) && (!among(strings.Fields(harmless), name) || !madeOf(value, "_.@-")):
			return fault.Errorf("the variable %.64s could change what an allowed program does, and the policy has no shell", name).
				Hint("list it in channels.e2b.variables, or set shell = true in the policy")
		}
	}
	return nil
}

// screenFolder keeps a rule such as "python3 check.py" from meaning a file in /tmp.
func screenFolder(agent *config.Agent, dir string) error {
	if dir == "" || agent.Policy.Shell() || config.Inside(dir, config.E2BHome) {
		return nil
	}
	return fault.Errorf("the folder %.200q is outside %s, and the policy has no shell", dir, config.E2BHome).
		Hint("give the command whole paths instead, or set shell = true in the policy")
}

// requestFor words a command of the SDKs' for the pipeline. of is what its sandbox was made with.
func (t *Table) requestFor(wanted calls.NewProcess, of calls.NewSandbox) core.Request {
	env := map[string]string{}
	maps.Copy(env, of.Env)
	maps.Copy(env, wanted.Env)
	request := core.Request{Argv: wanted.Argv}
	if line, ok := lineOf(wanted.Argv); ok {
		request.Line, request.Argv = line, nil
	}
	if dir := calls.HomePath(wanted.Dir); dir != config.E2BHome {
		request.Dir = dir
	}
	var exports []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if among(strings.Fields(searching), name) {
			exports = append(exports, name+"="+escape.Shell([]string{env[name]}))
		} else {
			request.Env = append(request.Env, name+"="+env[name])
		}
	}
	if len(exports) > 0 {
		if request.Argv != nil {
			request.Line, request.Argv = "exec "+escape.Shell(request.Argv), nil
		}
		request.Line = fmt.Sprintf("export %s; %s", strings.Join(exports, " "), request.Line)
	}
	if size := wanted.Terminal; size != nil {
		request.Terminal = &core.Terminal{Rows: size.Rows, Cols: size.Cols, Type: env["TERM"]}
	}
	request.Screen = func(agent *config.Agent) error {
		if of.Offline && hasNetwork(agent) {
			return fault.Errorf("the sandbox was made to have no network, and the agent %s has been given one", agent.Name).
				Hint("copy out its files and make another, or take the agent's egress rules away")
		}
		if err := screenFolder(agent, request.Dir); err != nil {
			return err
		}
		return screenVariables(t.pipeline.Config(), agent, env)
	}
	return request
}

// lineOf takes the line out of "bash -l -c LINE". No login shell is started for it.
func lineOf(argv []string) (string, bool) {
	last := len(argv) - 1
	if last < 2 || !slices.Contains([]string{"bash", "/bin/bash", "/usr/bin/bash"}, argv[0]) {
		return "", false
	}
	options := argv[1:last]
	return argv[last], slices.Equal(options, []string{"-l", "-c"}) || len(options) == 1 && (options[0] == "-c" || options[0] == "-lc")
}
