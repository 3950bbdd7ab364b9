package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/textfile"
	"agent-supervisor/internal/who"
)

// Limits on one search.
const (
	maxMatches     = 200
	maxSearchNames = 20_000
	maxSearchBytes = 256 << 20
)

// A Search looks for a text, in any case, in the names and lines of the files at or below Path.
type Search struct{ Path, Text string }

// Found is the outcome of a search.
type Found struct {
	// Matches start with a path. That of a line goes on ":NUMBER: LINE".
	Matches []string
	// Skipped counts what was binary, UTF-16, too large or unreadable.
	Searched, Skipped int
	// Stopped says that a limit ended the search.
	Stopped bool
}

// SearchFiles searches inside the sandbox. It follows no link below the path.
func (p *Pipeline) SearchFiles(ctx context.Context, c who.Caller, search Search) (Found, Result) {
	a := &attempt{p: p, caller: c, decide: readVerdict}
	a.record.Command = escape.Shell([]string{config.ToolSearchFiles, fmt.Sprintf("%.4096s", search.Path), fmt.Sprintf("%.4096s", search.Text)})
	s := searcher{text: search.Text}
	result := a.fileTool(ctx, config.ToolSearchFiles, search.Path, func(ctx context.Context, box *liveBox) error {
		if s.text == "" || len(s.text) > maxPath || strings.Contains(s.text, "\n") {
			return fmt.Errorf("the text to find must be one line of 1 to %d bytes", maxPath)
		}
		if err := s.file(ctx, box, search.Path); !errors.Is(err, syscall.EISDIR) {
			return err
		}
		return s.folder(ctx, box, search.Path)
	})
	return s.Found, result
}

type searcher struct {
	Found
	text         string
	names, bytes int
}

func (s *searcher) folder(ctx context.Context, box *liveBox, folder string) error {
	entries, err := box.ReadDir(ctx, folder)
	for _, entry := range entries {
		if s.names++; s.Stopped || s.names > maxSearchNames || s.bytes > maxSearchBytes {
			s.Stopped = true
			break
		}
		name := path.Join(folder, entry.Name)
		if strings.Contains(strings.ToLower(entry.Name), strings.ToLower(s.text)) {
			s.add(escape.Line(name) + " (the name matches; read it to see what it holds)")
		}
		var err error
		if entry.Kind == "file" {
			err = s.file(ctx, box, name)
		} else if entry.Kind == "folder" && !slices.Contains([]string{".git", ".venv", "node_modules"}, entry.Name) {
			err = s.folder(ctx, box, name)
		}
		if err != nil && (ctx.Err() != nil || errors.Is(err, runner.ErrClosed)) {
			return err
		} else if err != nil {
			s.Skipped++
		}
	}
	return err
}

func (s *searcher) file(ctx context.Context, box *liveBox, name string) error {
	data, size, err := box.ReadFile(ctx, name, 0, maxText)
	if err != nil {
		return err
	}
	if s.bytes += len(data); size > int64(len(data)) || bytes.IndexByte(data, 0) >= 0 {
		s.Skipped++
		return nil
	}
	s.Searched++
	textfile.Matches(data, s.text, func(number int, line string) bool {
		return s.add(fmt.Sprintf("%s:%d: %s", escape.Line(name), number, line))
	})
	return nil
}

func (s *searcher) add(match string) bool {
	if s.Stopped = len(s.Matches) == maxMatches; !s.Stopped {
		s.Matches = append(s.Matches, match)
	}
	return !s.Stopped
}
