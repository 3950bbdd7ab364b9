package e2b

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httputil"
	"path"
	"strconv"
	"strings"
	"syscall"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

const (
	copySize = 64 << 10
	maxParts = 10_000
)

var errNoPath = fault.Invalid.Of(errors.New("the request names no path"))

func (c *Channel) download(w http.ResponseWriter, r *http.Request) error {
	name, begun := r.URL.Query().Get("path"), false
	if name == "" {
		return errNoPath
	}
	name = calls.HomePath(name)
	_, err := calls.Download.Stream(r.Context(), c.monitor, proven(r.Context(), name), func(pipe calls.Pipe) error {
		defer pipe.Close()
		// A browser must never show a sandbox's file as a page of this port's.
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
		w.Header().Set("Content-Length", strconv.FormatInt(pipe.Size, 10))
		begun = true
		_, err := io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(pipe.Files.Files[0], pipe.Size), make([]byte, copySize))
		return err
	})
	if begun && err != nil {
		panic(http.ErrAbortHandler) // so that the client sees the file as cut short
	}
	return err
}

type written struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Path string `json:"path"`
}

func (c *Channel) upload(w http.ResponseWriter, r *http.Request) (err error) {
	for header := range r.Header {
		if strings.HasPrefix(header, "X-Metadata-") {
			return notOffered("metadata on a file", "keep it in a file of its own")
		}
	}
	body, name := r.Body, r.URL.Query().Get("path")
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return badBody(err)
		}
	default:
		return notOffered("the encoding "+quoted(encoding), "send it plain, or with gzip")
	}
	files := make([]written, 1)
	if kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		files, err = c.writeParts(r.Context(), name, multipart.NewReader(body, parameters["boundary"]))
	} else {
		files[0], err = c.write(r.Context(), name, body)
	}
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, files)
}

func badBody(err error) error { return fault.Invalid.Of(fmt.Errorf("cannot read the upload: %w", err)) }

// writeParts writes each file of a form under its own name, or the one file under name.
func (c *Channel) writeParts(ctx context.Context, name string, form *multipart.Reader) (files []written, _ error) {
	for {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && len(files) > 0: //nolint:errorlint // only this very error is an orderly end
			return files, nil
		case err != nil:
			return nil, badBody(err)
		case len(files) == maxParts || name != "" && len(files) == 1:
			return nil, badBody(fmt.Errorf("it may have %d files, or one if it names a path", maxParts))
		case part.FormName() != "file":
			return nil, badBody(fmt.Errorf("its field is %s, and not \"file\"", quoted(part.FormName())))
		}
		// FileName would drop the folders.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		own := strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r").Replace(parameters["filename"])
		file, err := c.write(ctx, cmp.Or(name, own), part)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
}

func (c *Channel) write(ctx context.Context, name string, content io.Reader) (written, error) {
	if name == "" {
		return written{}, errNoPath
	}
	name = calls.HomePath(name)
	var cut error
	_, err := calls.Upload.Stream(ctx, c.monitor, proven(ctx, name), func(pipe calls.Pipe) error {
		defer pipe.Close()
		chunks := httputil.NewChunkedWriter(pipe.Files.Files[0])
		// Without the last chunk the monitor leaves the file as it was.
		if _, cut = io.CopyBuffer(chunks, content, make([]byte, copySize)); cut == nil {
			cut = chunks.Close()
		}
		return nil
	})
	if cut != nil && !errors.Is(cut, syscall.EPIPE) { // which is the monitor's refusal
		err = badBody(cut)
	}
	return written{path.Base(name), "file", name}, err
}
