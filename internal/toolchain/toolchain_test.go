package toolchain

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// machine is a made-up home with a project at ~/p. In all its text, ~ is that home.
type machine struct {
	files   []string // "path", "path = content" or "path -> target"
	env     string   // NAME=value, apart by spaces
	folders string   // those that must be shown, and no others
	wantEnv string   // all variables; PATH without the system's folders
}

func python(root string) []string {
	return []string{root + "/bin/python3.12", root + "/lib/python3.12/os.py"}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m machine) build(t testing.TB) (home string) {
	home = filepath.Join(realOr(t.TempDir()), "me")
	check(t, os.MkdirAll(home+"/p", 0o755))
	for _, file := range m.files {
		file = strings.ReplaceAll(file, "~", home)
		name, target, isLink := strings.Cut(file, " -> ")
		name, content, _ := strings.Cut(name, " = ")
		path := filepath.Join(home, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if isLink {
			check(t, os.Symlink(target, path))
		} else {
			check(t, os.WriteFile(path, []byte(content), 0o755))
		}
	}
	return home
}

// find leaves out what the real system's folders link to.
func (m machine) find(home string) Found {
	env := map[string]string{"HOME": home}
	for _, pair := range strings.Fields(m.env) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = strings.ReplaceAll(value, "~", home)
	}
	found := Find(home+"/p", func(name string) string { return env[name] })
	found.Toolchains = slices.DeleteFunc(found.Toolchains, func(t Toolchain) bool {
		return !within(t.Folder, filepath.Dir(home)) && !within(home, t.Folder)
	})
	return found
}

func (m machine) test(t *testing.T) {
	home := m.build(t)
	found := m.find(home)
	var folders, env []string
	for _, toolchain := range found.Toolchains {
		folders = append(folders, strings.TrimPrefix(toolchain.Folder, home+"/"))
	}
	slices.Sort(folders)
	if got := strings.Join(folders, " "); got != m.folders {
		t.Errorf("folders:\n got %s\nwant %s", got, m.folders)
	}
	path, ok := strings.CutSuffix(":"+found.Env["PATH"], ":"+strings.Join(systemPath, ":"))
	if !ok {
		t.Errorf("PATH does not end with the system's: %s", path)
	}
	found.Env["PATH"] = strings.TrimPrefix(path, ":")
	for _, name := range slices.Sorted(maps.Keys(found.Env)) {
		env = append(env, name+"="+strings.ReplaceAll(found.Env[name], home, "~"))
	}
	if got := strings.Join(env, " "); got != m.wantEnv {
		t.Errorf("variables:\n got %s\nwant %s", got, m.wantEnv)
	}
}

func TestManagers(t *testing.T) {
	const uv = ".local/share/uv"
	for name, m := range map[string]machine{
		"pyenv": {
			append(python(".pyenv/versions/3.12"), ".pyenv/shims/python", ".pyenv/bin/pyenv"),
			"PATH=~/.pyenv/shims:~/.pyenv/bin:~/.pyenv/shims PYENV_VERSION=3.12 API_KEY=canary",
			".pyenv", "PATH=~/.pyenv/shims:~/.pyenv/bin PYENV_ROOT=~/.pyenv PYENV_VERSION=3.12",
		},
		"pyenv that nothing points to": {[]string{".pyenv/shims/python"}, "", "", "PATH="},
		"pyenv with credentials in one version": {
			[]string{".pyenv/shims/python", ".pyenv/version = a\r\n", ".pyenv/versions/a/bin/python", ".pyenv/versions/b/bin/python", ".pyenv/versions/b/.condarc"},
			"PATH=~/.pyenv/shims",
			".pyenv/shims .pyenv/versions/a .pyenv/versions/b/bin", "PATH=~/.pyenv/shims PYENV_ROOT=~/.pyenv PYENV_VERSION=a",
		},
		"uv": {
			append(python(uv+"/python/3.12.1"), uv+"/python/3.12 -> 3.12.1", uv+"/credentials/credentials.toml", ".local/share/keyrings/login",
				uv+"/tools/ruff/pyvenv.cfg = home = ~/"+uv+"/python/3.12/bin", uv+"/tools/ruff/bin/ruff", ".local/bin/ruff -> ~/"+uv+"/tools/ruff/bin/ruff"),
			"PATH=~/.local/bin",
			".local/bin " + uv + "/python " + uv + "/tools/ruff", "PATH=~/.local/bin UV_PYTHON_INSTALL_DIR=~/" + uv + "/python",
		},
		"conda": {
			[]string{"c/.condarc", "c/conda-meta/state", "c/condabin/conda", "c/bin/conda", "c/pkgs/urls.txt", "c/envs/e/conda-meta/state", "c/envs/e/bin/python", "c/envs/e/lib/x", "c/envs/e/etc/x"},
			"PATH=~/c/envs/e/bin:~/c/condabin CONDA_PREFIX=~/c/envs/e",
			"c/bin c/condabin c/envs/e/bin c/envs/e/lib", "CONDA_PREFIX=~/c/envs/e PATH=~/c/envs/e/bin:~/c/condabin",
		},
		"nvm": {
			[]string{".nvm/v20/bin/node", ".nvm/v20/lib/node_modules/x", ".nvm/v20/etc/npmrc"},
			"PATH=~/.nvm/v20/bin", ".nvm/v20/bin .nvm/v20/lib", "PATH=~/.nvm/v20/bin",
		},
		"fnm, whose link is not shown": {
			[]string{"fnm/v20/bin/node", "shells/1 -> ~/fnm/v20"}, "PATH=~/shells/1/bin", "fnm/v20/bin", "PATH=~/fnm/v20/bin",
		},
		"packages of npm --prefix and yarn global": {
			[]string{
				"kit/node_modules/.bin/a -> ../a/bin/a", "kit/node_modules/a/bin/a", "kit/node_modules/a/dist/x", "kit/notes",
				".yarn/bin/b -> ~/yarn/node_modules/b/bin/b", "yarn/node_modules/b/bin/b", "yarn/.npmrc",
			},
			"PATH=~/kit/node_modules/.bin:~/.yarn/bin", ".yarn/bin kit/node_modules yarn/node_modules", "PATH=~/kit/node_modules/.bin:~/.yarn/bin",
		},
		"rustup": {
			[]string{".cargo/bin/rustup", ".cargo/bin/cargo -> rustup", ".cargo/credentials.toml", ".cargo/registry/x", ".cargo/git/x", ".rustup/settings.toml", "p/Cargo.toml"},
			"PATH=~/.cargo/bin", ".cargo/bin .cargo/git .cargo/registry .rustup", "CARGO_HOME=~/.cargo PATH=~/.cargo/bin RUSTUP_HOME=~/.rustup",
		},
		"sdkman": {
			[]string{".sdkman/candidates/java/21/bin/java", ".sdkman/candidates/java/current -> 21", ".sdkman/etc/config"},
			"PATH=~/.sdkman/candidates/java/current/bin JAVA_HOME=~/.sdkman/candidates/java/current",
			".sdkman/candidates", "JAVA_HOME=~/.sdkman/candidates/java/current PATH=~/.sdkman/candidates/java/current/bin",
		},
		"JAVA_HOME and Maven": {
			[]string{"jdk/bin/java", "jdk/release", ".m2/settings.xml", ".m2/repository/x", "p/server/pom.xml"},
			"JAVA_HOME=~/jdk", ".m2/repository jdk",
			"JAVA_HOME=~/jdk MAVEN_OPTS=-Dmaven.repo.local=~/.m2/repository -Daether.enhancedLocalRepository.trackingFilename=_untracked PATH=",
		},
		"Go": {
			[]string{"sdk/go/bin/go", "sdk/go/src/runtime/x", "go/bin/lint", "go/src/other/x", "go/pkg/mod/x", "p/go.mod"},
			"PATH=~/sdk/go/bin:~/go/bin", "go/bin go/pkg/mod sdk/go", "GOMODCACHE=~/go/pkg/mod PATH=~/sdk/go/bin:~/go/bin",
		},
		"go env -w":                 {[]string{".config/go/env = GOPATH=~/g\n", "g/pkg/mod/x", "p/go.mod"}, "", "g/pkg/mod", "GOMODCACHE=~/g/pkg/mod PATH="},
		"caches of other languages": {[]string{"go/pkg/mod/x", ".m2/repository/x", ".cargo/registry/x"}, "", "", "PATH="},
		"user site": {
			[]string{".local/lib/python3.12/site-packages/x"}, "", ".local/lib/python3.12/site-packages", "PATH= PYTHONUSERBASE=~/.local",
		},
		"virtual environment": {
			append(python("py"), "py/notes", "p/.venv/pyvenv.cfg = \ufeffhome = ~/py/bin\r\n", "p/.venv/bin/python"),
			"PATH=~/p/.venv/bin:~/p/node_modules/.bin:.::~/gone VIRTUAL_ENV=~/p/.venv",
			"py/bin py/lib", "PATH=~/p/.venv/bin:~/p/node_modules/.bin VIRTUAL_ENV=~/p/.venv",
		},
		"other folders": {
			[]string{"bin/a -> ~/tool/bin/a", "bin/b -> ~/checkout/b", "bin/loop -> loop", "lib/x", "tool/bin/a", "tool/lib/x", "tool/etc/x", "checkout/b", "scripts/sub/c"},
			"PATH=~/scripts/sub:~/bin:~/scripts", "bin scripts tool/bin tool/lib", "PATH=~/scripts/sub:~/bin:~/scripts",
		},
	} {
		t.Run(name, m.test)
	}
}

func TestPrivateFoldersStayOut(t *testing.T) {
	files := []string{".ssh/bin/x", ".cargo/x", ".m2/x", ".local/share/keyrings/x", ".local/state/agent-supervisor/bin/x", "Documents/x", "work/.env", "link -> ~"}
	for _, folder := range strings.Fields("/ ~ ~/.. ~/link ~/.ssh ~/.ssh/bin ~/.cargo ~/.m2 ~/.local ~/.local/share ~/.local/share/keyrings ~/.local/state/agent-supervisor/bin ~/Documents ~/work /proc/self /dev") {
		env := strings.ReplaceAll("PATH=@ PYENV_ROOT=@ GOMODCACHE=@ JAVA_HOME=@", "@", folder)
		t.Run(folder, machine{append(files, "p/go.mod"), env, "", "PATH="}.test)
	}
}

func TestProjectCannotChooseAFolder(t *testing.T) {
	diary := []string{"diary/bin/python", "diary/lib/x"}
	for name, m := range map[string]machine{
		"pyvenv.cfg":       {files: []string{"p/.venv/pyvenv.cfg = home = ~/diary/bin"}},
		"its interpreter":  {files: []string{"p/.venv/pyvenv.cfg", "p/.venv/bin/python -> ~/diary/bin/python"}},
		"a link on PATH":   {files: []string{"p/bin -> ~/diary/bin"}, env: "PATH=~/p/bin"},
		"a linked venv":    {files: []string{"p/.venv -> ~/diary", "diary/pyvenv.cfg"}, env: "VIRTUAL_ENV=~/p/.venv"},
		"a linked cache":   {files: []string{"p/go.mod", "p/mod -> ~/diary"}, env: "GOMODCACHE=~/p/mod"},
		"a made-up Python": {files: append(python("p/py"), "p/py/share -> ~/diary", "p/.venv/pyvenv.cfg = home = ~/p/py/bin")},
		"a linked program": {
			[]string{"bin/x -> ~/p/x", "p/x -> ~/diary/bin/python"}, "PATH=~/bin", "bin", "PATH=~/bin",
		},
	} {
		m.files = append(m.files, diary...)
		if m.wantEnv == "" {
			m.wantEnv = "PATH="
		}
		t.Run(name, m.test)
	}
}

func TestPipeIsNotRead(t *testing.T) {
	m := machine{files: []string{"p/.venv/bin/python"}}
	home := m.build(t)
	check(t, syscall.Mkfifo(home+"/p/.venv/pyvenv.cfg", 0o600))
	if found := m.find(home); len(found.Toolchains) != 0 {
		t.Errorf("found %v", found.Toolchains)
	}
}

func TestLimit(t *testing.T) {
	m := machine{env: "PATH="}
	for i := range 2 * maxFolders {
		m.files = append(m.files, fmt.Sprintf("t%d/x", i))
		m.env += fmt.Sprintf("~/t%d:", i)
	}
	found := m.find(m.build(t))
	if folders, path := len(found.Toolchains), filepath.SplitList(found.Env["PATH"]); folders != maxFolders || len(path) != maxFolders+len(systemPath) {
		t.Errorf("%d folders, and PATH is %v", folders, path)
	}
}

// FuzzVirtualEnvironment holds that no pyvenv.cfg shows more than an interpreter.
func FuzzVirtualEnvironment(f *testing.F) {
	m := machine{files: append(python("py"), "diary/bin/python", "diary/lib/x", "p/.venv/pyvenv.cfg")}
	home := m.build(f)
	f.Add("home = ~/py/bin\n")
	f.Add("home=~/py/../diary/bin\r\nhome = /")
	f.Fuzz(func(t *testing.T, text string) {
		check(t, os.WriteFile(home+"/p/.venv/pyvenv.cfg", []byte(strings.ReplaceAll(text, "~", home)), 0o600))
		for _, toolchain := range m.find(home).Toolchains {
			if filepath.Dir(toolchain.Folder) != home+"/py" {
				t.Errorf("shown: %v", toolchain)
			}
		}
	})
}
