//go:build projects

package projects

import "strings"

// project is an open-source project at one version, with its own test suite.
// No suite is run in a form that contacts another host.
type project struct {
	name         string
	language     *language
	pkg, version string // as its registry knows it
	more         string // what its tests need; for Java, one quick test
	ci           bool
	// fetch, prepare and format replace the language's.
	fetch, prepare string
	format         format
	test           []string
	differences    []difference
}

// difference excuses tests whose result a wall changes. docs/projects.md must
// name each wall.
type difference struct {
	user  string // "root" or "user"; both if empty
	tests string // a regular expression for whole names
	wall  string
}

const goTestLine = "go test -count=1 -vet=off -v . "

// goTests brings a build cache along, since each folder's kept home would have
// to compile the standard library anew.
func goTests(flags string) []string { return shell("GOCACHE=$PWD/.gocache " + goTestLine + flags) }

func pytests(more ...string) []string {
	return append([]string{".venv/bin/pytest", "-v", "-o", "addopts=", "--color=no"}, more...)
}

// asRoot excuses tests that root's privileges decide outside.
func asRoot(tests string) []difference {
	return []difference{{"root", tests, "A command is never root"}}
}

// noAccount excuses tests that fail outside when the ordinary user is a bare id.
func noAccount(tests string) difference {
	return difference{"user", tests, "The sandbox has its own accounts"}
}

func shell(line string) []string { return []string{"sh", "-c", line} }

func mavenTests(more ...string) []string {
	return append([]string{"mvn", "-B", "-o", "test", "-Drat.skip", "-Dcheckstyle.skip", "-Dsurefire.useFile=false", "-Dsurefire.reportFormat=plain"}, more...)
}

var cargoTests = []string{"cargo", "test", "--offline", "--no-fail-fast"}

// libuv's runner takes one test at a time. Those of TCP, UDP and DNS use fixed
// ports and outside addresses.
const libuvTests = `export UV_RUN_AS_ROOT=1
for t in $(build/uv_run_tests_a --list | cut -d' ' -f1 | grep -v tcp |
	grep -E '^(fs|spawn|pipe|tty|signal|get|process|cwd|env)_|^(homedir|tmpdir|uname|gethostname|platform_output|thread_affinity)$' |
	grep -v -E '^fs_(event|poll|partial)_'); do
	build/uv_run_tests_a $t
done`

var catalog = []project{
	{
		name: "fsnotify", language: &golang, pkg: "github.com/fsnotify/fsnotify", version: "v1.8.0",
		test: goTests("-short -parallel=16"), differences: asRoot("TestAdd(/permission_denied)?"),
	},
	{name: "pty", language: &golang, pkg: "github.com/creack/pty", version: "v1.1.24", test: goTests(""), ci: true},
	{name: "websocket", language: &golang, pkg: "github.com/gorilla/websocket", version: "v1.5.3", test: goTests("")},
	{
		name: "doublestar", language: &golang, pkg: "github.com/bmatcuk/doublestar/v4", version: "v4.7.1",
		test: strings.Fields(goTestLine), differences: asRoot("Test(Filepath)?Glob(Walk)?(With(AllOptions|FailOn.*))?"),
	},

	{name: "click", language: &python, pkg: "click", version: "8.1.8", more: "flit_core==3.10.1", test: pytests(), ci: true},
	{name: "ptyprocess", language: &python, pkg: "ptyprocess", version: "0.7.0", more: "flit_core==3.10.1", test: pytests()},
	{
		name: "waitress", language: &python, pkg: "waitress", version: "3.0.2", more: "setuptools==75.6.0",
		test: pytests("tests/test_functional.py", "tests/test_buffers.py", "tests/test_task.py", "tests/test_trigger.py"),
	},
	{
		name: "dunamai", language: &python, pkg: "dunamai", version: "1.23.0", more: "poetry-core==1.9.1",
		// The shallow clone is of a public repository.
		test: shell(`. .venv/bin/activate && pytest -v tests/unit tests/integration -k "(unit or from_git) and not shallow"`),
	},

	{
		name: "resolve", language: &node, pkg: "resolve", version: "1.22.8",
		more: "tape@5.9.0 array.prototype.map@1.0.7 copy-dir@1.3.0 mkdirp@0.5.6 mv@2.1.1 object-keys@1.1.1 rimraf@2.7.1 semver@6.3.1 tmp@0.0.31",
		// One at a time, since those whose fixtures npm does not publish crash.
		test: shell("for t in test/*.js; do node $t; done"),
	},
	{
		name: "tar-fs", language: &node, pkg: "tar-fs", version: "2.1.1", more: "tape@4.17.0 rimraf@2.7.1",
		test: []string{"npx", "--offline", "tape", "test/index.js"}, ci: true,
	},
	{
		name: "duplexify", language: &node, pkg: "duplexify", version: "4.1.3", more: "tape@4.17.0 concat-stream@1.6.2 through2@2.0.5",
		test: []string{"npm", "test"},
	},

	{name: "tempfile", language: &rust, pkg: "tempfile", version: "3.14.0", test: cargoTests},
	{name: "walkdir", language: &rust, pkg: "walkdir", version: "2.5.0", test: cargoTests, ci: true},
	{name: "duct", language: &rust, pkg: "duct", version: "0.13.7", test: cargoTests},

	{
		name: "maven-shared-utils", language: &java, pkg: "org.apache.maven.shared:maven-shared-utils", version: "3.4.2", more: "OsTest",
		// PropertyUtilsTest looks up an outside name.
		test: mavenTests("-Dtest=!PropertyUtilsTest"),
	},
	{name: "plexus-utils", language: &java, pkg: "org.codehaus.plexus:plexus-utils", version: "3.5.1", more: "OsTest", test: mavenTests()},
	{
		name: "plexus-io", language: &java, pkg: "org.codehaus.plexus:plexus-io", version: "3.4.2", more: "FileMapperTest", ci: true,
		test: mavenTests(), differences: []difference{noAccount(`.*\.testGetAttributesForThisTestClass`)},
	},

	// These are compiled as they are fetched, and so once for both users.
	{
		name: "libuv", language: &c, pkg: "libuv-sys2", version: "1.48.0", ci: true,
		fetch: getCrate + `
			mv src crate && mv crate/libuv src && rm -r crate && cd src
			cmake -B build && cmake --build build -j "$(nproc)" -t uv_run_tests_a`,
		test: shell(libuvTests), format: tap,
		differences: append(asRoot("fs_copyfile|spawn_setuid_setgid"),
			difference{tests: "fs_chown|spawn_set[ug]id_fails", wall: "The sandbox has one user and one group"},
			noAccount("get_(group|passwd2?)|platform_output")),
	},
	{
		name: "jq", language: &c, pkg: "jq", version: "1.8.0",
		fetch: getSdist + `
			mv src sdist && mkdir src && tar -xf sdist/deps/jq-1.7.1.tar.gz -C src --strip-components=1 && rm -r sdist && cd src
			./configure -q --with-oniguruma=builtin --disable-shared --disable-docs CFLAGS=-O0 && make -s -j "$(nproc)"`,
		test: shell("make check-TESTS abs_builddir=$PWD NO_VALGRIND=1"), format: automake,
	},
	{
		name: "ninja", language: &cxx, pkg: "ninja", version: "1.11.1.4", ci: true,
		fetch: getSdist + `
			mv src sdist && mv sdist/ninja-upstream src && rm -r sdist && cd src
			cmake -B build && cmake --build build -j "$(nproc)" -t ninja_test`,
		test: shell("cd build && ./ninja_test"), format: ninjaTest,
	},
	{
		name: "leveldb", language: &cxx, pkg: "leveldb-sys", version: "2.0.9",
		fetch: getCrate + `
			mv src crate && mv crate/deps/leveldb-1.22 src && rm -r crate && cd src
			cmake -B build -DLEVELDB_BUILD_BENCHMARKS=OFF
			cmake --build build -j "$(nproc)" -t c_test env_test env_posix_test log_test recovery_test
			sed -i "s|$PWD/build/|./|" build/CTestTestfile.cmake`,
		test: []string{"ctest", "--test-dir", "build", "-R", "^(c|env|env_posix|log|recovery)_test$"}, format: ctest,
	},
}
