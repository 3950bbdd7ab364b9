package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

func (c client) and(name, value string) client {
	c.header = maps.Clone(c.header)
	c.header[name] = value
	return c
}

func TestInitWritesAllThatIsNeeded(t *testing.T) {
	s := newSite(t)
	harness.Check(t, os.Remove(s.Config))
	harness.WantAll(t, s.Run("init", "--e2b").WantCode(t, 0).Stdout, "E2B_API_URL=http://127.0.0.1:18791", s.Path("e2b.token"))
	api := s.client("e2b.token")
	written, err := os.ReadFile(s.Config)
	harness.Check(t, err)
	s.serve(strings.Replace(string(written), ":18791", ":0", 1))
	api.create(base).run(line("touch made; echo $(whoami) $HOME $(pwd -P) *"), "user /home/user /home/user made\n||exit 0")
	s.wantRecord(`"event":"started"`, `"channel":"e2b"`, `"trust":"sandbox"`, `"agent":"coder"`, "touch made")
}

func TestOnlyItsOwnerReachesASandbox(t *testing.T) {
	s := newSite(t).serve(usual + "[channels.e2b.clients.other]\ntoken_file = \"other.token\"\n")
	ana, other := s.client("e2b.token"), s.client("other.token")
	for _, key := range []string{"", "e2b_00"} {
		ana.and("X-Api-Key", key).want("POST /v2/sandboxes", base, 401, "API key")
	}
	s.wantRecord("gate/sender", `"channel":"e2b"`)
	ana.and("Host", "elsewhere.test").want("GET /v2/sandboxes", "", 403)
	ana.and("Origin", "http://elsewhere.test").want("GET /v2/sandboxes", "", 403)

	mine, theirs := ana.create(base), other.create(base)
	mine.want("POST /files?path=note", "canary", 200, `"/home/user/note"`)
	mine.want("GET /files?path=note", "", 200, "canary")
	theirs.want("GET /files?path=note", "", 404)
	for _, thief := range []client{mine.and("X-Access-Token", theirs.Token), mine.and("X-Access-Token", ""), other.and("E2b-Sandbox-Id", mine.ID)} {
		thief.want("GET /files?path=note", "", 401)
		thief.run(line("cat note"), "||unauthenticated")
		thief.and("E2b-Sandbox-Port", "8000").want("GET /", "", 403)
	}
	mine.and("E2b-Sandbox-Id", "").want("DELETE /sandboxes/"+mine.ID, "", 401)
	for _, request := range []string{"GET /sandboxes/%s", "DELETE /sandboxes/%s", "GET /sandboxes/%s/metrics", "POST /v2/sandboxes/%s/connect",
		"POST /sandboxes/%s/fork", "POST /sandboxes/%s/snapshots"} {
		other.want(fmt.Sprintf(request, mine.ID), "", 404)
	}
	if list := other.want("GET /v2/sandboxes", "", 200, theirs.ID); strings.Contains(list, mine.ID) || strings.Contains(list, theirs.Token) {
		t.Errorf("the list shows too much: %s", list)
	}

	ana.want("POST /sandboxes/"+mine.ID+"/snapshots", `{"name": "noted"}`, 201)
	ana.create(`{"templateID": "noted"}`).want("GET /files?path=note", "", 200, "canary")
	other.want("POST /v2/sandboxes", `{"templateID": "noted"}`, 404)
	other.want("DELETE /templates/noted", "", 404)
	other.want("GET /snapshots", "", 200, "[]")

	// A signed URL opens one file, for one operation, for a time.
	signed := func(path, signedPath, operation string, expires int64) string {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s:%s::%s:%d", signedPath, operation, mine.Token, expires))
		return fmt.Sprintf("/files?path=%s&signature_expiration=%d&signature=v1_%s", path, expires, url.QueryEscape(base64.RawStdEncoding.EncodeToString(sum[:])))
	}
	anyone, soon := client{site: s}, time.Now().Unix()+600
	anyone.want("GET "+signed("note", "note", "read", soon), "", 200, "canary")
	anyone.want("GET "+signed("note", "else", "read", soon), "", 401)
	anyone.want("POST "+signed("note", "note", "read", soon), "changed", 401)
	anyone.want("GET "+signed("note", "note", "read", 1), "", 401, "expired")

	// A new key ends its client's sandboxes, and no others.
	running := mine.background("sleep 600")
	s.Write("e2b.token", "e2b_abc123\r\n")
	s.Run("reload").WantCode(t, 0)
	harness.WantAll(t, running.rest(), "unavailable", "key was changed")
	ana.want("GET /v2/sandboxes", "", 401)
	mine.want("GET /health", "", 502, "was not found")
	s.client("e2b.token").create(base)
	theirs.run(line("echo on"), "on\n||exit 0")
	s.Write("e2b.token", "not a key")
	s.Run("reload").WantError(t, "hex digits")
}

const server = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5) or die; $| = 1; print "up";
	while ($c = $s->accept) { $h = ""; while (<$c>) { last if /^\r/; $h .= $_ } print $c "HTTP/1.0 200 OK\r\n\r\ninside $h"; close $c }'`

func TestAPortNeedsItsSecret(t *testing.T) {
	s := newSite(t).serve(usual)
	api, anyone := s.client("e2b.token"), client{s, map[string]string{}}
	open, private := api.create(base), api.create(`{"templateID": "base", "network": {"allowPublicTraffic": false}}`)
	for _, box := range []sandbox{open, private} {
		box.background(server).next()
		if seen := box.and("E2b-Sandbox-Port", "8000").want("GET /page", "", 200, "inside GET /page"); strings.Contains(seen, box.Token) {
			t.Errorf("the server was sent the token: %s", seen)
		}
	}
	anyone.and("Host", "8000-"+open.ID+"."+open.Domain).want("GET /files", "", 200, "inside GET /files")
	anyone.and("Host", "8001-"+open.ID+"."+open.Domain).want("GET /", "", 502, "The sandbox is running but port is not open", `"port":8001`)
	anyone.and("Host", "8000-"+private.ID+"."+open.Domain).want("GET /", "", 403)
	byName := anyone.and("Host", "8000-"+private.ID+"."+private.Domain)
	byName.want("GET /", "", 403, "e2b-traffic-access-token")
	byName.and("E2b-Traffic-Access-Token", "wrong").want("GET /", "", 403)
	byName.and("E2b-Traffic-Access-Token", private.Guest).want("GET /", "", 200, "inside")
	private.and("X-Access-Token", private.Guest).run(line("id"), "||unauthenticated")
	s.wantRecord("connect 8000", open.ID)
	api.want("DELETE /sandboxes/"+private.ID, "", 204)
	byName.want("GET /", "", 502, `"message":"The sandbox was not found"`, `"sandboxId":"`+private.ID+`"`)
}

func TestASandboxOutlivesTheGatewayAndNotItsGrant(t *testing.T) {
	s := newSite(t).serve(usual)
	api := s.client("e2b.token")
	box := api.create(base)
	box.background("echo kept > note; echo; exec sleep 600").next()
	gateway := s.service.Worker("gateway")
	harness.Check(t, syscall.Kill(gateway, syscall.SIGKILL))
	harness.WaitFor(t, "another gateway", func() bool { return s.service.Worker("gateway") != gateway && s.service.Worker("gateway") != 0 })
	box.want("GET /files?path=note", "", 200, "kept")
	box.want("POST /process.Process/List", "{}", 200, "sleep 600")
	api.want("POST /sandboxes/"+box.ID+"/snapshots", `{"name": "noted"}`, 201)

	s.reload(coder + channel + route + "tools = [\"read_file\"]\n")
	box.want("GET /health", "", 502)
	harness.WaitFor(t, "the process to end", func() bool { return !strings.Contains(s.Run("ps", "--json").Stdout, `"running"`) })

	// Each operation needs its tool.
	api.want("POST /v2/sandboxes", `{"templateID": "noted"}`, 403, "write_file")
	box = api.create(base)
	box.want("GET /files?path=/etc/passwd", "", 200, "/home/user")
	box.run(line("id"), "|supervisor: denied (rule route): the route has no shell tool\n|exit 126")
	box.want("POST /files?path=note", "text", 403, "write_file")
	box.and("E2b-Sandbox-Port", "8000").want("GET /", "", 403, "shell")
	for method, tool := range map[string]string{
		"Stat": "list_files", "ListDir": "list_files", "CreateWatcher": "list_files", "MakeDir": "write_file", "Move": "write_file", "Remove": "write_file",
	} {
		box.want("POST /filesystem.Filesystem/"+method, `{"path": "x"}`, 403, tool)
	}

	api.want("POST /sandboxes/"+box.ID+"/timeout", `{"timeout": 0}`, 204)
	harness.WaitFor(t, "the timeout", func() bool { return api.want("GET /v2/sandboxes", "", 200) == "[]" })
	box = api.create(base)
	s.Run("kill", "--agent", "coder").WantCode(t, 0)
	box.want("GET /health", "", 502)
	last := api.create(base)
	s.service.Stop().WantCode(t, 0)
	s.wantRecord(last.ID, `"status":"ended"`, "the service stopped")
	if left, _ := os.ReadDir(s.State + "/stages"); len(left) > 0 {
		t.Errorf("scratch folders are left: %v", left)
	}
}
