package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/nowait"
)

// A frame is its kind, the length of its body in four bytes, and the body: JSON.
type kind byte

const (
	kindRequest kind = iota + 1
	kindCancel       // from the caller, which goes on waiting for the end
	kindEvent
	kindResult
	kindError

	headerSize = 5
	// maxError is above the longest list of conflicts that an apply gives.
	maxError    = 1 << 20
	smallResult = 32 << 10
)

// Files sends open files along with a message that embeds it. The sender keeps its
// own, and the receiver must close the copies.
type Files struct {
	Files []*os.File `json:"-"`
}

// Close closes them all.
func (f Files) Close() { closeAll(f.Files) }

func (f *Files) attached() *[]*os.File { return &f.Files }

type carrier interface{ attached() *[]*os.File }

// A conn is the socket of one call.
type conn struct {
	socket
	sending sync.Mutex
	// held is the line's, on the side that serves the call.
	held *atomic.Int64
	// trusted is set on a worker's side of a Quick call, where no files arrive.
	trusted *bufio.Reader
}

func (c *conn) send(data []byte, files ...*os.File) error {
	if raw, err := c.file.SyscallConn(); err == nil && len(files) == 0 {
		if data = data[nowait.Offer(raw, data):]; len(data) == 0 {
			return nil
		}
	}
	return c.socket.send(data, files...)
}

func (c *conn) fill(into []byte) ([]*os.File, error) {
	if c.trusted == nil {
		return c.socket.fill(into)
	}
	if _, err := io.ReadFull(c.trusted, into); err != nil {
		return nil, ErrLost
	}
	return nil, nil
}

type header struct {
	kind  kind
	size  int
	files []*os.File
}

// A body points to a message. Beneath Method and Quick nothing is generic: the
// compiler would repeat it for each method, in each package that names one.
type body any

func sendFrame(c *conn, k kind, message body, limit int) error {
	frame := bytes.NewBuffer([]byte{byte(k), 0, 0, 0, 0})
	encoder := json.NewEncoder(frame)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return err
	}
	size := frame.Len() - headerSize
	if size > limit {
		return tooLarge(limit)
	}
	// Results that nobody reads must not pile up. A small one may report what was done.
	if k == kindResult && size > smallResult && c.held != nil {
		defer c.held.Add(-int64(size))
		if c.held.Add(int64(size)) > maxHeld {
			return errBusy
		}
	}
	binary.LittleEndian.PutUint32(frame.Bytes()[1:], uint32(size))
	var files []*os.File
	if with, ok := message.(carrier); ok {
		files = *with.attached()
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.send(frame.Bytes(), files...) != nil {
		// Nothing can follow part of a frame, and the other side must not wait for the rest.
		c.stopSending()
		return ErrLost
	}
	return nil
}

func tooLarge(limit int) error {
	return fault.TooLarge.Of(fault.Errorf("the message is over %d KiB", limit>>10).Hint("send less at once"))
}

func (c *conn) readHeader() (header, error) {
	var raw [headerSize]byte
	files, err := c.fill(raw[:])
	return header{kind(raw[0]), int(binary.LittleEndian.Uint32(raw[1:])), files}, err
}

// readBody refuses a key or a file that the message has no place for.
func readBody(c *conn, h header, limit int, message body) (err error) {
	defer func() {
		if err != nil {
			closeAll(h.files)
		}
	}()
	if h.size > limit {
		return tooLarge(limit)
	}
	with, takesFiles := message.(carrier)
	if !takesFiles && len(h.files) > 0 { // before the body, which may never come
		return fault.Invalid.Of(fmt.Errorf("a message came with %d files", len(h.files)))
	}
	text := make([]byte, h.size)
	stray, err := c.fill(text)
	if closeAll(stray); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(message); err != nil {
		return fault.Invalid.Of(fmt.Errorf("a malformed message: %.200w", err))
	}
	if takesFiles {
		*with.attached() = h.files
	}
	return nil
}

// problem is an error on its way to the other process.
type problem struct {
	Cause, Remedy string
	Kind          fault.Kind
}

func problemOf(err error) problem {
	cause, remedy := fault.Split(err.Error())
	return problem{cause, remedy, fault.KindOf(err)}
}

func (p problem) err() error { return p.Kind.Of(fault.New(p.Cause).Hint(p.Remedy)) }

// sendError has nobody left to tell if it fails.
func (c *conn) sendError(err error) { _ = sendFrame(c, kindError, problemOf(err), maxError) }
