package index

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// A summary describes a block. It is never changed once it is shared.
type summary struct {
	// openAt is the file's size, if the block will grow with it.
	openAt           int64
	lowest, highest  uint64 // of Seq
	earliest, latest int64  // of moment(Time)
	hasDenials       bool
	// These are nil if there is no room for them.
	filter  *filter
	denials *denials
}

// moment is UnixNano, for any year.
func moment(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

func summarize(text string) *summary {
	s := &summary{lowest: math.MaxUint64, earliest: math.MaxInt64, latest: math.MinInt64, filter: new(filter), denials: &denials{}}
	var e entry
	var words []byte
	var values [fields]string
	kinds := map[kind]uint32{}
	for line := range strings.Lines(text) {
		if !e.skim(line[:len(line)-1]) {
			continue // which verifying the chain reports
		}
		when := moment(e.Time)
		s.lowest, s.highest = min(s.lowest, e.Seq), max(s.highest, e.Seq)
		s.earliest, s.latest = min(s.earliest, when), max(s.latest, when)
		words = e.appendText(words[:0])
		s.filter.addText(words)
		for f := range fields {
			if value := f.Of(&e.Record); value != values[f] {
				values[f] = value
				s.filter.addValue(f, value)
			}
		}
		if e.Denial() {
			s.hasDenials = true
			s.denials.add(kinds, kind(values[:counted]), denial{seq: e.Seq, when: when, weight: uint32(min(max(e.Count, 1), math.MaxUint32))})
		}
	}
	s.denials.all = slices.Clone(s.denials.all) // with no spare capacity
	return s
}

// A filter is a Bloom filter of the fields' values, and of every four bytes of text.
type filter [1 << 10]uint64

const gram = 4

var seed = maphash.MakeSeed()

func (f *filter) size() int64 {
	if f == nil {
		return 0
	}
	return int64(unsafe.Sizeof(*f))
}

func (f *filter) set(bit uint16)      { f[bit/64] |= 1 << (bit % 64) }
func (f *filter) has(bit uint16) bool { return f[bit/64]&(1<<(bit%64)) != 0 }

func gramBit(text []byte) uint16 { return uint16(binary.LittleEndian.Uint32(text) * 2654435761 >> 16) }

func (f *filter) addText(text []byte) {
	for ; len(text) >= gram; text = text[1:] {
		f.set(gramBit(text))
	}
}

func textBits(text []byte) (bits []uint16) {
	for ; len(text) >= gram; text = text[1:] {
		bits = append(bits, gramBit(text))
	}
	return bits
}

func valueBits(field Field, value string) [4]uint16 {
	sum := maphash.String(seed, value) * (2*uint64(field) + 1)
	return [4]uint16{uint16(sum), uint16(sum >> 16), uint16(sum >> 32), uint16(sum >> 48)}
}

func (f *filter) addValue(field Field, value string) {
	for _, bit := range valueBits(field, value) {
		f.set(bit)
	}
}

// A kind is a denial's value for each field that is counted.
type kind [counted]string

type denial struct {
	seq    uint64
	when   int64
	weight uint32
	kind   uint32
}

// denials is all that is needed to count a block's.
type denials struct {
	kinds []kind
	all   []denial
	bytes int64
}

func (d *denials) size() int64 {
	if d == nil {
		return 0
	}
	return d.bytes
}

func (d *denials) add(known map[kind]uint32, k kind, one denial) {
	var ok bool
	if one.kind, ok = known[k]; !ok {
		for f := range k {
			k[f] = strings.Clone(k[f]) // or it would keep the block's text alive
			d.bytes += int64(len(k[f]))
		}
		one.kind = uint32(len(d.kinds))
		known[k], d.kinds, d.bytes = one.kind, append(d.kinds, k), d.bytes+int64(unsafe.Sizeof(k))
	}
	d.all, d.bytes = append(d.all, one), d.bytes+int64(unsafe.Sizeof(one))
}
