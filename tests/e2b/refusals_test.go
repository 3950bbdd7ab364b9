package e2b

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"agent-supervisor/tests/internal/harness"
)

func TestADenialIsAFailedCommand(t *testing.T) {
	s := newSite(t).serve(coder + "limits = { timeout = \"3s\" }\n" + channel + "max_chars = 500\n" + route + tools + "approvals = \"owner\"\n")
	box := s.client("e2b.token").create(`{"templateID": "coder", "envVars": {"SHARED": "one"}}`)
	slow := box.background("sleep 600")
	box.run(line("touch ran; sudo id"), "|supervisor: denied (rule coding-agent/sudo)", "|exit 126")
	box.want("GET /files?path=ran", "", 404)
	box.run(line("echo $SHARED $OWN $PWD").with("OWN", "two").in("/tmp"), "one two /tmp\n||exit 0")
	s.wantRecord(`"event":"started"`, `"dir":"/tmp"`, "OWN=two SHARED=one")
	box.run(line(strings.Repeat("x", 501)), "max_chars")
	many := line("true").with("LAST", "")
	for i := range 2046 {
		many.Envs[fmt.Sprint("V", i)] = ""
	}
	box.run(many, "||exit 0")
	many.Envs["MORE"] = ""
	box.run(many, "more than 2048", "|exit 126")

	// What would run unseen is refused, and what says where programs are joins the line.
	box.want("POST /files?path=bin/ls", "#!/bin/sh\necho planted\n", 200)
	for _, name := range []string{"BASH_ENV", "LD_PRELOAD", "LD_AUDIT", "BASH_FUNC_ls%%", "A=B"} {
		box.run(line("ls").with(name, "/home/user/bin/ls"), "|supervisor: denied (rule environment)", name, "|exit 126")
	}
	box.run(line("/bin/chmod +x bin/ls; ls").with("PATH", "/home/user/bin"), "planted\n||exit 0")
	s.wantRecord(`"command":"export PATH=/home/user/bin; /bin/chmod`)

	asking := make(chan string, 1)
	go func() { asking <- box.start(line("git push").with("GIT_DIR", "/tmp/there").in("bin")).rest() }()
	var waiting string
	harness.WaitFor(t, "the question", func() bool { waiting = s.Run("approvals", "list", "--json").Stdout; return waiting != "" })
	harness.WantAll(t, waiting, "GIT_DIR=/tmp/there", "/home/user/bin")
	s.Run("approvals", "deny", harness.JSONLines[struct{ ID string }](t, waiting)[0].ID).WantCode(t, 0)
	harness.WantAll(t, <-asking, "declined (rule coding-agent/git", "|exit 126")
	harness.WantAll(t, slow.rest(), "timeout of 3s", "|exit 124")
}

func TestWithoutAShellAClientSteersNothing(t *testing.T) {
	s := newSite(t)
	s.Write("workspace/sub/check", "real\n")
	s.Write("few.toml", "version = 1\nrule = [{ program = \"cat\", args = [\"check\"], decision = \"allow\" }, { program = \"printenv\", decision = \"allow\" }]\n")
	s.serve("[agents.coder]\npolicy = \"few.toml\"\nworkspace = \"workspace\"\n" + channel + "variables = [\"APP_*\", \"PATH\"]\nrate = 12\n" + route + tools)
	api := s.client("e2b.token")
	api.want("POST /v2/sandboxes", `{"templateID": "base", "envVars": {"PAGER": "sh"}}`, 403, "channels.e2b.variables")
	box := api.create(base)
	box.run(line("cat check").in("sub"), "real\n||exit 0")
	box.run(line("printenv APP_MODE").with("APP_MODE", "test"), "test\n||exit 0")
	box.run(line("printenv LANG").with("LANG", "C"), "C\n||exit 0")
	for _, p := range []process{
		line("cat check").in("/tmp"), line("cat check").in("../../tmp"), line("printenv").with("PATH", "/tmp"),
		line("printenv").with("PAGER", "sh"), line("printenv").with("LANG", "/tmp/locale"),
	} {
		box.run(p, "|supervisor: denied (rule environment)", "|exit 126")
	}
	box.run(line("printenv; id"), "|supervisor: denied", "|exit 126")
	box.run(process{Cmd: "/bin/bash", Args: []string{"-i", "-l"}}, "|supervisor: denied", "|exit 126")
	box.want("POST /files?path=/tmp/check", "planted", 403, "few/write")
	box.run(line("printenv"), "||resource_exhausted", "12 a minute")
	box.want("GET /files?path=sub/check", "", 200, "real") // small requests do not count
}

func TestWhatIsNotOfferedSaysSo(t *testing.T) {
	s := newSite(t).serve(coder + "egress = [{ host = \"example.com\" }]\n" + channel + route + tools)
	api := s.client("e2b.token")
	for _, option := range []string{
		`"autoPause": true`, `"autoResume": {"enabled": true}`, `"cpuCount": 4`, `"memoryMB": 8192`, `"mcp": {"duckduckgo": {}}`,
		`"volumeMounts": [{"name": "v", "path": "/v"}]`, `"iam": {"tokens": {"a": {}}}`, `"somethingNew": 1`, `"allow_internet_access": false`,
		`"network": {"allowOut": ["example.org"]}`, `"network": {"denyOut": ["0.0.0.0/0"]}`, `"network": {"maskRequestHost": "x"}`,
	} {
		api.want("POST /v2/sandboxes", `{"templateID": "base", `+option+`}`, 400, "not offered", "hint: ")
	}
	api.want("POST /v2/sandboxes", `{"templateID": "default"}`, 404, "no template", "base")
	api.want("POST /v2/sandboxes", `{"templateID": "base", "timeout": 90000}`, 400, "24 hours")
	api.want("POST /v2/sandboxes", `{"templateID": 1`, 400, "JSON")
	box := api.create(`{"templateID": "base", "autoPause": false, "autoResume": {"enabled": false}, "secure": true, "allow_internet_access": true}`)
	for _, request := range []string{
		"POST /sandboxes/ID/pause", "POST /sandboxes/ID/resume", "PUT /sandboxes/ID/network", "GET /v2/sandboxes/ID/logs",
		"POST /v3/templates", "GET /templates/aliases/base", "POST /volumes", "POST /secrets", "GET /teams",
	} {
		api.want(strings.Replace(request, "ID", box.ID, 1), "{}", 400, "not offered", "hint: ")
	}
	api.want("POST /sandboxes/"+box.ID+"/snapshots", `{"memory": true}`, 400, "not offered")
	box.and("Authorization", "Basic cm9vdDo=").run(line("id"), "||invalid_argument", `"root" is not offered`)
	box.and("Authorization", "Basic dXNlcjo=").run(line("whoami"), "user\n||exit 0")
	box.want("GET /files?path=/etc/passwd&username=root", "", 400, "not offered")
	box.and("X-Metadata-Author", "ana").want("POST /files?path=note", "text", 400, "not offered")
	if list := api.want("GET /v2/sandboxes", "", 200); strings.Count(list, "sandboxID") != 1 {
		t.Errorf("a refusal left a sandbox: %s", list)
	}
}

func TestAnUploadThatBreaksChangesNothing(t *testing.T) {
	s := newSite(t).serve(coder + "limits = { stage = \"4MiB\" }\n" + channel + route + tools)
	box := s.client("e2b.token").create(base)
	box.want("POST /files?path=note", "whole", 200)
	box.want("POST /files?path=note", strings.Repeat("x", 6<<20), 507, "limits.stage")
	box.and("Content-Encoding", "gzip").want("POST /files?path=note", "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x00\x09\x00\xf6\xffhalf", 400)
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+"/files?path=note",
		io.MultiReader(strings.NewReader(strings.Repeat("half", 100_000)), iotest.ErrReader(io.ErrClosedPipe)))
	harness.Check(t, err)
	r.Header = http.Header{"E2b-Sandbox-Id": {box.ID}, "X-Access-Token": {box.Token}}
	if _, err := http.DefaultClient.Do(r); err == nil { //nolint:bodyclose // there is no reply
		t.Fatal("the upload did not break")
	}
	harness.WaitFor(t, "the four uploads to end", func() bool {
		return strings.Count(s.Run("audit", "list", "--json").Stdout, `"event":"result"`) == 4
	})
	box.run(line("ls -A; cat note"), "note\nwhole||exit 0")
}

func TestAReloadGivesNoNetworkToASandboxThatWantedNone(t *testing.T) {
	s := newSite(t).serve(usual)
	api := s.client("e2b.token")
	offline, plain := api.create(`{"templateID": "base", "allow_internet_access": false}`), api.create(base)
	offline.run(line("echo kept > note"), "||exit 0")
	s.reload(coder + "egress = [{ host = \"example.com\" }]\n" + channel + route + tools)
	plain.run(line("printenv HTTPS_PROXY"), "http://", "||exit 0")
	offline.run(line("printenv HTTPS_PROXY"), "|supervisor: denied (rule environment)", "no network", "|exit 126")
	offline.want("GET /files?path=note", "", 200, "kept")
}
