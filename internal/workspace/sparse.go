package workspace

import (
	"archive/tar"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A command can make a file of a terabyte that takes no room, so holes stay out of the
// stream. The content of such a file's entry is each extent, followed by its bytes.
type extent struct{ Start, Length int64 }

const extentSize = 16

var errBadExtent = errors.New("a file with holes is malformed")

func extentsOf(file *os.File, size int64) (all []extent, _ error) {
	for at := int64(0); at < size; {
		start, err := file.Seek(at, unix.SEEK_DATA)
		end := start
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		} else if err != nil {
			return nil, err
		}
		at = min(max(end, start+1), size)
		all = append(all, extent{start, at - start})
	}
	return all, nil
}

// writeContent writes a file's entry. What is appended meanwhile stays out, and what
// is cut off reads as zeros.
func writeContent(to *tar.Writer, h *tar.Header, file *os.File, buffer []byte) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	extents, err := extentsOf(file, size)
	if err != nil {
		return err
	}
	for _, e := range extents {
		h.Size += e.Length
	}
	sparse := h.Size < size
	if sparse {
		h.PAXRecords[sparseKey] = strconv.FormatInt(size, 10)
		h.Size += extentSize * int64(len(extents))
	}
	err = to.WriteHeader(h)
	for _, e := range extents {
		if err == nil && sparse {
			err = binary.Write(to, binary.BigEndian, e)
		}
		if err == nil {
			_, err = io.CopyBuffer(to, io.LimitReader(io.MultiReader(io.NewSectionReader(file, e.Start, e.Length), zeros{}), e.Length), buffer)
		}
	}
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// readContent is the inverse of writeContent.
func readContent(file *os.File, h *tar.Header, from io.Reader, buffer []byte) error {
	text, sparse := h.PAXRecords[sparseKey]
	if !sparse {
		_, err := io.CopyBuffer(struct{ io.Writer }{file}, from, buffer)
		return err
	}
	size, err := strconv.ParseInt(text, 10, 64)
	if err != nil || size < 0 {
		return errBadExtent
	}
	for end := int64(0); ; {
		var e extent
		if err := binary.Read(from, binary.BigEndian, &e); errors.Is(err, io.EOF) {
			return file.Truncate(size)
		} else if err != nil || e.Start < end || e.Length <= 0 || e.Length > size-e.Start {
			return cmp.Or(err, errBadExtent)
		}
		n, err := io.CopyBuffer(io.NewOffsetWriter(file, e.Start), io.LimitReader(from, e.Length), buffer)
		if err != nil || n < e.Length {
			return cmp.Or(err, errBadExtent)
		}
		end = e.Start + e.Length
	}
}
