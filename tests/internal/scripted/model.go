// Package scripted makes tiny language models that recite a script, and serves
// them with a real Ollama. That exercises the server, its parsers and its wire
// format with nothing to download. It says nothing of how a real model behaves,
// for which there is [Ollama.CreateGranite].
//
// The model is a llama of one layer whose weights are all zero, so each token
// depends only on the one before it: the embedding and the output matrix form a
// lookup table. Every word of the script gets a token, and the chat template
// ends each prompt with a cue that leads to the first word of the right reply.
package scripted

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Model is a script.
type Model struct {
	// Replies holds raw output, which may use qwen3's <think> and <tool_call>
	// tags. Reply i answers a conversation with i assistant messages in it, and
	// the last one repeats.
	Replies []string
	// NoTools makes a model for which Ollama refuses requests with tools.
	NoTools bool
	// Parser names one of Ollama's own parsers, to read the output in place of the template's.
	Parser string
	// Context is the tokens that the server holds, if not 16384.
	Context int
}

// maxReplies is the number of cues.
const maxReplies = 32

// GGUF's kinds of token.
const (
	unknownToken int32 = 2
	controlToken int32 = 3
	wordToken    int32 = 4
	byteToken    int32 = 6
)

const beginID, endID = 1, 2

// table is a vocabulary, and for some of its tokens the one that comes next.
type table struct {
	spellings []string
	kinds     []int32
	links     []link
}

type link struct{ from, to int }

func (t *table) add(spelling string, kind int32) int {
	t.spellings, t.kinds = append(t.spellings, spelling), append(t.kinds, kind)
	return len(t.spellings) - 1
}

func (m Model) table() (*table, error) {
	if len(m.Replies) == 0 || len(m.Replies) > maxReplies {
		return nil, fmt.Errorf("a script has 1 to %d replies", maxReplies)
	}
	t := &table{spellings: []string{"<unk>", "<s>", "</s>"}, kinds: []int32{unknownToken, controlToken, controlToken}}
	for b := range 256 {
		t.add(fmt.Sprintf("<0x%02X>", b), byteToken)
	}
	first := map[string]int{"": endID}
	for i := range maxReplies {
		reply := m.Replies[min(i, len(m.Replies)-1)]
		if _, ok := first[reply]; !ok {
			id, ok := t.spell(strings.SplitAfter(reply, " "))
			if !ok {
				return nil, fmt.Errorf("the reply %q is part of an earlier one; reword it", reply)
			}
			first[reply] = id
		}
		t.links = append(t.links, link{t.add(fmt.Sprintf("<|cue%d|>", i), wordToken), first[reply]})
	}
	return t, nil
}

// spell links words into a chain, from the last backwards, and returns its
// first token. No two tokens may be spelled alike, so a word that is taken is
// joined to its neighbours until it is not.
func (t *table) spell(words []string) (int, bool) {
	next, piece := endID, ""
	for _, word := range slices.Backward(words) {
		if piece = word + piece; piece == "" || slices.Contains(t.spellings, piece) {
			continue
		}
		id := t.add(piece, wordToken)
		t.links = append(t.links, link{id, next})
		next, piece = id, ""
	}
	if piece == "" {
		return next, true
	}
	if next == endID || slices.Contains(t.spellings, piece+t.spellings[next]) {
		return 0, false
	}
	t.spellings[next] = piece + t.spellings[next]
	return next, true
}

// matrices returns the embedding and the output matrix. Each link has a
// dimension to itself, and the last dimension leads any other token to the end.
func (t *table) matrices(width int) (embedding, output []float32) {
	const certain = 40
	embedding, output = make([]float32, len(t.spellings)*width), make([]float32, len(t.spellings)*width)
	for id := range t.spellings {
		dimension, to := width-1, endID
		if i := slices.IndexFunc(t.links, func(l link) bool { return l.from == id }); i >= 0 {
			dimension, to = i, t.links[i].to
		}
		embedding[id*width+dimension], output[to*width+dimension] = 1, certain
	}
	return embedding, output
}

// modelfile describes the model to Ollama, which works out from the template's
// text whether a model has tools, whether it thinks, and which tags it uses.
func (m Model) modelfile(weights string) string {
	tools, calls := `{{ range .Tools }}{{ . }}{{ end }}`,
		`{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}`
	if m.NoTools {
		tools, calls = "", ""
	}
	head := fmt.Sprintf("FROM %s\nPARAMETER num_ctx %d\nPARAMETER repeat_penalty 1\n", weights, cmp.Or(m.Context, 16384))
	if m.Parser != "" {
		head += "PARSER " + m.Parser + "\n"
	}
	return head +
		`TEMPLATE """{{ $tally := "" }}` + tools + `{{ range .Messages }}[{{ .Role }}] ` +
		`{{ if eq .Role "assistant" }}{{ $tally = print $tally "I" }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ end }}` +
		`{{ .Content }}` + calls + `{{ end }}<|cue{{ len $tally }}|>"""` + "\n"
}
