package agent

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"unicode"

	openai "github.com/sashabaranov/go-openai"

	"agent-supervisor/internal/fault"
)

// maxCalls bounds the tool calls in one reply.
const maxCalls = 256

var errEmpty = errors.New("the model gave no answer")

// replyReader puts one reply together from its pieces, and passes on the text
// that is meant for the user as soon as that is certain.
type replyReader struct {
	textProtocol bool
	stray        strayReader
	say          func(string)
	onThinking   func()

	filter   thinkFilter
	restarts int // the filter's count when said was last valid
	said     int // how much of the filter's text has been passed on or skipped
	spoke    bool
	thinking bool
	thought  thought
	calls    []*partialCall
	finish   openai.FinishReason
}

type partialCall struct {
	index     int
	id, name  string
	signature string
	arguments strings.Builder
}

func newReplyReader(textProtocol bool, stray strayReader, say func(string), onThinking func()) *replyReader {
	return &replyReader{textProtocol: textProtocol, stray: stray, say: say, onThinking: onThinking}
}

func (r *replyReader) add(c choice) error {
	r.finish = c.FinishReason
	r.filter.write(c.Delta.Content)
	r.thought.add(c.Delta.thought)
	if !r.thinking && (r.filter.thought || !r.thought.empty()) {
		r.thinking = true
		r.onThinking()
	}
	r.stream(false)
	for _, call := range c.Delta.ToolCalls {
		r.addCall(call)
		if len(r.calls) > maxCalls {
			return fault.Errorf("the model made over %d tool calls in one reply", maxCalls).
				Hint("ask for less at once, or choose another model.name")
		}
	}
	return nil
}

// stream says the new text. White space waits until something follows it, so
// that the pieces add up to the trimmed answer. What may be a tool call waits
// until all is set.
func (r *replyReader) stream(all bool) {
	if r.restarts != r.filter.restarts {
		if r.spoke {
			r.say("\n\n")
		}
		r.restarts, r.said, r.spoke = r.filter.restarts, 0, false
	}
	text := r.filter.text.String()
	if !all && !r.textProtocol {
		text = text[:r.stray.start(text, r.said)]
	}
	fresh := strings.TrimRightFunc(text[r.said:], unicode.IsSpace)
	end := r.said + len(fresh)
	if !r.spoke {
		fresh = strings.TrimLeftFunc(fresh, unicode.IsSpace)
		if r.textProtocol {
			fresh, _ = cutMarker(fresh, doneMarker)
		}
	}
	if fresh != "" {
		r.said, r.spoke = end, true
		r.say(fresh)
	}
}

// addCall adds a whole call, or a fragment of one. Some servers give every call
// the same index, or none, so a second name or id also starts a new call.
func (r *replyReader) addCall(piece wireCall) {
	var call *partialCall
	for _, c := range r.calls {
		if c.index == piece.Index {
			call = c
		}
	}
	if call == nil || call.name != "" && piece.Function.Name != "" && (piece.ID == "" || piece.ID != call.id) {
		call = &partialCall{index: piece.Index}
		r.calls = append(r.calls, call)
	}
	call.id, call.name = cmp.Or(call.id, piece.ID), cmp.Or(call.name, piece.Function.Name)
	call.arguments.WriteString(string(piece.Function.Arguments))
	if string(piece.Extra) != "null" {
		call.signature = cmp.Or(call.signature, string(piece.Extra))
	}
}

// message returns the finished reply. One that ran out of tokens is an error
// whatever it holds: half a command is another command.
func (r *replyReader) message(m Model) (Message, error) {
	reply := Message{Role: RoleAssistant, Text: r.filter.close()}
	r.stream(false)
	if r.finish == openai.FinishReasonLength {
		if reply.Text == "" && len(r.calls) == 0 {
			return reply, fault.Errorf("the model spent all %d tokens on thinking", m.MaxTokens).
				Hint("raise model.max_tokens, or set model.reasoning_effort = \"none\"")
		}
		return reply, fault.Errorf("the model's reply was cut off at %d tokens", m.MaxTokens).Hint("raise model.max_tokens")
	}
	if r.finish == openai.FinishReasonContentFilter {
		return reply, fault.New("the model server's content filter stopped the reply").Hint("reword the task")
	}
	for _, c := range r.calls {
		reply.Calls = append(reply.Calls, Call{ID: c.id, Name: c.name, Arguments: c.arguments.String(), Signature: c.signature})
	}
	if reply.Text != "" && len(reply.Calls) == 0 {
		var err error
		if reply, err = r.interpret(reply.Text); err != nil {
			return reply, err
		}
	} else {
		r.stream(true)
	}
	if reply.Text == "" && len(reply.Calls) == 0 {
		return reply, r.empty()
	}
	for i := range reply.Calls {
		reply.Calls[i].ID = cmp.Or(reply.Calls[i].ID, rand.Text()[:9])
	}
	if len(reply.Calls) > 0 && !r.thought.empty() {
		encoded, _ := json.Marshal(r.thought) // only strings and numbers
		reply.Reasoning = string(encoded)
	}
	return reply, nil
}

// interpret reads a reply in which the server found no call, and says what is left of an answer.
func (r *replyReader) interpret(text string) (Message, error) {
	if _, done := findMarker(text, doneMarker); !r.textProtocol || !done {
		if reply, err := r.stray.read(text, r.textProtocol); err != nil || len(reply.Calls) > 0 {
			return reply, err
		}
	}
	if !r.textProtocol {
		r.stream(true)
		return Message{Role: RoleAssistant, Text: text}, nil
	}
	reply, err := parseText(text)
	if err == nil && !r.spoke && reply.Text != "" {
		r.say(reply.Text)
	}
	return reply, err
}

func (r *replyReader) empty() error {
	if r.thinking {
		return fault.Errorf("%w, only thinking", errEmpty).Hint("try again, raise model.max_tokens, or set model.reasoning_effort = \"none\"")
	}
	return fault.Errorf("%w: its reply was empty", errEmpty).Hint("try again, reword the task, or choose another model.name")
}
