package core

import (
	"context"
	"fmt"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/textfile"
	"agent-supervisor/internal/who"
)

// maxText is the most of one file that is edited or searched.
const maxText = 8 << 20

// An Edit replaces a passage that occurs once in a file.
type Edit struct{ Path, Old, New string }

// EditFile is decided like WriteFile. The approver is shown both passages.
func (p *Pipeline) EditFile(ctx context.Context, c who.Caller, approver approval.Approver, edit Edit) Result {
	a := &attempt{p: p, caller: c, approver: approver, content: marked("- ", edit.Old) + marked("+ ", edit.New)}
	a.decide = writeVerdict(len(edit.Old)+len(edit.New), fmt.Sprintf("replaces %d bytes with %d", len(edit.Old), len(edit.New)))
	return a.fileTool(ctx, config.ToolEditFile, edit.Path, func(ctx context.Context, box *liveBox) error {
		data, size, err := box.ReadFile(ctx, edit.Path, 0, maxText)
		if err != nil {
			return err
		}
		if size > int64(len(data)) {
			return fmt.Errorf("the file is over %v, and too large to edit", config.Size(maxText))
		}
		edited, err := textfile.Replace(string(data), edit.Old, edit.New)
		if err == nil {
			_, err = box.Upload(ctx, edit.Path, strings.NewReader(edited)) // all of it or nothing
		}
		return err
	})
}

// marked puts a mark before each line, even an empty last one, so that no two texts look alike.
func marked(mark, text string) string {
	return mark + strings.ReplaceAll(text, "\n", "\n"+mark) + "\n"
}

// checkRewrite keeps a model from writing back what read_file showed it of a file that is not UTF-8.
func checkRewrite(ctx context.Context, box *liveBox, name, content string) error {
	if !strings.Contains(content, "\ufffd") {
		return nil
	}
	if data, size, err := box.ReadFile(ctx, name, 0, maxText); err == nil && size == int64(len(data)) {
		return textfile.CheckUTF8(string(data))
	}
	return nil
}
