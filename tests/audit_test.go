package tests

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

// denyInTurn leaves one record for each word, which the default policy denies.
func denyInTurn(t *testing.T, in *harness.Install, words ...string) {
	t.Helper()
	for _, word := range words {
		in.Run("exec", "-c", "rm "+word).WantCode(t, 126)
	}
}

func auditedInstall(t *testing.T, config string) (in *harness.Install, dir string) {
	in = harness.New(t)
	in.Configure(config)
	return in, filepath.Join(in.State, "audit")
}

func auditSegments(t *testing.T, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	if len(paths) == 0 {
		t.Fatalf("no segments in %s: %v", dir, err)
	}
	return paths
}

func TestAuditVerifyNamesTheTampering(t *testing.T) {
	in, dir := auditedInstall(t, "")
	denyInTurn(t, in, "one", "two", "three", "four", "five")
	in.Run("audit", "verify").Want(t, 0, "ok: records 1 to 5 are intact and signed\n")
	path := auditSegments(t, dir)[0]
	genuine, err := os.ReadFile(path)
	harness.Check(t, err)
	l := slices.Collect(strings.Lines(string(genuine)))

	for name, c := range map[string]struct {
		lines []string
		want  []string
	}{
		"edited":      {[]string{l[0], strings.Replace(l[1], "rm two", "ls two", 1), l[2], l[3], l[4]}, []string{"record 2 was changed", "line 2"}},
		"last edited": {[]string{l[0], l[1], l[2], l[3], strings.Replace(l[4], `"deny"`, `"allow"`, 1)}, []string{"record 5 was changed", "line 5"}},
		"removed":     {[]string{l[0], l[1], l[3], l[4]}, []string{"record 3 is missing", "line 3"}},
		"reordered":   {[]string{l[0], l[2], l[1], l[3], l[4]}, []string{"record 2 is missing or out of order", filepath.Base(path)}},
		"tail cut":    {l[:3], []string{"record 4 is missing", "up to 5"}},
		"cut midway":  {[]string{l[0], l[1][:60]}, []string{"record 2 is missing"}},
	} {
		t.Run(name, func(t *testing.T) {
			in, tampered := in.For(t), []byte(strings.Join(c.lines, ""))
			harness.Check(t, os.WriteFile(path, tampered, 0o600))
			in.Run("audit", "verify").WantCode(t, 1).WantError(t, c.want...)
			if out := in.Run("audit", "verify", "--json").WantCode(t, 1); !strings.HasPrefix(out.Stdout, `{"ok":false,"problem":{"seq":`) {
				t.Error(out)
			}
			if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, tampered) {
				t.Errorf("verifying changed the log: %v", err)
			}
		})
	}

	// The service starts on a damaged log, and its records do not cover that up.
	harness.Check(t, os.WriteFile(path, []byte(l[0]), 0o600))
	in.Serve()
	in.Run("audit", "verify").WantCode(t, 1).WantError(t, "record 2 is missing")
}

func TestAuditVerifyCatchesARewrittenChain(t *testing.T) {
	in, dir := auditedInstall(t, "")
	denyInTurn(t, in, "one", "two")
	key := in.Write("kept/clé publique", in.Run("audit", "key").WantCode(t, 0).Stdout)
	note := in.Run("audit", "checkpoint").WantCode(t, 0).Stdout
	checkpoint := in.Write("kept/checkpoint", strings.ReplaceAll(note, "\n", "\r\n"))
	denyInTurn(t, in, "three")
	in.Run("audit", "verify", "--key", key, "--checkpoint", checkpoint).WantCode(t, 0)
	in.Run("audit", "verify", "--key", checkpoint).WantError(t, "public key is not valid", "hint:")
	in.Run("audit", "verify", "--checkpoint", key).WantError(t, "not a signed note", "hint:")
	in.Run("audit", "verify", "--key", in.Write("empty", "")).WantError(t, "is empty")

	harness.Check(t, os.Rename(dir, in.Path("copy")))
	denyInTurn(t, in, "uno", "dos", "tres")
	in.Run("audit", "verify").WantCode(t, 0)
	in.Run("audit", "verify", "--key", key).WantCode(t, 1).WantError(t, "of record 3, is not signed by the given public key")
	in.Run("audit", "verify", "--checkpoint", checkpoint).WantCode(t, 1).WantError(t, "record 2 does not match the given checkpoint")
	in.Run("audit", "verify", "--key", key, "--dir", in.Path("copy")).WantCode(t, 0)
	in.Run("audit", "verify", "--dir", in.Path("typo")).WantError(t, "no audit log")
}

func TestAuditRotatesAndRetains(t *testing.T) {
	in, dir := auditedInstall(t, "[audit]\nsegment_size = \"1KiB\"\nretention = \"30d\"\n")
	log, err := audit.Open(dir, audit.Options{SegmentSize: 1})
	harness.Check(t, err)
	old := audit.Record{Time: time.Now().AddDate(0, 0, -31), Event: audit.EventService}
	harness.Check(t, errors.Join(log.Append(old), log.Append(old), log.Close()))

	denyInTurn(t, in, "a", "b", "c", "d", "e", "f")
	if out := in.Run("audit", "verify").WantCode(t, 0); !strings.Contains(out.Stdout, "retention removed") {
		t.Error(out)
	}
	segments := auditSegments(t, dir)
	if denials := in.Run("audit", "denials", "--json").Stdout; len(segments) < 3 || strings.Count(denials, "\n") != 6 {
		t.Errorf("the segments %v hold the denials\n%s", segments, denials)
	}
	first := in.Audit()[0].Seq
	harness.Check(t, os.Remove(segments[0]))
	in.Run("audit", "verify").WantCode(t, 1).WantError(t, fmt.Sprintf("record %d is missing", first))
}

func TestAuditThroughTheService(t *testing.T) {
	in, _ := auditedInstall(t, "")
	s := in.Serve()
	s.Exec(harness.Request{Command: "rm before"})
	follow := in.Start("audit", "denials", "--follow", "--layer", "policy")
	follow.Expect("rm before")
	s.Exec(harness.Request{Command: "ls; id"})
	s.Exec(harness.Request{Command: "rm after"})
	follow.Expect("rm after")
	if strings.Contains(follow.Stdout.String(), "ls; id") {
		t.Errorf("following ignored the filter: %s", &follow.Stdout)
	}

	if _, body := s.Do("POST", "/v1/audit/list", `{"layer":"parser"}`); len(harness.JSONLines[harness.Record](t, body)) != 1 {
		t.Errorf("the API lists %s", body)
	}
	if status, body := s.Do("POST", "/v1/audit/list", `{"format":"xml"}`); status != 400 {
		t.Errorf("an unknown format gives %d %s", status, body)
	}
	_, metrics := s.Do("GET", "/metrics", "")
	for _, want := range []string{`supervisor_denials_total{layer="policy"} 2`, `supervisor_commands_total{status="denied"} 3`} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("no %s in\n%s", want, metrics)
		}
	}
	checkpoint := in.Write("kept", in.Run("audit", "checkpoint").WantCode(t, 0).Stdout)

	s.Stop().WantCode(t, 0)
	in.Run("exec", "-c", "rm alone").WantCode(t, 126)
	follow.Expect("rm alone")
	if out := in.Run("audit", "verify", "--checkpoint", checkpoint).WantCode(t, 0); !strings.Contains(out.Stdout, "intact and signed") {
		t.Errorf("the shutdown was not signed: %v", out)
	}
}

// The verb runs in namespaces of its own, where /run holds this test's socket.
func TestAuditReachesTheJournal(t *testing.T) {
	in, _ := auditedInstall(t, "")
	socket := filepath.Join(in.Mkdir("fake/systemd/journal"), "socket")
	journal, err := net.ListenPacket("unixgram", socket)
	harness.Check(t, err)
	defer journal.Close()
	unshare := []string{harness.NeedProgram(t, "unshare"), "--map-root-user", "--mount"}
	if exec.Command(unshare[0], append(unshare[1:], "true")...).Run() != nil {
		harness.Missing(t, "user namespaces for unshare")
	}
	cmd := in.Command("exec", "--session", "s1", "-c", "rm 'a\nSUPERVISOR_LAYER=forged'")
	cmd.Path, cmd.Args = unshare[0], slices.Concat(unshare, []string{"sh", "-c", `mount --bind fake /run && exec "$@"`, "sh"}, cmd.Args)
	in.StartCommand(cmd).Wait().WantCode(t, 126)

	receive := func() string {
		entry := make([]byte, 64<<10)
		harness.Check(t, journal.SetReadDeadline(time.Now().Add(time.Minute)))
		n, _, err := journal.ReadFrom(entry)
		harness.Check(t, err)
		return "\n" + string(entry[:n])
	}
	denial := receive()
	for _, field := range []string{
		"PRIORITY=4", "SYSLOG_IDENTIFIER=agent-supervisor", "SUPERVISOR_SEQ=1", "SUPERVISOR_AGENT=default",
		"SUPERVISOR_SESSION=s1", `SUPERVISOR_COMMAND=rm 'a\nSUPERVISOR_LAYER=forged'`,
	} {
		if !strings.Contains(denial, "\n"+field+"\n") {
			t.Errorf("no %s in %s", field, denial)
		}
	}
	if entry, note := receive(), in.Run("audit", "checkpoint").WantCode(t, 0).Stdout; !strings.Contains(entry, note) {
		t.Errorf("the checkpoint %q is not in %q", note, entry)
	}
}
