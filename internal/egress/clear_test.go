package egress

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// A person stands for the monitor's side of Permit.
type person struct {
	asked  chan Held
	answer chan error
	revoke chan struct{}
}

// asking sets network = "ask", and returns who answers.
func (w *world) asking() *person {
	policy := *w.policy.Load()
	policy.asks = true
	defer w.policy.Store(&policy) // once there is someone to ask
	p := &person{make(chan Held, 100), make(chan error, 100), make(chan struct{})}
	w.permits.call = func(ctx context.Context, held Held, emit func(Standing) error) error {
		p.asked <- held
		select {
		case err := <-p.answer:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		_ = emit(Standing{Open: true, Listed: policy.naming(target{held.Host, held.Port}) != nil})
		select {
		case <-p.revoke:
		case <-ctx.Done():
		}
		return emit(Standing{})
	}
	return p
}

func TestNothingIsResolvedBeforeTheOneAnswer(t *testing.T) {
	w := newWorld(t, "", nil)
	p := w.asking()
	var requests sync.WaitGroup
	for range 50 {
		requests.Go(func() {
			if got := w.do("GET", "https://data.example.com/"); !strings.HasPrefix(got, "200") {
				t.Error(got)
			}
		})
	}
	held := <-p.asked
	w.with(func() {
		if w.lookups+len(w.dialled) > 0 || held.Subject != (Subject{"data.example.com", 443, ""}) {
			t.Errorf("%d lookups and %v before the answer to %+v", w.lookups, w.dialled, held)
		}
	})
	p.answer <- nil
	if requests.Wait(); len(p.asked) > 0 {
		t.Errorf("%d more questions", len(p.asked))
	}

	p.answer <- errors.New("a person said no")
	w.with(func() { w.lookups = 0 })
	w.want("egress/declined", "POST", "http://data.example.com/upload?secret")
	if held := <-p.asked; held.Port != 80 || held.Method != http.MethodPost || held.Path != "/upload" || w.lookups > 0 {
		t.Errorf("%d lookups after a no to %+v", w.lookups, held)
	}
}

func TestNoAnswerOpensAPrivateAddress(t *testing.T) {
	w := newWorld(t, `{host = "192.168.0.8", port = 80, decision = "ask"}`, nil)
	p := w.asking()
	w.answers = []string{"10.0.0.7"}
	for _, address := range []string{"http://inner.example.com/", "https://inner.example.com/", "http://192.168.0.7/", "http://192.168.0.8/"} {
		p.answer <- nil
		w.want("egress/address", "GET", address)
	}
	if len(w.dialled) > 0 || len(p.asked) != 2 { // nobody is asked about a bare address
		t.Errorf("dialled %v after %d questions", w.dialled, len(p.asked))
	}
}

func TestNoAnswerWidensARuleOrReleasesAKey(t *testing.T) {
	w := newWorld(t, `{host = "example.com", ca_file = "ca.pem", credential = "key", methods = ["GET"]},
		{host = "example.com", ca_file = "ca.pem", decision = "ask", methods = ["POST"]}`, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, testKey+"\n") })
	p := w.asking()
	const header = "Authorization: " + placeholder
	w.want("egress/request", "DELETE", "https://example.com/")
	if seen := w.want("egress/1", "GET", "https://example.com/", header); seen.Header.Get("Authorization") != testKey || len(p.asked) > 0 {
		t.Errorf("the server saw %v after %d questions", seen.Header, len(p.asked))
	}
	p.answer <- nil
	if seen := w.want("egress/2", "POST", "https://example.com/", header); seen.Header.Get("Authorization") != placeholder || len(p.asked) != 1 {
		t.Errorf("the server saw %v after %d questions", seen.Header, len(p.asked))
	}
	w.want("egress/request", "DELETE", "https://example.com/")
	if got := w.do("POST", "https://example.com/"); strings.Contains(got, testKey) {
		t.Errorf("the key came back: %s", got)
	}
}

func TestAGrantsEndCutsItsTunnel(t *testing.T) {
	w := newWorld(t, "", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	p := w.asking()
	p.answer <- nil
	reply, err := w.client.Get("https://example.com/")
	check(t, err)
	defer reply.Body.Close()
	close(p.revoke)
	if _, err := io.ReadAll(reply.Body); err == nil {
		t.Error("the reply ended as if it were whole")
	}
}

func TestSSHIsAskedAbout(t *testing.T) {
	w := newWorld(t, `{host = "web.example.com", port = 22}`, nil)
	p := w.asking()
	// The world's server knows only HTTP, and says so to whatever reaches it.
	reaches := func(address string) bool {
		conn, err := w.dialDoor(t.Context(), "tcp", address)
		check(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, "SSH-2.0-test\r\n")
		check(t, err)
		reply, _ := io.ReadAll(conn)
		return strings.Contains(string(reply), "400 Bad Request")
	}
	if reaches("web.example.com:22") || reaches("git.example.com:443") || len(p.asked) > 0 {
		t.Errorf("SSH passed under a rule for HTTP, or on another port; %d questions", len(p.asked))
	}
	p.answer <- errors.New("a person said no")
	if reaches("git.example.com:22") || len(p.asked) != 1 || w.lookups > 0 {
		t.Errorf("after a no: %d questions, %d lookups", len(p.asked), w.lookups)
	}
	p.answer <- nil
	if !reaches("git.example.com:22") || len(p.asked) != 2 {
		t.Errorf("after a yes: %d questions, and %+v", len(p.asked), w.records)
	}
	w.with(func() { w.answers = []string{"10.0.0.7"} })
	if reaches("git.example.com:22") {
		t.Error("the answer opened a private address")
	}
}

func TestARuleForOtherProgramsIsNotAskedAbout(t *testing.T) {
	w := newWorld(t, `{host = "example.com", port = 80, programs = ["git"]},
		{host = "api.example.com", ca_file = "ca.pem", programs = ["git"], credential = "key"}, {host = "api.example.com", ca_file = "ca.pem"}`,
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, testKey+"\n") })
	p := w.asking()
	const header = "Authorization: " + placeholder
	w.want("egress/program", "GET", "http://example.com/")
	if seen := w.want("egress/3", "GET", "https://api.example.com/", header); seen.Header.Get("Authorization") != placeholder {
		t.Errorf("the server saw %v", seen.Header)
	}
	if got := w.do("GET", "https://api.example.com/"); strings.Contains(got, testKey) || len(p.asked) > 0 {
		t.Errorf("got %s after %d questions", got, len(p.asked))
	}
	w.with(func() { w.programs = []string{"git"} })
	w.want("egress/1", "GET", "http://example.com/")
	if seen := w.want("egress/2", "GET", "https://api.example.com/", header); seen.Header.Get("Authorization") != testKey {
		t.Errorf("the server saw %v", seen.Header)
	}
}
