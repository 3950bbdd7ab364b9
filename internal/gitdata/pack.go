package gitdata

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"sort"
	"strings"
)

// The formats are those of gitformat-pack(5).
const (
	maxPacks      = 1000
	maxDeltaDepth = 4095    // the most that git makes
	maxDeltaWork  = 1 << 30 // bytes inflated and copied for one object

	fanoutAt = 8
	namesAt  = fanoutAt + 256*4

	offsetDelta, namedDelta = 6, 7
)

type pack struct {
	name        string // with no extension
	index, data file   // data is opened on first use
}

func (p *pack) close() {
	_ = p.index.Close()
	if p.data.Closer != nil {
		_ = p.data.Close()
	}
}

func (r *Repository) openPacks() error {
	if r.packs != nil {
		return nil
	}
	entries, err := readDir(r.common, "objects/pack", 8*maxPacks)
	if err != nil {
		return err
	}
	r.packs = []*pack{}
	for _, entry := range entries {
		name, ok := strings.CutSuffix("objects/pack/"+entry.Name(), ".idx")
		if !ok {
			continue
		}
		if len(r.packs) == maxPacks {
			r.Close()
			return fmt.Errorf("the list of packs %w", ErrTooLarge)
		}
		index, err := openFile(r.common, name+".idx")
		if err != nil {
			r.Close()
			return err
		}
		r.packs = append(r.packs, &pack{name: name, index: index})
	}
	return nil
}

func (r *Repository) unpack(id ID) (Kind, []byte, error) {
	if err := r.openPacks(); err != nil {
		return "", nil, err
	}
	failure := fs.ErrNotExist
	for _, p := range r.packs {
		at, err := p.find(id)
		if err == nil && p.data.Closer == nil {
			p.data, err = openFile(r.common, p.name+".pack")
		}
		if err == nil {
			return r.resolve(p, at)
		} else if !errors.Is(err, fs.ErrNotExist) {
			failure = err // another pack may have it yet
		}
	}
	return "", nil, failure
}

// find returns where an object is in the pack.
func (p *pack) find(id ID) (at int64, err error) {
	read := func(at int64, size int) []byte {
		data := make([]byte, size)
		if n, _ := p.index.ReadAt(data, at); n < size {
			err = fmt.Errorf("%q %w", p.name+".idx", ErrDamaged)
		}
		return data
	}
	number := func(at int64) int64 { return int64(binary.BigEndian.Uint32(read(at, 4))) }
	if string(read(0, fanoutAt)) != "\xfftOc\x00\x00\x00\x02" {
		return 0, fmt.Errorf("%q is not a pack index of version 2", p.name+".idx")
	}
	first, end, count := int64(0), number(fanoutAt+4*int64(id[0])), number(namesAt-4)
	if id[0] > 0 {
		first = number(fanoutAt + 4*int64(id[0]-1))
	}
	i, found := sort.Find(int(end-first), func(i int) int {
		return bytes.Compare(id[:], read(namesAt+20*(first+int64(i)), 20))
	})
	if !found && err == nil {
		return 0, fs.ErrNotExist
	}
	const large = 1 << 31
	offsetsAt := namesAt + (20+4)*count
	if at = number(offsetsAt + 4*(first+int64(i))); at >= large {
		at = int64(binary.BigEndian.Uint64(read(offsetsAt+4*count+8*(at-large), 8)) & math.MaxInt64)
	}
	return at, err
}

// A packed object is whole, or a delta against the one at base.
type packed struct {
	code               byte
	size, dataAt, base int64
}

func (p *pack) header(at int64) (o packed, err error) {
	var buffer [40]byte
	n, _ := p.data.ReadAt(buffer[:], at)
	if n == 0 {
		return o, ErrDamaged
	}
	rest := buffer[1:n]
	o.code, o.size = buffer[0]>>4&7, int64(buffer[0]&15)
	if buffer[0]&0x80 != 0 {
		high, length := binary.Uvarint(rest)
		if length <= 0 {
			return o, ErrDamaged
		} else if high > MaxObject>>4 {
			return o, ErrTooLarge
		}
		o.size, rest = o.size|int64(high)<<4, rest[length:]
	}
	switch o.code {
	case offsetDelta:
		distance, length := offsetNumber(rest)
		if distance == 0 {
			return o, ErrDamaged
		}
		o.base, rest = at-distance, rest[length:]
	case namedDelta: // in a pack on disk, its base is in the same one
		if len(rest) < len(ID{}) {
			return o, ErrDamaged
		}
		if o.base, err = p.find(ID(rest)); err != nil {
			return o, ErrDamaged
		}
		rest = rest[len(ID{}):]
	}
	o.dataAt = at + int64(n-len(rest))
	return o, nil
}

func (p *pack) inflate(o packed) ([]byte, error) {
	stream, err := zlib.NewReader(io.NewSectionReader(p.data, o.dataAt, deflatedBound(o.size)))
	if err != nil {
		return nil, ErrDamaged
	}
	return readExactly(stream, o.size)
}

// resolve follows deltas down to a whole object, and applies them on the way up.
func (r *Repository) resolve(p *pack, at int64) (kind Kind, data []byte, err error) {
	var chain []packed
	for kind == "" {
		o, err := p.header(at)
		if err != nil {
			return "", nil, err
		}
		kind = [8]Kind{1: KindCommit, 2: KindTree, 3: KindBlob, 4: KindTag}[o.code]
		if kind == "" && (o.code < offsetDelta || len(chain) == maxDeltaDepth) {
			return "", nil, ErrDamaged
		}
		chain, at = append(chain, o), o.base
	}
	work := 0
	for _, o := range slices.Backward(chain) {
		next, err := p.inflate(o)
		if work += len(next); err == nil && o.code >= offsetDelta {
			next, err = applyDelta(data, next)
			work += len(next)
		}
		if err != nil {
			return "", nil, err
		} else if work > maxDeltaWork {
			return "", nil, ErrTooLarge
		} else if err := r.ctx.Err(); err != nil {
			return "", nil, err
		}
		data = next
	}
	return kind, data, nil
}

func applyDelta(base, delta []byte) ([]byte, error) {
	baseSize, n := binary.Uvarint(delta)
	if n <= 0 || baseSize != uint64(len(base)) {
		return nil, ErrDamaged
	}
	size, m := binary.Uvarint(delta[n:])
	if m <= 0 {
		return nil, ErrDamaged
	} else if size > MaxObject {
		return nil, ErrTooLarge
	}
	result := make([]byte, 0, min(int(size), len(base)+len(delta)))
	for delta = delta[n+m:]; len(delta) > 0; {
		var piece []byte
		if piece, delta = deltaStep(base, delta); len(piece) == 0 || len(result)+len(piece) > int(size) {
			return nil, ErrDamaged
		}
		result = append(result, piece...)
	}
	if len(result) != int(size) {
		return nil, ErrDamaged
	}
	return result, nil
}

// deltaStep returns what the first instruction yields, which is nothing if it
// is damaged, and the instructions after it.
func deltaStep(base, delta []byte) (piece, rest []byte) {
	op, rest := int(delta[0]), delta[1:]
	if op < 0x80 { // insert so many bytes
		if op > len(rest) {
			return nil, nil
		}
		return rest[:op], rest[op:]
	}
	// Copy. Each bit announces a byte: four of the offset, three of the size.
	var fields uint64
	for bit := range 7 {
		if op>>bit&1 == 0 {
			continue
		} else if len(rest) == 0 {
			return nil, nil
		}
		fields, rest = fields|uint64(rest[0])<<(8*bit), rest[1:]
	}
	from, size := fields&0xffffffff, fields>>32
	if size == 0 {
		size = 0x10000
	}
	if from+size > uint64(len(base)) {
		return nil, nil
	}
	return base[from : from+size], rest
}
