package config

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/fault"
	"agent-supervisor/policy"
)

// The values of Agent.Access.
const (
	ReadOnly = "read-only"
	Scratch  = "scratch"
	Staged   = "staged"
)

// The values of Agent.Home.
const (
	SessionHome = "session"
	KeptHome    = "kept"
)

// Agent is one [agents.NAME] table.
type Agent struct {
	PolicyRef        string            `toml:"policy"`
	Workspace        string            `toml:"workspace"`
	Access           string            `toml:"access"`
	SamePath         bool              `toml:"same_path"`
	Home             string            `toml:"home"`
	Debug            bool              `toml:"debug"`
	Etc              []string          `toml:"etc"`
	Mounts           []Mount           `toml:"mounts"`
	Env              map[string]string `toml:"env"`
	Hide             []string          `toml:"hide"`
	Reveal           []string          `toml:"reveal"`
	Instructions     string            `toml:"instructions"`
	InstructionsFile string            `toml:"instructions_file"`
	MaxSteps         int               `toml:"max_steps"`
	MaxToolOutput    int               `toml:"max_tool_output"`
	Model            Model             `toml:"model"`
	Limits           Limits            `toml:"limits"`
	Network          string            `toml:"network"`
	Egress           []Egress          `toml:"egress"`
	GPUs             []string          `toml:"gpus"`

	Name   string         `toml:"-"`
	Policy *policy.Policy `toml:"-"`
	// User is set, on a copy, for a channel whose sandboxes have the workspace as their home.
	User string `toml:"-"`
	// ProcessTimeout bounds the E2B channel's commands. It is limits.timeout if that is written.
	ProcessTimeout Duration `toml:"-"`
	// written holds the limits as the file has them, without their defaults.
	written Limits
}

// Mount shows a host folder, read-only, at a path inside the sandbox.
type Mount struct {
	Source string `toml:"source"`
	Target string `toml:"target"`
	// Toolchain says that the folder holds installed packages, in which nothing
	// is a secret and a hidden name would break something.
	Toolchain bool `toml:"toolchain"`
}

func secretLocations() []string {
	return []string{
		".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".password-store", ".vault-token",
		".netrc", ".pgpass", ".npmrc", ".pypirc", ".git-credentials", ".env", ".env.*", ".envrc",
		".config/gh", ".config/gcloud", ".cargo/credentials.toml", ".cache/huggingface/token", ".local/share/keyrings",
	}
}

// Writable reports whether commands can change the workspace, as a session sees it.
func (a *Agent) Writable() bool { return a.Access == Staged || a.Access == Scratch }

// Hidden returns the names that are hidden inside the workspace and mounts.
func (a *Agent) Hidden() []string {
	hidden := slices.DeleteFunc(secretLocations(), func(name string) bool {
		return slices.Contains(a.Reveal, name) || slices.Contains(a.Reveal, "*")
	})
	return append(hidden, a.Hide...)
}

func (a *Agent) resolve(l *loader, c *Config) error {
	l.absolute(&a.Workspace)
	a.Access = cmp.Or(a.Access, ReadOnly)
	a.Home, a.written = cmp.Or(a.Home, SessionHome), a.Limits
	a.ProcessTimeout = a.Limits.Timeout
	a.MaxSteps = cmp.Or(a.MaxSteps, 5)
	a.MaxToolOutput = cmp.Or(a.MaxToolOutput, 2000)
	if a.Access == Staged && a.Workspace == "" {
		return fault.New("access is \"staged\" but there is no folder to stage").Hint("set workspace")
	}
	return cmp.Or(
		a.checkEnv(),
		validName(a.Name),
		oneOf("access", a.Access, ReadOnly, Staged, Scratch),
		oneOf("home", a.Home, SessionHome, KeptHome),
		within("max_steps", a.MaxSteps, 1, 10000),
		within("max_tool_output", a.MaxToolOutput, 100, 1<<20),
		a.Model.resolve(l, c.Model),
		a.Limits.resolve(),
		a.checkSamePath(),
		a.resolveMounts(l),
		a.checkEtc(),
		a.checkHidden(),
		a.resolveInstructions(l),
		a.resolvePolicy(l),
		a.resolveEgress(l, c),
	)
}

func (a *Agent) checkEnv() error {
	for name, value := range a.Env {
		if err := validVariable(name); err != nil {
			return err
		}
		if strings.ContainsRune(value, 0) {
			return fault.Errorf("env.%s holds a NUL character", name).Hint("remove it")
		}
	}
	return nil
}

func (a *Agent) resolvePolicy(l *loader) (err error) {
	a.PolicyRef = cmp.Or(a.PolicyRef, "inspect")
	if strings.HasSuffix(a.PolicyRef, ".toml") {
		l.absolute(&a.PolicyRef)
	}
	a.Policy, err = policy.Load(a.PolicyRef, l.read)
	return err
}

func (a *Agent) resolveInstructions(l *loader) error {
	if a.InstructionsFile == "" {
		return nil
	}
	if a.Instructions != "" {
		return fault.New("instructions and instructions_file are both set").Hint("keep one of them")
	}
	l.absolute(&a.InstructionsFile)
	data, err := l.read(a.InstructionsFile)
	if err != nil {
		return fmt.Errorf("instructions_file: %w", err)
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return fault.Errorf("%s is not UTF-8 text", a.InstructionsFile).Hint("save it as UTF-8")
	}
	a.Instructions = strings.ReplaceAll(trimmed(data), "\r\n", "\n")
	return nil
}

func (a *Agent) checkHidden() error {
	for _, name := range a.Reveal {
		if err := oneOf("reveal", name, append(secretLocations(), "*")...); err != nil {
			return err
		}
	}
	for _, name := range a.Hide {
		if _, err := path.Match(name, ""); err != nil || path.IsAbs(name) || path.Clean(name) != name || name == "." {
			return fault.Errorf("hide cannot hold %q", name).Hint("give a name, a pattern or a relative path, such as \"*.pem\" or \"deploy/keys\"")
		}
	}
	return nil
}
