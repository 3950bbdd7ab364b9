//go:build stress

package stress

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// A job is one kind of work. Any fault may cut a run short, which is its error. What
// no fault excuses fails the test at once.
type job struct {
	name string
	run  func(token string) error

	done, failed atomic.Int64
	latest       atomic.Int64 // the number of the last run that succeeded
	lastError    atomic.Value // a string
}

var errDead = errors.New("the service is dead")

// hangsAfter is longer than any command may take.
func hangsAfter() time.Duration { return harness.Scale(time.Minute) }

func (s *soak) repeat(ctx context.Context, j *job) {
	for ctx.Err() == nil && !s.service.Done() {
		number := s.tokens.Add(1)
		if err := j.run(fmt.Sprint("soak-", number)); err != nil {
			j.failed.Add(1)
			j.lastError.Store(err.Error())
		} else {
			j.done.Add(1)
			j.latest.Store(number)
		}
		select {
		case <-ctx.Done():
		case <-time.After(300 * time.Millisecond):
		}
	}
}

// verb is Run for any goroutine.
func (s *soak) verb(args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := s.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return "", err
	}
	defer time.AfterFunc(hangsAfter(), func() {
		s.t.Errorf("%q hangs", args)
		_ = cmd.Process.Kill()
	}).Stop()
	if err := cmd.Wait(); err != nil {
		return stdout.String(), fmt.Errorf("%q: %w: %s", args, err, &stderr)
	}
	return stdout.String(), nil
}

// ask makes a request on the socket. Unlike a verb, it does not do the work itself
// once the service is dead.
func (s *soak) ask(method, path, body string) (string, error) {
	status, reply, err := s.service.Try(context.Background(), method, path, body)
	if os.IsTimeout(err) {
		s.t.Errorf("%s %s %s hangs", method, path, body)
	} else if err == nil && status/100 != 2 {
		err = fmt.Errorf("%s %s: %d %s", method, path, status, reply)
	}
	return reply, err
}

// exec has an error unless the command succeeded.
func (s *soak) exec(agent, session string, argv ...string) (r harness.Result, err error) {
	body, _ := json.Marshal(harness.Request{Agent: agent, Session: session, Argv: argv}) // of strings
	reply, err := s.ask(http.MethodPost, "/v1/exec", string(body))
	if err == nil {
		err = json.Unmarshal([]byte(reply), &r)
	}
	if r.Status == "timeout" {
		s.t.Errorf("%q hangs", argv)
	} else if err == nil && (r.Status != "exited" || r.ExitCode != 0) {
		err = fmt.Errorf("%q: %+v", argv, r)
	}
	return r, err
}

// traced is a script that leaves a trace in its home, has a child leave one, and
// has one try that the policy denies.
func traced(token string) string {
	return fmt.Sprintf(": >~/%s; touch ~/%[1]s-child && ! mkdir ~/%[1]s-denied && echo %[1]s", token)
}

// printed notes the output of a script from traced. The token must end a line, as
// echo prints it: a refusal or an error may quote it too, as on a full disk.
func (s *soak) printed(token, output string) error {
	if !strings.Contains(strings.ReplaceAll(output, "\r", ""), token+"\n") {
		return fmt.Errorf("%s gave %q", token, output)
	}
	evidence := fmt.Sprintf("the output was %q", output)
	s.ran.Store(token, evidence)
	s.ran.Store(token+"-child", evidence)
	return nil
}

func (s *soak) childrenJob() *job {
	return &job{name: "checked children", run: func(token string) error {
		r, err := s.exec("default", "children", "sh", "-c", traced(token))
		return errors.Join(err, s.printed(token, r.Stdout))
	}}
}

func (s *soak) detachedJob() *job {
	return &job{name: "detached processes", run: func(token string) error {
		id, err := s.verb("run", "--detach", "--session", "detached", "--", "sh", "-c", traced(token)+"; sleep 0.3")
		if err != nil {
			return err
		}
		logs, err := s.verb("logs", "-f", strings.TrimSpace(id))
		return errors.Join(err, s.printed(token, logs))
	}}
}

var appliedFiles = []string{"a", "b", "c", "d", "e", "f"}

func (s *soak) applyJob() *job {
	var unfinished bool
	return &job{name: "applies", run: func(token string) error {
		workspace := func(verb string, flags ...string) error {
			if s.service.Done() {
				return errDead
			}
			_, err := s.verb(append([]string{"workspace", verb, "--agent", "editor", "--session", "edit"}, flags...)...)
			return err
		}
		if unfinished { // a command that was cut short has staged half a folder
			if err := workspace("discard"); err != nil {
				return err
			}
		}
		unfinished = true
		script := fmt.Sprintf("mkdir %s; for name in %s; do echo %[1]s >%[1]s/$name; done", token, strings.Join(appliedFiles, " "))
		if _, err := s.exec("editor", "edit", "sh", "-ec", script); err != nil {
			return err
		}
		s.ran.Store(token, "it succeeded")
		if err := workspace("apply", "--yes"); err != nil {
			return err
		}
		s.applied.Store(token, true)
		unfinished = false
		return nil
	}}
}

// networkJob fetches from a site that needs a grant, and gives short ones. Every
// other reply lasts until the grant ends.
func (s *soak) networkJob() (_ *job, address string) {
	const grantLasts = time.Second
	var reached sync.Map
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.ran.Store(path.Base(r.URL.Path), "it reached the site")
		reached.Store(path.Base(r.URL.Path), true)
		if _, _ = io.WriteString(w, "hello\n"); path.Dir(r.URL.Path) == "/endless" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	s.t.Cleanup(site.Close)
	var granted time.Time // no grant was given after it
	var runs int
	return &job{name: "grants", run: func(token string) error {
		runs++
		began, ended := time.Now(), make(chan error, 1)
		var r harness.Result
		go func() {
			var err error
			r, err = s.exec("online", "", "curl", "-sSN", "http://site.test/"+[]string{"brief", "endless"}[runs%2]+"/"+token)
			ended <- err
		}()
		for answered := false; ; {
			select {
			case err := <-ended:
				if answered {
					granted = time.Now()
				}
				if _, ok := reached.Load(token); ok && began.Sub(granted) > grantLasts {
					s.t.Errorf("%s got through %v after the last grant of %v", token, began.Sub(granted), grantLasts)
				}
				if r.Status == "exited" && r.Stdout == "hello\n" {
					return nil
				}
				return errors.Join(err, fmt.Errorf("curl printed %q", r.Stdout))
			case <-time.After(100 * time.Millisecond):
			}
			var waiting struct{ ID string }
			list, _ := s.ask(http.MethodGet, "/v1/approvals", "") // a dead service has none
			if json.NewDecoder(strings.NewReader(list)).Decode(&waiting) == nil && waiting.ID != "" {
				_, _ = s.verb("approvals", "approve", waiting.ID, "--for", grantLasts.String()) // it may count although it fails
				answered = true
			}
		}
	}}, site.Listener.Addr().String()
}

func (s *soak) taskJob() (_ *job, url string) {
	model := fakemodel.Start(s.t)
	model.Respond(func(r fakemodel.Request) fakemodel.Reply {
		if token, ok := strings.CutPrefix(r.Last(), "do "); ok {
			return fakemodel.Shell("sh -c '" + traced(token) + "'")
		}
		return fakemodel.Say(r.Last())
	})
	return &job{name: "tasks", run: func(token string) error {
		answer, err := s.verb("ask", "do "+token)
		return errors.Join(err, s.printed(token, answer))
	}}, model.URL
}

// fetch makes a request on a connection of its own. The headers are names and values in turn.
func (s *soak) fetch(method, url, body string, headers ...string) (string, error) {
	if s.service.Done() {
		return "", errDead
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: hangsAfter()}
	response, err := client.Do(request)
	var reply []byte
	if err == nil {
		defer response.Body.Close()
		reply, err = io.ReadAll(response.Body)
	}
	if os.IsTimeout(err) {
		s.t.Errorf("%s %s hangs", method, url)
	} else if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s %s", method, url, response.Status, reply)
	}
	return string(reply), err
}

// consoleJob lasts as long as the service that is running.
func (s *soak) consoleJob() *job {
	visit := s.Visit()
	return &job{name: "the console", run: func(string) error {
		_, err := s.fetch(http.MethodGet, visit.URL+"/api/waiting", "", "Cookie", visit.Cookie, "X-Console-Key", visit.Key)
		return err
	}}
}

const e2bKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// e2bJob makes a sandbox, runs a command in it and kills it.
func (s *soak) e2bJob() *job {
	if python := os.Getenv("SDK_PYTHON"); python != "" {
		return s.sdkJob(python)
	}
	s.t.Log("without the SDK from scripts/with-tool e2b, the test speaks E2B's protocol itself")
	return &job{name: "E2B calls", run: func(token string) error {
		reply, err := s.fetch(http.MethodPost, s.e2bURL+"/v2/sandboxes", `{"templateID": "base", "timeout": 5}`, "X-Api-Key", e2bKey, "Content-Type", "application/json")
		var box struct{ SandboxID, EnvdAccessToken string }
		if err != nil || json.Unmarshal([]byte(reply), &box) != nil {
			return errors.Join(err, errors.New(reply))
		}
		start := fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", %q]}}`, "sh -c '"+traced(token)+"'")
		reply, err = s.fetch(http.MethodPost, s.e2bURL+"/process.Process/Start", string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))))+start,
			"E2b-Sandbox-Id", box.SandboxID, "X-Access-Token", box.EnvdAccessToken, "Content-Type", "application/connect+json")
		_, killErr := s.fetch(http.MethodDelete, s.e2bURL+"/sandboxes/"+box.SandboxID, "", "X-Api-Key", e2bKey)
		if !strings.Contains(reply, base64.StdEncoding.EncodeToString([]byte(token+"\n"))) {
			return errors.Join(err, fmt.Errorf("the reply is %q", reply))
		}
		return errors.Join(s.printed(token, token+"\n"), killErr)
	}}
}

func (s *soak) sdkJob(python string) *job {
	cmd := exec.Command(python, "testdata/e2b_client.py")
	cmd.Env = []string{"PYTHONDONTWRITEBYTECODE=1", "E2B_DOMAIN=localhost", "E2B_API_KEY=" + e2bKey}
	orders, err := cmd.StdinPipe()
	harness.Check(s.t, err)
	stdout, err := cmd.StdoutPipe()
	harness.Check(s.t, err)
	s.StartCommand(cmd)
	replies := bufio.NewReader(stdout)
	return &job{name: "the E2B SDK", run: func(token string) error {
		fmt.Fprintf(orders, "%s\tsh -c '%s'\n", s.e2bURL, traced(token))
		reply, err := replies.ReadString('\n')
		return errors.Join(err, s.printed(token, reply))
	}}
}
