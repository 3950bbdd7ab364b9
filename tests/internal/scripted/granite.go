package scripted

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// Granite is the name under which CreateGranite serves IBM's model of that name,
// which has 350 million parameters and was trained to call tools.
const Granite = "granite-4.0-350m"

// graniteTemplate renders a conversation as the model's own chat_template.jinja does.
const graniteTemplate = `<|start_of_role|>system<|end_of_role|>{{ .System }}{{ if .Tools }}

You are a helpful assistant with access to the following tools. You may call one or more tools to assist with the user query.

You are provided with function signatures within <tools></tools> XML tags:
<tools>{{ range .Tools }}
{{ . }}{{ end }}
</tools>

For each tool call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>. If a tool does not exist in the provided list of tools, notify the user that you do not have the ability to fulfill the request.{{ end }}<|end_of_text|>
{{ range .Messages }}{{ if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ else if ne .Role "system" }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|end_of_text|>
{{ end }}{{ end }}<|start_of_role|>assistant<|end_of_role|>`

// CreateGranite gives the server a real model. It comes from Hugging Face (700 MB) the first
// time, and is kept in .cache/models. MODEL_THREADS bounds the threads that run it.
func (o *Ollama) CreateGranite(t *testing.T) {
	t.Helper()
	file, err := filepath.Abs("../../.cache/models/" + Granite + "-q8_0.gguf")
	harness.Check(t, err)
	if _, err := os.Stat(file); err != nil {
		var f ggufFile
		f.describeGranite()
		f.graniteVocabulary(t, download(t, "tokenizer.json", "e2bad66439538cb4d5a7580680932432ed9ece9d3b8577e675512bdf11599253"))
		f.graniteWeights(t, download(t, "model.safetensors", "21bc1ccaf0eb6a8a503addd93cb7422df71129de0a641a5525e4a665813b6dfc"))
		harness.Check(t, os.MkdirAll(filepath.Dir(file), 0o750))
		harness.Check(t, os.WriteFile(file+".part", f.bytes(), 0o600))
		harness.Check(t, os.Rename(file+".part", file))
	}
	o.create(t, Granite, fmt.Sprintf("FROM %s\nPARAMETER num_thread %s\nTEMPLATE \"\"\"%s\"\"\"\n",
		file, cmp.Or(os.Getenv("MODEL_THREADS"), "0"), graniteTemplate))
}

func download(t *testing.T, name, sum string) []byte {
	url := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co") + "/ibm-granite/" + Granite + "/resolve/main/" + name
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	harness.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Skipf("the real model cannot be downloaded: %v", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		t.Skipf("the real model cannot be downloaded: %s answered %s", url, response.Status)
	}
	data, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	if got := fmt.Sprintf("%x", sha256.Sum256(data)); got != sum {
		t.Fatalf("%s has the hash %s, and not %s", url, got, sum)
	}
	return data
}

const graniteLayers, graniteWidth, graniteInner = 28, 1024, 2048

// describeGranite gives what the model's config.json says. Ollama cannot import that architecture by itself.
func (f *ggufFile) describeGranite() {
	f.word("general.architecture", "granite")
	f.number("general.file_type", 7) // Q8_0
	f.number("granite.block_count", graniteLayers)
	f.number("granite.context_length", 32768)
	f.number("granite.embedding_length", graniteWidth)
	f.number("granite.feed_forward_length", graniteInner)
	f.number("granite.attention.head_count", graniteWidth/headWidth)
	f.number("granite.attention.head_count_kv", 4)
	f.fraction("granite.attention.layer_norm_rms_epsilon", 1e-5)
	f.fraction("granite.attention.scale", 0.015625)
	f.fraction("granite.rope.freq_base", 1e7)
	f.fraction("granite.embedding_scale", 12)
	f.fraction("granite.residual_scale", 0.263)
	f.fraction("granite.logit_scale", 4)
}

func (f *ggufFile) graniteVocabulary(t *testing.T, text []byte) {
	var tokenizer struct {
		Added []struct {
			ID      int
			Special bool
		} `json:"added_tokens"`
		Model struct {
			Vocab  map[string]int
			Merges [][2]string
		}
	}
	harness.Check(t, json.Unmarshal(text, &tokenizer))
	size, merges := len(tokenizer.Model.Vocab), tokenizer.Model.Merges
	spellings, kinds := make([]string, size), slices.Repeat([]int32{1}, size)
	for spelling, id := range tokenizer.Model.Vocab {
		spellings[id] = spelling
	}
	for _, added := range tokenizer.Added {
		if kinds[added.ID] = wordToken; added.Special {
			kinds[added.ID] = controlToken
		}
	}
	f.word("tokenizer.ggml.model", "gpt2")
	f.word("tokenizer.ggml.pre", "dbrx")
	f.number("tokenizer.ggml.bos_token_id", tokenizer.Model.Vocab["<|end_of_text|>"])
	f.number("tokenizer.ggml.eos_token_id", tokenizer.Model.Vocab["<|end_of_text|>"])
	f.metadata = append(f.key("tokenizer.ggml.add_bos_token", typeBool), 0)
	f.list("tokens", typeString, size, func(id int) encoder { return f.metadata.text(spellings[id]) })
	f.list("token_type", typeInt32, size, func(id int) encoder { return f.metadata.u32(uint32(kinds[id])) })
	f.list("merges", typeString, len(merges), func(i int) encoder { return f.metadata.text(merges[i][0] + " " + merges[i][1]) })
}

// graniteWeights converts a safetensors file of bfloat16.
func (f *ggufFile) graniteWeights(t *testing.T, file []byte) {
	start := 8 + int(binary.LittleEndian.Uint64(file))
	var index map[string]struct {
		Span [2]int `json:"data_offsets"`
	}
	harness.Check(t, json.Unmarshal(file[8:start], &index))
	read := func(name string) []float32 {
		span := index["model."+name+".weight"].Span
		values := make([]float32, (span[1]-span[0])/2)
		for i := range values {
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(file[start+span[0]+2*i:])) << 16)
		}
		return values
	}
	f.data = slices.Grow(f.data, len(file)*9/16)
	f.quantized("token_embd", read("embed_tokens"), graniteWidth)
	f.tensor("output_norm", read("norm"), graniteWidth)
	for layer := range graniteLayers {
		from, to := fmt.Sprintf("layers.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		f.tensor(to+"attn_norm", read(from+"input_layernorm"), graniteWidth)
		f.tensor(to+"ffn_norm", read(from+"post_attention_layernorm"), graniteWidth)
		f.quantized(to+"attn_q", interleaved(read(from+"self_attn.q_proj")), graniteWidth)
		f.quantized(to+"attn_k", interleaved(read(from+"self_attn.k_proj")), graniteWidth)
		f.quantized(to+"attn_v", read(from+"self_attn.v_proj"), graniteWidth)
		f.quantized(to+"attn_output", read(from+"self_attn.o_proj"), graniteWidth)
		both := read(from + "shared_mlp.input_linear")
		f.quantized(to+"ffn_gate", both[:len(both)/2], graniteWidth)
		f.quantized(to+"ffn_up", both[len(both)/2:], graniteWidth)
		f.quantized(to+"ffn_down", read(from+"shared_mlp.output_linear"), graniteInner)
	}
}

// interleaved reorders each head's rows: llama.cpp rotates neighbours, where transformers pairs the two halves.
func interleaved(matrix []float32) (out []float32) {
	for head := range slices.Chunk(matrix, headWidth*graniteWidth) {
		for i := range headWidth {
			out = append(out, head[(i/2+i%2*headWidth/2)*graniteWidth:][:graniteWidth]...)
		}
	}
	return out
}
