//go:build network

package network

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// asAccount runs a server as "git", an ordinary account that only its own namespaces have.
func asAccount(in *harness.Install, args ...string) *exec.Cmd {
	passwd := in.Write("passwd", "git:*:1000:1000::"+in.Dir+":/bin/sh\n")
	const script = `mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"`
	return exec.Command("unshare", append([]string{"--map-root-user", "--mount", "sh", "-c", script, passwd}, args...)...)
}

func TestGitOverSSH(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	output(t, exec.Command("sh", "-ec", `cd "$0"; ssh-keygen -q -N '' -t ed25519 -f host; ssh-keygen -q -N '' -t ed25519 -f workspace/user
		echo "git.example.com $(cat host.pub)" >workspace/known; chmod 644 workspace/user
		git init -q repo; cd repo; echo it arrived >file; git add file; git -c user.name=n -c user.email=n@example.com commit -qm first`, in.Dir))
	address, _ := freeAddress(t)
	start(t, address, asAccount(in, tools(t, "bin/sshd"), "-De", "-f", os.DevNull, "-h", in.Path("host"), "-oListenAddress="+address,
		"-oAuthorizedKeysFile="+in.Path("workspace/user.pub"), "-oStrictModes=no", "-oPidFile=none", "-oPerSourcePenalties=no"))
	serve(t, in, fmt.Sprintf(`{ host = "git.example.com", port = 22, protocol = "tcp", upstream = %q }`, address))
	const ssh = `install -m 600 /workspace/user .; export GIT_SSH_COMMAND="ssh -i $PWD/user -oUserKnownHostsFile=/workspace/known"; `
	want(t, in, ssh+`git clone -q git@git.example.com:repo; cat repo/file`, "it arrived")
	want(t, in, ssh+`git clone -q git@other.example.com:repo`, "Could not resolve hostname")
}

func TestDatabases(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	output(t, asAccount(in, tools(t, "bin/initdb"), "--no-sync", "--auth=trust", in.Path("data")))
	postgres, port := freeAddress(t)
	start(t, postgres, asAccount(in, tools(t, "bin/postgres"), "-D", in.Path("data"), "-h", "127.0.0.1", "-p", port, "-k", ""))
	harness.WaitFor(t, "PostgreSQL", func() bool {
		return exec.Command(tools(t, "bin/pg_isready"), "-h", "127.0.0.1", "-p", port).Run() == nil
	})
	redis, port := freeAddress(t)
	start(t, redis, exec.Command(tools(t, "bin/redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", in.Dir))
	serve(t, in, fmt.Sprintf(`{ host = "db.example.com", port = 5432, protocol = "tcp", upstream = %q },
		{ host = "localhost", port = 6379, protocol = "tcp", upstream = %q }`, postgres, redis))
	want(t, in, `/tools/bin/psql -h db.example.com -U git -Atc "select 'it ' || 'arrived'" postgres`, "it arrived")
	want(t, in, `/tools/bin/psql -h db.example.com -p 5433 -U git postgres`, "Connection refused")
	want(t, in, `/tools/bin/redis-cli ping`, "PONG")
}

func TestGRPCAndWebSocket(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	private, err := x509.MarshalPKCS8PrivateKey(startRegistry(t, in).TLS.Certificates[0].PrivateKey)
	harness.Check(t, err)
	in.Write("private.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	secure, _ := freeAddress(t)
	plain, _ := freeAddress(t)
	sockets, port := freeAddress(t)
	server := exec.Command("/usr/bin/python3", "testdata/servers.py", in.Path("ca.pem"), in.Path("private.pem"), secure, plain, port)
	server.Env = []string{"PYTHONPATH=" + tools(t, "clients")}
	start(t, sockets, server)
	client, err := os.ReadFile("testdata/clients.py")
	harness.Check(t, err)
	in.Write("workspace/clients.py", string(client))
	serve(t, in, fmt.Sprintf(`
{ host = "open.example.com", upstream = %[1]q, ca_file = "ca.pem", methods = ["POST"], paths = ["/Echo/*"] },
{ host = "keyed.example.com", upstream = %[1]q, ca_file = "ca.pem", methods = ["POST"], paths = ["/Echo/*"], credential = "key" },
{ host = "plain.example.com", port = 50051, upstream = %[2]q, paths = ["/Echo/*"] },
{ host = "ws.example.com", upstream = %[3]q, ca_file = "ca.pem", methods = ["WEBSOCKET"], paths = ["/talk"], credential = "key" },
{ host = "ws.example.com", upstream = %[3]q, ca_file = "ca.pem", methods = ["GET"], paths = ["/read"] },
`, secure, plain, sockets))

	const masked, placeholder = "[redacted]****************", "supervisor-key-placeholder"
	for host, echo := range map[string]string{"open.example.com:443": placeholder, "keyed.example.com:443": masked, "plain.example.com:50051": placeholder} {
		for _, env := range []string{"", "env -u https_proxy -u http_proxy "} {
			want(t, in, env+"python3 /workspace/clients.py grpc "+host,
				"unary "+echo+" trailer "+echo, "stream one two 1000000", "NOT_FOUND none such", "PERMISSION_DENIED supervisor: no egress rule allows POST /Admin/Drop")
		}
	}
	want(t, in, "python3 /workspace/clients.py socket wss://ws.example.com/talk", "greeting "+masked, "echo word 1000000")
	want(t, in, "python3 /workspace/clients.py socket wss://ws.example.com/read", "HTTP 403")
}
