// Package stricttoml reads the TOML files that people write by hand. A key
// that the target does not have is an error, and every error names the file
// and the line.
package stricttoml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"

	"agent-supervisor/internal/fault"
)

const (
	// MaxSize is the size in bytes of the largest file that is read.
	MaxSize = 1 << 20
	// maxDepth bounds dotted keys, arrays and inline tables together.
	maxDepth = 32
)

// ReadFile reads a regular file of at most MaxSize bytes.
func ReadFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		if null, err := os.Stat(os.DevNull); err == nil && os.SameFile(info, null) {
			return nil, nil
		}
		return nil, fault.Errorf("%s is not a regular file", path).Hint("name a file, not a folder, pipe or device")
	}
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, tooLarge(path)
	}
	return data, nil
}

func tooLarge(name string) error {
	return fault.Errorf("%s is larger than 1 MiB", name).Hint("check that this is the right file")
}

// Decode stores the document data, called name in errors, in into. Keys are
// matched exactly against `toml` tags. After an error, into holds what could be
// decoded, which is fit for diagnosis and nothing else.
func Decode[T any](name string, data []byte, into *T) error {
	if len(data) > MaxSize {
		return tooLarge(name)
	}
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) ||
		bytes.IndexByte(data[:min(len(data), 2)], 0) >= 0 {
		return fault.Errorf("%s is saved as UTF-16, or is not text", name).Hint("save it as UTF-8")
	}
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))

	c := checker{name: name}
	c.document(data, reflect.TypeFor[T]())
	if c.tooDeep {
		return c.err
	}
	err := toml.Unmarshal(data, into)
	if c.err != nil || err == nil {
		return c.err
	}
	message := strings.TrimPrefix(err.Error(), "toml: ")
	if at, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := at.Position()
		return fault.Errorf("%s:%d: %s", name, line, message).Hintf("correct the TOML on line %d", line)
	}
	return fmt.Errorf("%s: %s", name, message)
}
