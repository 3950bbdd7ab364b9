package scripted

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// Ollama is a real Ollama server that a test started.
type Ollama struct {
	// Address is its host and port on loopback, and URL the value for model.url.
	Address, URL string

	env []string
}

// StartOllama runs the `ollama` on PATH until the test ends. Its models are in
// the given folder, or in a new one if that is "".
func StartOllama(t *testing.T, models string) *Ollama {
	t.Helper()
	if _, err := exec.LookPath("ollama"); err != nil {
		t.Fatalf("%v\nhint: `make test-ollama` installs it", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	harness.Check(t, listener.Close())
	home, address := t.TempDir(), listener.Addr().String()
	o := &Ollama{Address: address, URL: "http://" + address + "/v1", env: append(os.Environ(),
		"HOME="+home, "OLLAMA_HOST="+address, "OLLAMA_MODELS="+models, "OLLAMA_NO_CLOUD=1", "OLLAMA_NOPRUNE=1", "OLLAMA_CONTEXT_LENGTH=16384",
		"OLLAMA_FLASH_ATTENTION=0")} // on a CPU it is slower

	var log harness.Buffer
	server := o.command("serve")
	server.Stdout, server.Stderr = &log, &log
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	harness.Check(t, server.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-server.Process.Pid, syscall.SIGKILL) // its model runners too
		_ = server.Wait()
		if text := log.String(); t.Failed() {
			t.Logf("the end of Ollama's log:\n%s", text[max(0, len(text)-4000):])
		}
	})
	harness.WaitFor(t, "Ollama to answer", func() bool { return o.command("list").Run() == nil })
	return o
}

// Create gives the server a scripted model.
func (o *Ollama) Create(t *testing.T, name string, m Model) {
	t.Helper()
	weights, err := m.GGUF()
	harness.Check(t, err)
	file := filepath.Join(t.TempDir(), "weights.gguf")
	harness.Check(t, os.WriteFile(file, weights, 0o600))
	o.create(t, name, m.modelfile(file))
}

func (o *Ollama) create(t *testing.T, name, modelfile string) {
	t.Helper()
	create := o.command("create", name)
	create.Dir = t.TempDir()
	harness.Check(t, os.WriteFile(filepath.Join(create.Dir, "Modelfile"), []byte(modelfile), 0o600))
	if out, err := create.CombinedOutput(); err != nil {
		t.Fatalf("ollama create: %v\n%s", err, out)
	}
}

func (o *Ollama) command(args ...string) *exec.Cmd {
	cmd := exec.Command("ollama", args...)
	cmd.Env = o.env
	return cmd
}
