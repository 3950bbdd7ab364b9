package stream

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRefusals(t *testing.T) {
	long := strings.Repeat("so ", 10_000) // which HTTP/1.1 would send in chunks
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/long":
			http.Error(w, `{"error":{"message":"`+long+`"}}`, http.StatusForbidden)
		case "/gone":
			panic(http.ErrAbortHandler)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	dial := func() (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }
	for path, want := range map[string]string{
		"/long": long, "/other": "answered 404 Not Found to /other", "/gone": "went away", "/a\r\nb": "not escaped",
	} {
		_, err := Post[string](t.Context(), dial, path, "", Handlers{})
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrLost) != (path == "/gone") {
			t.Errorf("%q: got %.200v", path, err)
		}
	}
}

// A head that net/http reads has the same status here, and ends at the same byte.
func FuzzReadHead(f *testing.F) {
	f.Add("HTTP/1.1 101 Switching Protocols\r\nUpgrade: a\r\n\r\n{}\n")
	f.Add("HTTP/1.0 404 Not Found\n\nbody")
	f.Add("HTTP/1.1 101 a\r\n" + strings.Repeat("A: b\r\n", 2*maxHeaders))
	f.Fuzz(func(t *testing.T, text string) {
		ours, theirs := bufio.NewReader(strings.NewReader(text)), bufio.NewReader(strings.NewReader(text))
		status, err := readHead(ours)
		want, wantErr := http.ReadResponse(theirs, nil) //nolint:bodyclose // Closing would read it.
		if err != nil || wantErr != nil {
			return
		}
		rest, _ := ours.ReadString(0)
		wantRest, _ := theirs.ReadString(0)
		if strings.TrimSpace(status) != strings.TrimSpace(want.Status) || rest != wantRest {
			t.Errorf("got %q before %q, want %q before %q", status, rest, want.Status, wantRest)
		}
	})
}
