package harness

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// E2BURL returns where the running service's E2B channel listens.
func (in *Install) E2BURL() string {
	in.t.Helper()
	for _, c := range JSONLines[struct{ ID, State, Address string }](in.t, in.Run("channels", "--json").WantCode(in.t, 0).Stdout) {
		if c.ID == "e2b" && c.State == "running" {
			return "http://" + c.Address
		}
	}
	in.t.Fatal("the E2B channel does not run")
	return ""
}

// NeedSDK returns a variable that `scripts/with-tool e2b` sets, such as SDK_PYTHON.
func NeedSDK(t testing.TB, variable string) string {
	t.Helper()
	if os.Getenv("SDK_PYTHON") == "" {
		t.Skip("it needs the E2B SDKs, which make test-e2b and make bench install")
	}
	return os.Getenv(variable)
}

// E2BClient prepares a program that uses those SDKs, pointed at the running service
// and at nothing else. Its key is in e2b.token.
func (in *Install) E2BClient(program string, args ...string) *exec.Cmd {
	in.t.Helper()
	key, err := os.ReadFile(in.Path("e2b.token"))
	Check(in.t, err)
	url, cmd := in.E2BURL(), exec.Command(program, args...)
	cmd.Env = append(slices.Clone(in.Env), "PATH="+os.Getenv("PATH"), "NODE_PATH="+os.Getenv("NODE_PATH"), "PYTHONDONTWRITEBYTECODE=1",
		"E2B_API_URL="+url, "E2B_SANDBOX_URL="+url, "E2B_DOMAIN=localhost", "E2B_API_KEY="+strings.TrimSpace(string(key)))
	return cmd
}
