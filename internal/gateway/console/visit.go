package console

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
)

// A visit is a request of a page that is signed in.
type visit struct {
	*http.Request
	monitor *link.Line
	key     string
	visitor calls.Visitor
}

type pageHandler func(http.ResponseWriter, visit) error

// ask makes a call under the visit's key, about the id in the request's path.
func ask[In, Out any](v visit, m link.Method[calls.Visiting[In], calls.None, Out], body In) (Out, error) {
	return m.Call(v.Context(), v.monitor, calls.Visiting[In]{Key: v.key, ID: v.PathValue("id"), Body: body})
}

// answer serves what get returns as JSON.
func answer[T any](get func(visit) (T, error)) pageHandler {
	return func(w http.ResponseWriter, v visit) error {
		value, err := get(v)
		if err != nil {
			return err
		}
		return api.WriteJSON(w, value)
	}
}

// action passes the request's body to the monitor, which decides everything about it.
func action[In any](m link.Method[calls.Visiting[In], calls.None, calls.None]) pageHandler {
	return withBody(func(v visit, body In) (calls.None, error) { return ask(v, m, body) })
}

func withBody[In, Out any](do func(visit, In) (Out, error)) pageHandler {
	return func(w http.ResponseWriter, v visit) error {
		body, err := api.ReadJSON[In](w, v.Request)
		if err != nil {
			return err
		}
		return answer(func(v visit) (Out, error) { return do(v, body) })(w, v)
	}
}

// An owner says whose something is.
type owner struct {
	Agent   string `json:"agent"`
	Channel string `json:"channel"`
	Sender  string `json:"sender"`
	Session string `json:"session"`
	Person  string `json:"person"`
}

func ownerOf(c who.Caller) owner {
	return owner{escape.Line(c.Agent), escape.Line(c.Channel), escape.Line(c.Sender), escape.Line(c.Session), escape.Line(c.Person)}
}

// lines never returns nil, which a page would get as null.
func lines(texts []string) []string {
	escaped := make([]string, len(texts))
	for i, text := range texts {
		escaped[i] = escape.Line(text)
	}
	return escaped
}

// A fact is a line of a table.
type fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type facts []fact

func (f *facts) add(name string, values ...string) {
	for _, value := range values {
		if value != "" {
			*f = append(*f, fact{escape.Line(name), escape.Line(value)})
		}
	}
}
