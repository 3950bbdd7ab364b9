package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"agent-supervisor/internal/fault"
)

const (
	// templateTokens is about the most that a chat template adds to a prompt.
	templateTokens = 200
	// smallestContext is less than any server holds.
	smallestContext = 1000
	maxShrinks      = 3
	dropped         = "(dropped to fit the context)"
)

// A window keeps a task's prompts within what the server holds. It starts from
// model.context and an estimate, and corrects both by what the server reports.
type window struct {
	model  Model
	notice func(string)
	// context is the tokens that the server holds, and room those that a prompt may take.
	context, room int
	// density is the server's count for each token of the estimate.
	density float64
	// sent is the newest prompt, and counted the last that the server gave a count for.
	sent, counted    prompt
	shrinks          int
	ollama, measured bool
	warned           bool
	// varies says that the counts are not one made-up number.
	varies bool
}

// prompt holds the measures of one request. It has at least a token for each of its words.
type prompt struct {
	estimate, words, tokens int
	// plain says that it is the conversation alone, with none of it left out.
	plain bool
}

func newWindow(m Model, notice func(string)) window {
	return window{model: m, notice: notice, context: m.Context, room: m.Context - min(m.MaxTokens, m.Context/2), density: 1}
}

// tokens estimates what a text costs as a message. Many tokenizers give each digit a
// token. Other output runs to about three bytes a token, and prose to four.
func tokens(text string) int {
	digits := 0
	for i := range len(text) {
		if '0' <= text[i] && text[i] <= '9' {
			digits++
		}
	}
	return digits + (len(text)-digits)/3 + 8
}

func size(messages ...Message) int {
	total := 0
	for _, m := range messages {
		total += tokens(m.Text + m.Reasoning)
		for _, call := range m.Calls {
			total += tokens(call.Name + call.Arguments)
		}
	}
	return total
}

func words(messages []Message) (total int) {
	for _, m := range messages {
		for range strings.FieldsFuncSeq(m.Text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			total++
		}
	}
	return total
}

// fit returns the current turn after as many whole earlier turns as there is room
// for, beside the fixed text and the correction.
func (w *window) fit(fixed string, history, turn, correction []Message) ([]Message, error) {
	// A low count is trusted only for the text that stays: the next output may be denser.
	room := int((float64(w.room)-float64(tokens(fixed))*max(w.density, 0.5))/max(w.density, 1)) - size(correction...)
	start := len(history)
	for i, left := len(history)-1, room-size(turn...); i >= 0; i-- {
		if left -= size(history[i]); left < 0 {
			break
		}
		if history[i].Role == RoleUser {
			start = i
		}
	}
	whole := size(turn...) <= room
	if !whole {
		if turn = compact(turn, room); size(turn...) > room {
			return nil, fault.Errorf("the task does not fit in a context of %d tokens", w.context).Hint("shorten it, or " + contextHint)
		}
		if !w.warned {
			w.warned = true
			w.notice(fault.Join(fmt.Sprintf("the task has outgrown a context of %d tokens, so its older output is left out", w.context), contextHint))
		}
	}
	messages := slices.Concat(history[start:], turn)
	w.sent = prompt{
		estimate: tokens(fixed) + size(messages...) + size(correction...), words: words(messages),
		plain: whole && start == 0 && len(correction) == 0,
	}
	return messages, nil
}

// compact shrinks a turn towards a size, and always keeps its task. The outputs of older
// steps give way first, then those steps, and last the middle of the newest outputs.
func compact(turn []Message, room int) []Message {
	turn = slices.Clone(turn)
	over, newest := size(turn...)-room, len(turn)-1
	for turn[newest].Role == RoleTool {
		newest--
	}
	for i := 1; over > 0 && i < newest; i++ {
		if turn[i].Role == RoleTool && len(turn[i].Text) > len(dropped) {
			over -= tokens(turn[i].Text) - tokens(dropped)
			turn[i].Text = dropped
		}
	}
	first := 1
	for ; first < newest && (over > 0 || turn[first].Role == RoleTool); first++ {
		over -= size(turn[first])
	}
	for limit := 3 * room; over > 0 && limit > 100; limit = limit * 3 / 4 {
		for i := newest + 1; i < len(turn); i++ {
			shorter := Shorten(turn[i].Text, limit)
			over -= tokens(turn[i].Text) - tokens(shorter)
			turn[i].Text = shorter
		}
	}
	return slices.Delete(turn, 1, first)
}

// count takes in the server's count of the newest prompt. It fails if that
// shows that the server left some of it out.
func (w *window) count(got receipt) error {
	w.ollama = got.ollama
	last, now := w.counted, w.sent
	now.tokens = got.promptTokens
	if now.tokens <= 0 {
		return nil
	}
	w.varies = w.varies || last.tokens > 0 && now.tokens != last.tokens
	held := max(now.tokens, last.tokens)
	if w.varies && last.plain && now.plain && now.words > last.words && held >= smallestContext && now.tokens-last.tokens < (now.words-last.words)*9/10 {
		w.sent.tokens, w.counted = held, prompt{}
		return fault.Errorf("%w: it dropped the start of the task, at about %d tokens", errOverflow, held).Hint(contextHint)
	}
	w.counted = now
	w.density = max(min(float64(now.tokens)/float64(now.estimate), 1), float64(now.tokens-templateTokens)/float64(now.estimate))
	return nil
}

// shrink makes the next prompt smaller than one that overflowed, and reports whether that is worth a try.
func (w *window) shrink() bool {
	if w.sent.tokens > 0 {
		w.context, w.room = w.sent.tokens, w.sent.tokens
	} else {
		w.context = min(w.room, int(float64(w.sent.estimate)*w.density))
		w.room = w.context * 2 / 3
	}
	w.shrinks++
	return w.shrinks <= maxShrinks
}

// measure asks Ollama, once it has loaded the model, how many tokens it holds. Its default
// can be far below model.context, and it refuses no prompt. Without an answer, nothing changes.
func (w *window) measure(ctx context.Context) {
	if !w.ollama || w.measured {
		return
	}
	w.measured = true
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(w.model.URL, "/v1")+"/api/ps", nil)
	if err != nil {
		return
	}
	if w.model.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+w.model.APIKey)
	}
	response, err := w.model.do(request)
	if err != nil {
		return
	}
	defer func() { _ = response.Body.Close() }()
	var loaded struct {
		Models []struct {
			Name    string `json:"name"`
			Context int    `json:"context_length"`
		} `json:"models"`
	}
	_ = json.NewDecoder(response.Body).Decode(&loaded) // a proxy may not pass this route on
	for _, m := range loaded.Models {
		if (m.Name == w.model.Name || m.Name == w.model.Name+":latest") && m.Context > 0 && m.Context < w.context {
			w.context, w.room = m.Context, min(w.room, m.Context-min(w.model.MaxTokens, m.Context/4))
		}
	}
}
