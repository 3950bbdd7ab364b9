// Package botapi is a local Telegram Bot API server for tests. It refuses what
// Telegram refuses, and a refusal that the test did not arrange fails the test.
package botapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Username is the name of every server's bot.
const Username = "archive_bot"

// Server serves one bot.
type Server struct {
	// URL is the value for api_url, and Token the content of token_file.
	URL, Token string

	t  testing.TB
	id int64

	mu       sync.Mutex
	updates  []update // not yet confirmed
	lastID   int64    // of an update
	wake     chan struct{}
	polls    int
	chats    map[int64]*chat
	files    map[string][]byte
	presses  map[string]*string // the bot's answers, by the id of the press
	posted   []time.Time
	faults   map[string][]Error
	expected []string
	private  bool
}

// Error is a refusal as Telegram words it.
type Error struct {
	Code        int
	Description string
	RetryAfter  int
	MigrateTo   int64
}

func badRequest(why string) *Error { return &Error{Code: 400, Description: "Bad Request: " + why} }

// TooMany is the refusal of a bot that must wait.
func TooMany(seconds int) Error {
	return Error{Code: 429, Description: fmt.Sprint("Too Many Requests: retry after ", seconds), RetryAfter: seconds}
}

// Start serves the bot with a numeric id until the test ends.
func Start(t testing.TB, id int64) *Server {
	s := &Server{
		Token: fmt.Sprint(id, ":AAcanary-bot_token"), t: t, id: id, wake: make(chan struct{}),
		chats: map[int64]*chat{}, files: map[string][]byte{}, presses: map[string]*string{}, faults: map[string][]Error{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/{bot}/{method}", s.serve)
	mux.HandleFunc("GET /file/bot"+s.Token+"/documents/{id}", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		data := s.files[r.PathValue("id")]
		s.mu.Unlock()
		_, _ = w.Write(data)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.URL = server.URL
	return s
}

// Fail makes the next calls of a method fail, each with one of the errors. One
// with no description is a proxy's page in place of JSON.
func (s *Server) Fail(method string, errors ...Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[method] = append(s.faults[method], errors...)
	s.notify()
}

// Expect lets the bot earn the refusals whose description has this text.
func (s *Server) Expect(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expected = append(s.expected, text)
}

// SetPrivacy changes what getMe says of the bot's privacy mode, which starts off.
func (s *Server) SetPrivacy(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.private = on
}

// Confirmed reports whether the bot has taken every update, and has polled again.
func (s *Server) Confirmed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.updates) == 0
}

func (s *Server) notify() {
	close(s.wake)
	s.wake = make(chan struct{})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseMultipartForm(1 << 20) // any other form is parsed too
	var result json.RawMessage
	refusal := &Error{Code: 401, Description: "Unauthorized"}
	if r.PathValue("bot") == "bot"+s.Token {
		result, refusal = s.call(r)
	}
	if refusal == nil {
		fmt.Fprintf(w, `{"ok":true,"result":%s}`, result)
		return
	}
	w.WriteHeader(refusal.Code)
	if refusal.Description == "" {
		fmt.Fprintf(w, "<html>cannot reach %s</html>", r.URL)
		return
	}
	fmt.Fprintf(w, `{"ok":false,"error_code":%d,"description":%s,"parameters":{"retry_after":%d,"migrate_to_chat_id":%d}}`,
		refusal.Code, encode(refusal.Description), refusal.RetryAfter, refusal.MigrateTo)
}

func (s *Server) call(r *http.Request) (result json.RawMessage, refusal *Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	method, form := r.PathValue("method"), r.Form
	if fault := s.fault(method, form); fault != nil {
		return nil, fault
	}
	switch method {
	case "getUpdates":
		return s.getUpdates(r)
	case "getMe":
		result = encode(struct {
			user
			Joins bool `json:"can_join_groups"`
			Reads bool `json:"can_read_all_group_messages"`
		}{s.self(), true, !s.private})
	case "sendMessage":
		result, refusal = s.send(form)
	case "editMessageText":
		result, refusal = s.edit(form)
	case "sendChatAction":
		_, refusal = s.chatOf(form)
		result = encode(true)
	case "answerCallbackQuery":
		result, refusal = s.answerPress(form)
	case "getFile":
		result, refusal = s.getFile(form.Get("file_id"))
	default:
		refusal = &Error{Code: 404, Description: "Not Found"}
	}
	if refusal != nil && !slices.ContainsFunc(s.expected, func(text string) bool { return strings.Contains(refusal.Description, text) }) {
		s.t.Errorf("Telegram refused %s: %s\n%.500s", method, refusal.Description, fmt.Sprint(form))
	}
	return result, refusal
}

func (s *Server) fault(method string, form url.Values) *Error {
	if len(s.faults[method]) == 0 {
		return nil
	}
	fault := s.faults[method][0]
	s.faults[method] = s.faults[method][1:]
	if c := s.chats[number(form, "chat_id")]; c != nil {
		c.banned = time.Now().Add(time.Duration(fault.RetryAfter) * time.Second)
	}
	return &fault
}

// getUpdates confirms what is before the offset, and waits for what is after.
func (s *Server) getUpdates(r *http.Request) (json.RawMessage, *Error) {
	s.updates = slices.DeleteFunc(s.updates, func(u update) bool { return u.ID < number(r.Form, "offset") })
	s.polls++
	s.notify()
	timeout := time.After(time.Duration(number(r.Form, "timeout")) * time.Second)
	for poll, over := s.polls, false; len(s.updates) == 0 && !over; {
		wake := s.wake
		s.mu.Unlock()
		select {
		case <-wake:
		case <-timeout:
			over = true
		case <-r.Context().Done():
			over = true
		}
		s.mu.Lock()
		if s.polls != poll {
			return nil, &Error{Code: 409, Description: "Conflict: terminated by other getUpdates request"}
		}
		if fault := s.fault("getUpdates", nil); fault != nil {
			return nil, fault
		}
	}
	return encode(append([]update{}, s.updates[:min(len(s.updates), int(cmp.Or(number(r.Form, "limit"), 100)))]...)), nil
}

func (s *Server) answerPress(form url.Values) (json.RawMessage, *Error) {
	id, text := form.Get("callback_query_id"), form.Get("text")
	if answer, known := s.presses[id]; !known || answer != nil {
		return nil, badRequest("query is too old and response timeout expired or query ID is invalid")
	}
	if len(units(text)) > 200 {
		return nil, badRequest("MESSAGE_TOO_LONG")
	}
	s.presses[id] = &text
	return encode(true), nil
}

func (s *Server) getFile(id string) (json.RawMessage, *Error) {
	switch data, known := s.files[id]; {
	case !known:
		return nil, badRequest("invalid file_id")
	case len(data) > 20<<20:
		return nil, badRequest("file is too big")
	}
	return encode(map[string]string{"file_id": id, "file_unique_id": id, "file_path": "documents/" + id}), nil
}

func number(form url.Values, key string) int64 {
	n, _ := strconv.ParseInt(form.Get(key), 10, 64) // 0 if it is absent
	return n
}

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // this package's types always encode
	return data
}
