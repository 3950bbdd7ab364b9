package tools

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"agent-supervisor/agent"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
)

const maxEntries = 1000

// pathOfFile describes a parameter. Without its last words, small models make up a folder.
const pathOfFile = "the file's name, exactly as given"

// pageSize is the room in a tool's output beside a page's totals.
func (k Kit) pageSize() int { return max(k.Agent.MaxToolOutput-150, 2*utf8.UTFMax) }

func (k Kit) listFiles() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolListFiles,
		Description: "List the files in a folder, with their sizes.",
		Params: []agent.Param{
			{Name: "path", Description: "the folder; . by default"},
			{Name: "offset", Description: "entries to skip", Integer: true},
		},
	}, func(ctx context.Context, args agent.Args) (Output, error) {
		path, offset := cmp.Or(args["path"], "/workspace"), max(0, args.Int("offset"))
		listing, err := call(ctx, k, calls.ListFiles, calls.Span{Path: path, Offset: int64(offset), Limit: int64(min(k.pageSize()/2, maxEntries))})
		if err != nil {
			return Output{}, err
		}
		if output, err := k.settle(listing.Result, config.ToolListFiles); output.Failed {
			return output, err
		}
		return Output{Text: listingPage(listing, offset, k.pageSize())}, nil
	}}
}

func listingPage(listing calls.Listing, offset, room int) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%d entries: %d files, %d folders", listing.Total, listing.Files, listing.Folders)
	next := offset
	for _, entry := range listing.Entries {
		line := "\n" + entry.Name
		switch entry.Kind {
		case "file":
			line += fmt.Sprintf(" (%d bytes)", entry.Size)
		case "folder":
			line += "/"
		default:
			line += " (" + entry.Kind + ")"
		}
		if room -= utf8.RuneCountInString(line); room < 0 && next > offset {
			break
		}
		page.WriteString(line)
		next++
	}
	if next < listing.Total {
		fmt.Fprintf(&page, "\n[%d more; continue with offset %d]", listing.Total-next, next)
	}
	return page.String()
}

func (k Kit) readFile() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolReadFile,
		Description: "Read what is in a file. Use it whenever the user asks about a file by name.",
		Params: []agent.Param{
			{Name: "path", Description: pathOfFile, Required: true},
			{Name: "offset", Description: "bytes to skip", Integer: true},
		},
	}, func(ctx context.Context, args agent.Args) (Output, error) {
		offset := int64(max(0, args.Int("offset")))
		content, err := call(ctx, k, calls.ReadFile, calls.Span{Path: args["path"], Offset: offset, Limit: int64(k.pageSize())})
		if err != nil {
			return Output{}, err
		}
		if output, err := k.settle(content.Result, config.ToolReadFile); output.Failed {
			return output, err
		}
		return filePage(content.Data, offset, content.Size), nil
	}}
}

func filePage(data []byte, offset, size int64) Output {
	if bytes.IndexByte(data, 0) >= 0 {
		return failure(fmt.Sprintf("the file (%d bytes) is binary or UTF-16, and only UTF-8 text can be read", size))
	}
	var more string
	if offset+int64(len(data)) < size {
		data = data[:pageEnd(data)]
		more = fmt.Sprintf("\n[continue with offset %d]", offset+int64(len(data)))
	}
	if !utf8.Valid(data) {
		more += "\n[this is not UTF-8, so some characters are shown as \ufffd]"
	}
	text := strings.TrimPrefix(strings.ToValidUTF8(string(data), "\ufffd"), "\ufeff")
	return Output{Text: fmt.Sprintf("%d of %d bytes, from offset %d:\n%s%s", len(data), size, offset, text, more)}
}

// pageEnd returns where to end a page that is not the last: after a line if
// that wastes little, and otherwise between characters.
func pageEnd(data []byte) int {
	if i := bytes.LastIndexByte(data, '\n'); i >= len(data)/2 {
		return i + 1
	}
	for i := len(data) - 1; i > 0 && i > len(data)-utf8.UTFMax; i-- {
		if !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}

func (k Kit) writeFile() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolWriteFile,
		Description: "Create a file, or replace all of it.",
		Params: []agent.Param{
			{Name: "path", Description: pathOfFile, Required: true},
			{Name: "content", Description: "all of its new text", Required: true},
		},
	}, func(ctx context.Context, args agent.Args) (Output, error) {
		result, err := call(ctx, k, calls.WriteFile, calls.File{Path: args["path"], Content: args["content"]})
		if err != nil {
			return Output{}, err
		}
		if output, err := k.settle(result, config.ToolWriteFile+" "+args["path"]); output.Failed {
			return output, err
		}
		return Output{Text: fmt.Sprintf("wrote %d bytes", len(args["content"]))}, nil
	}}
}
