package scripted

import (
	"encoding/binary"
	"math"
	"slices"
)

// GGUF's types of value.
const (
	typeUint32  = 4
	typeInt32   = 5
	typeFloat32 = 6
	typeBool    = 7
	typeString  = 8
	typeArray   = 9
)

const (
	headWidth = 64
	alignment = 32
)

// GGUF returns the model as a file in GGUF version 3.
func (m Model) GGUF() ([]byte, error) {
	t, err := m.table()
	if err != nil {
		return nil, err
	}
	width := (len(t.links)/headWidth + 1) * headWidth
	var f ggufFile
	f.describe(width)
	f.vocabulary(t)
	embedding, output := t.matrices(width)
	f.tensor("token_embd", embedding, width, len(t.spellings))
	f.tensor("output", output, width, len(t.spellings))
	for _, norm := range []string{"blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"} {
		f.tensor(norm, slices.Repeat([]float32{1}, width), width)
	}
	for _, matrix := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		f.tensor("blk.0."+matrix, make([]float32, width*width), width, width)
	}
	return f.bytes(), nil
}

func (f *ggufFile) bytes() []byte {
	file := slices.Concat(encoder("GGUF").u32(3).u64(f.tensors).u64(f.keys), f.metadata, f.index)
	return slices.Concat(file, make([]byte, -len(file)&(alignment-1)), f.data)
}

// encoder appends little-endian values.
type encoder []byte

func (e encoder) u32(n uint32) encoder  { return binary.LittleEndian.AppendUint32(e, n) }
func (e encoder) u64(n int) encoder     { return binary.LittleEndian.AppendUint64(e, uint64(n)) }
func (e encoder) text(s string) encoder { return append(e.u64(len(s)), s...) }

// ggufFile holds a file's three sections while they grow.
type ggufFile struct {
	metadata, index, data encoder
	keys, tensors         int
}

// key returns the metadata with a new key, to which the caller adds the value.
func (f *ggufFile) key(name string, kind uint32) encoder {
	f.keys++
	return f.metadata.text(name).u32(kind)
}

func (f *ggufFile) number(name string, n int) { f.metadata = f.key(name, typeUint32).u32(uint32(n)) }

func (f *ggufFile) word(name, value string) { f.metadata = f.key(name, typeString).text(value) }

func (f *ggufFile) fraction(name string, x float32) {
	f.metadata = f.key(name, typeFloat32).u32(math.Float32bits(x))
}

// list adds an array of the tokenizer's. item returns the metadata with one more value.
func (f *ggufFile) list(name string, kind uint32, length int, item func(i int) encoder) {
	f.metadata = f.key("tokenizer.ggml."+name, typeArray).u32(kind).u64(length)
	for i := range length {
		f.metadata = item(i)
	}
}

func (f *ggufFile) describe(width int) {
	f.word("general.architecture", "llama")
	f.fraction("llama.attention.layer_norm_rms_epsilon", 1e-6)
	f.number("general.file_type", 0)
	f.number("llama.block_count", 1)
	f.number("llama.context_length", 16384)
	f.number("llama.embedding_length", width)
	f.number("llama.feed_forward_length", width)
	f.number("llama.attention.head_count", width/headWidth)
	f.number("llama.attention.head_count_kv", width/headWidth)
}

func (f *ggufFile) vocabulary(t *table) {
	f.word("tokenizer.ggml.model", "llama")
	f.number("tokenizer.ggml.bos_token_id", beginID)
	f.number("tokenizer.ggml.eos_token_id", endID)
	f.list("tokens", typeString, len(t.spellings), func(id int) encoder { return f.metadata.text(t.spellings[id]) })
	f.list("token_type", typeInt32, len(t.spellings), func(id int) encoder { return f.metadata.u32(uint32(t.kinds[id])) })
	f.list("scores", typeFloat32, len(t.spellings), func(int) encoder { return f.metadata.u32(0) })
}

// begin announces a tensor, whose data the caller appends. Each is a multiple of the alignment long.
func (f *ggufFile) begin(name string, format uint32, shape ...int) {
	f.tensors++
	f.index = f.index.text(name + ".weight").u32(uint32(len(shape)))
	for _, size := range shape {
		f.index = f.index.u64(size)
	}
	f.index = f.index.u32(format).u64(len(f.data))
}

// tensor adds 32-bit floats.
func (f *ggufFile) tensor(name string, values []float32, shape ...int) {
	f.begin(name, 0, shape...)
	for _, value := range values {
		f.data = f.data.u32(math.Float32bits(value))
	}
}

// quantized adds a matrix as Q8_0: blocks of 32 bytes, each after its scale as a 16-bit float.
func (f *ggufFile) quantized(name string, values []float32, width int) {
	f.begin(name, 8, width, len(values)/width)
	for block := range slices.Chunk(values, 32) {
		var largest float32
		for _, value := range block {
			if value*value > largest*largest {
				largest = max(value, -value)
			}
		}
		scale := max(largest/127, 0x1p-24)
		// The product has a 16-bit float's exponent, subnormal numbers included.
		f.data = binary.LittleEndian.AppendUint16(f.data, uint16((math.Float32bits(scale*0x1p-112)+1<<12)>>13))
		for _, value := range block {
			f.data = append(f.data, byte(int32(value/scale+128.5)-128))
		}
	}
}
