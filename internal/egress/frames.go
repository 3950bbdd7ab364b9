package egress

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"time"
)

// gRPC and WebSocket carry messages for which a program waits, so a key is masked
// within each and nothing of one is held back for the next.

// A filter is a reader whose next adds some more to out.
type filter struct {
	out  bytes.Buffer
	next func() error
	err  error
}

func (f *filter) Read(data []byte) (int, error) {
	for f.out.Len() == 0 {
		if f.err != nil {
			return 0, f.err
		}
		f.err = f.next()
	}
	return f.out.Read(data)
}

// A payload is what is left of a message or frame.
type payload struct {
	from  io.Reader
	left  uint64
	piece [bufferSize]byte
}

func (p *payload) next() ([]byte, error) {
	piece := p.piece[:min(p.left, bufferSize)]
	p.left -= uint64(len(piece))
	_, err := io.ReadFull(p.from, piece)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return piece, err
}

var errFrame = errors.New("the server sent a frame in which a key cannot be found")

// maskGRPC keeps each message's length, and so its encoding too.
func maskGRPC(body io.Reader, keys secrets) io.Reader {
	from := bufio.NewReader(body)
	f, message, m := &filter{}, &payload{from: from}, &masker{secrets: keys}
	var looking <-chan bool // holds from until it is closed
	f.next = func() error {
		if looking != nil {
			<-looking
			looking = nil
		}
		if message.left == 0 {
			var prefix [5]byte
			if _, err := io.ReadFull(from, prefix[:]); err != nil {
				return err
			}
			if prefix[0] != 0 { // compressed
				return errFrame
			}
			message.left = uint64(binary.BigEndian.Uint32(prefix[1:]))
			f.out.Write(m.pass(prefix[:], false)) // a false length may end in a key's first bytes
		}
		piece, err := message.next()
		if err != nil {
			return err
		}
		ready := m.pass(piece, message.left == 0)
		// A server that repeats a request can be made to call that gRPC, with a length
		// that ends a message inside the key. What follows it is then no message.
		if message.left == 0 && keys.undecided(ready) > 0 {
			looking = strayFollows(from)
			if awaitBriefly(looking) {
				return errFrame
			}
		}
		f.out.Write(ready)
		return nil
	}
	return f
}

// strayFollows tells, once there is a next byte, whether that begins no message.
func strayFollows(from *bufio.Reader) <-chan bool {
	stray := make(chan bool, 1)
	look := func() {
		next, _ := from.Peek(1) // the next read meets the error again
		stray <- len(next) > 0 && next[0] != 0
		close(stray)
	}
	if from.Buffered() > 0 {
		look()
	} else {
		go look()
	}
	return stray
}

// messagePause is how long a message that ends in a word waits for what follows.
const messagePause = 20 * time.Millisecond

func awaitBriefly(answer <-chan bool) bool {
	select {
	case yes := <-answer:
		return yes
	case <-time.After(messagePause):
		return len(answer) > 0 && <-answer
	}
}

// The bits of a WebSocket frame's first two bytes, from RFC 6455.
const (
	frameFinal    = 0x80
	frameReserved = 0x70
	frameControl  = 0x08
	frameOpcode   = 0x0f
	frameMasked   = 0x80
	shortFrame    = 125
)

// maskWebSocket masks what a server sends. It cuts a long message into other
// fragments, as the protocol lets a proxy do where no extension is in use.
func maskWebSocket(conn io.Reader, keys secrets) io.Reader {
	from := bufio.NewReader(conn)
	f, frame, m := &filter{}, &payload{from: from}, &masker{secrets: keys}
	var first byte
	f.next = func() (err error) {
		if frame.left == 0 {
			if first, frame.left, err = readFrameHeader(from); err != nil {
				return err
			}
		}
		piece, err := frame.next()
		switch {
		case err != nil:
			return err
		case first&frameControl != 0: // it may come between two fragments
			keys.mask(piece)
			writeFrame(&f.out, first, piece)
		case frame.left > 0:
			writeFrame(&f.out, first&frameOpcode, m.pass(piece, false))
			first &^= frameOpcode // the rest continues it
		default:
			writeFrame(&f.out, first, m.pass(piece, first&frameFinal != 0))
		}
		return nil
	}
	return f
}

func readFrameHeader(from io.Reader) (first byte, size uint64, err error) {
	var start [2]byte
	if _, err := io.ReadFull(from, start[:]); err != nil {
		return 0, 0, err
	}
	first, size = start[0], uint64(start[1])
	switch {
	case first&frameReserved != 0, size&frameMasked != 0, first&frameControl != 0 && size > shortFrame:
		err = errFrame
	case size == shortFrame+1:
		var short uint16
		err = binary.Read(from, binary.BigEndian, &short)
		size = uint64(short)
	case size == shortFrame+2:
		err = binary.Read(from, binary.BigEndian, &size)
	}
	return first, size, err
}

func writeFrame(to *bytes.Buffer, first byte, data []byte) {
	switch size := len(data); {
	case size <= shortFrame:
		to.Write([]byte{first, byte(size)})
	case size <= math.MaxUint16:
		to.Write(binary.BigEndian.AppendUint16([]byte{first, shortFrame + 1}, uint16(size)))
	default:
		to.Write(binary.BigEndian.AppendUint64([]byte{first, shortFrame + 2}, uint64(size)))
	}
	to.Write(data)
}
