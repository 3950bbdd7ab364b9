//go:build layers

// Package layers proves that the tests of each protection can fail. It takes one
// protection away at a time in a test build, and holds what happens to the tables
// of docs/threat-model.md. Run it with `make test-layers`.
package layers

import (
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m, func() { _ = os.RemoveAll(programsDir) }) }

const (
	root     = "../.."
	document = "docs/threat-model.md"
)

// A table's first row is its heading, and each row's first cell is its name.
type table [][]string

// documented returns the document's table whose heading begins with a cell.
func documented(t *testing.T, first string) (rows table) {
	t.Helper()
	text, err := os.ReadFile(root + "/" + document)
	harness.Check(t, err)
	for line := range strings.Lines(string(text)) {
		if rows == nil && !strings.HasPrefix(line, "| "+first+" |") || strings.HasPrefix(line, "|---") {
			continue
		}
		inner, ok := strings.CutPrefix(strings.TrimSpace(line), "|")
		if !ok {
			break
		}
		cells := strings.Split(strings.TrimSuffix(inner, "|"), "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		rows = append(rows, cells)
	}
	return rows
}

// wantDocumented names each cell in which the document differs, and then prints
// the table to put there.
func (rows table) wantDocumented(t *testing.T) {
	t.Helper()
	want := documented(t, rows[0][0])
	if slices.EqualFunc(rows, want, slices.Equal) {
		return
	}
	for _, row := range rows {
		theirs := want.row(row[0])
		if len(theirs) != len(row) {
			t.Errorf("%q has %d cells, and %d in the document", row[0], len(row), len(theirs))
			continue
		}
		for i := range row {
			if row[i] != theirs[i] {
				t.Errorf("%q, under %q: got %q, and the document has %q", row[0], rows[0][i], row[i], theirs[i])
			}
		}
	}
	for _, row := range want {
		if rows.row(row[0]) == nil {
			t.Errorf("%q is only in the document", row[0])
		}
	}
	t.Errorf("if the change is meant, put this in %s:\n%s", document, rows)
}

func (rows table) row(name string) []string {
	if i := slices.IndexFunc(rows, func(row []string) bool { return row[0] == name }); i >= 0 {
		return rows[i]
	}
	return nil
}

func (rows table) String() string {
	var lines []string
	for _, row := range rows {
		lines = append(lines, strings.ReplaceAll("| "+strings.Join(row, " | ")+" |", "|  ", "| "))
	}
	return strings.Join(slices.Insert(lines, 1, "|"+strings.Repeat("---|", len(rows[0]))), "\n")
}
