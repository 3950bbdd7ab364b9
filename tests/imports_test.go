package tests

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// layers lists the packages whose order matters, lowest first. A package may
// depend, directly or not, only on layers below its own.
var layers = [][]string{
	{"policy", "sandbox", "audit"},
	{"internal/core"},
	{"internal/api"},
	{"internal/calls"},
	{"internal/broker", "agent"},
	{"internal/operator"},
	{"internal/monitor", "internal/gateway"},
	{"cmd"},
}

// layerOf returns the layer that holds pkg and the entry that it falls under,
// or -1.
func layerOf(pkg string) (int, string) {
	for i, roots := range layers {
		for _, root := range roots {
			if strings.HasPrefix(pkg+"/", root+"/") {
				return i, root
			}
		}
	}
	return -1, ""
}

// listPackages maps each package of the product to those of the module's
// packages that a field of `go list` names.
func listPackages(t *testing.T, field string) map[string][]string {
	t.Helper()
	const module = "agent-supervisor/"
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, module+"...").Output()
	harness.Check(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		var own []string
		for _, path := range strings.Fields(line) {
			if name, ok := strings.CutPrefix(path, module); ok {
				own = append(own, name)
			}
		}
		if !strings.HasPrefix(own[0], "tests") {
			packages[own[0]] = own[1:]
		}
	}
	return packages
}

func TestImportsPointOneWay(t *testing.T) {
	for pkg, deps := range listPackages(t, "Deps") {
		from, fromRoot := layerOf(pkg)
		for _, dep := range deps {
			if to, toRoot := layerOf(dep); from >= 0 && to >= from && toRoot != fromRoot {
				t.Errorf("%s depends on %s, which is not below it", pkg, dep)
			}
		}
	}
}

func TestImportsOfTheSandboxAreThePipelines(t *testing.T) {
	var importers []string
	for pkg, imports := range listPackages(t, "Imports") {
		if _, root := layerOf(pkg); root != "sandbox" && slices.Contains(imports, "sandbox") {
			importers = append(importers, pkg)
		}
	}
	if !slices.Equal(importers, []string{"internal/core/runner"}) {
		t.Errorf("the sandbox is imported by %v, want only internal/core/runner", importers)
	}
}

// The gateway's packages reach the monitor's only as calls. MCP is a client of the
// socket like any verb.
func TestImportsOfTheGatewayHoldNoAuthority(t *testing.T) {
	for pkg, imports := range listPackages(t, "Imports") {
		for _, imported := range imports {
			_, from := layerOf(pkg)
			_, to := layerOf(imported)
			if from == "internal/gateway" && (to == "internal/broker" || to == "internal/operator" && imported != "internal/operator/client") {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestImportsOfTheMonitorReadNothingFromANetwork(t *testing.T) {
	libraries := func(pkg string) []string {
		out, err := exec.Command("go", "list", "-deps", "agent-supervisor/"+pkg).Output()
		harness.Check(t, err)
		return strings.Fields(string(out))
	}
	monitor, binary := libraries("internal/monitor"), libraries("cmd/supervisor")
	for _, banned := range []string{
		"github.com/PaulSonOfLars/gotgbot", "github.com/sashabaranov/go-openai", "github.com/modelcontextprotocol",
		"agent-supervisor/agent", "agent-supervisor/internal/gateway", "connectrpc.com", "html", "golang.org/x/net/html",
	} {
		is := func(pkg string) bool { return strings.HasPrefix(pkg+"/", banned+"/") }
		if i := slices.IndexFunc(monitor, is); i >= 0 {
			t.Errorf("the monitor depends on %s", monitor[i])
		}
		if strings.HasPrefix(banned, "github.com") && !slices.ContainsFunc(binary, is) {
			t.Errorf("nothing uses %s, so this test must name what took its place", banned)
		}
	}
}
