package tools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/agent"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/textfile"
)

func (k Kit) editFile() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolEditFile,
		Description: "Change a file by replacing one exact passage.",
		Params: []agent.Param{
			{Name: "path", Description: pathOfFile, Required: true},
			{Name: "old_text", Description: "text that is in the file once", Required: true},
			{Name: "new_text", Description: "what replaces it", Required: true},
		},
	}, func(ctx context.Context, args agent.Args) (Output, error) {
		result, err := call(ctx, k, calls.EditFile, core.Edit{Path: args["path"], Old: args["old_text"], New: args["new_text"]})
		if err != nil {
			return Output{}, err
		}
		output, err := k.settle(result, config.ToolEditFile+" "+args["path"])
		if !output.Failed {
			return Output{Text: "replaced"}, nil
		}
		if result.Reason == textfile.ErrAbsent.Error() && slices.Contains(k.Pass.Tools, config.ToolReadFile) {
			// Small models guess at a passage, and do not think of reading the file.
			var page Output
			page, err = k.readFile().Run(ctx, args)
			output.Text += "\n" + page.Text
		}
		return output, err
	}}
}

func (k Kit) searchFiles() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolSearchFiles,
		Description: "Find which files mention a word, when you do not know the file's name.",
		Params: []agent.Param{
			{Name: "text", Description: "plain text, not a regular expression", Required: true},
			{Name: "path", Description: "a folder or file; . by default"},
		},
	}, func(ctx context.Context, args agent.Args) (Output, error) {
		found, err := call(ctx, k, calls.SearchFiles, core.Search{Path: cmp.Or(args["path"], "."), Text: args["text"]})
		if err != nil {
			return Output{}, err
		}
		if output, err := k.settle(found.Result, config.ToolSearchFiles); output.Failed {
			return output, err
		}
		return Output{Text: matchesPage(found.Found, k.pageSize())}, nil
	}}
}

func matchesPage(found core.Found, room int) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%d matches in %d files searched", len(found.Matches), found.Searched)
	if found.Skipped > 0 {
		fmt.Fprintf(&page, "; %d skipped as binary, UTF-16, too large or unreadable", found.Skipped)
	}
	for i, match := range found.Matches {
		if room -= utf8.RuneCountInString(match) + 1; room < 0 && i > 0 {
			found.Stopped = true
			break
		}
		page.WriteString("\n" + match)
	}
	if found.Stopped {
		page.WriteString("\n[not all is shown; narrow the path or the text]")
	}
	return page.String()
}
