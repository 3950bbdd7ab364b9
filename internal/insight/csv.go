package insight

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
)

type csvPrinter struct{ rows *csv.Writer }

func newCSVPrinter(w io.Writer) csvPrinter { return csvPrinter{csv.NewWriter(w)} }

func (p csvPrinter) begin() error {
	return p.rows.WriteAll([][]string{{
		"seq", "time", "event", "id", "agent", "channel", "sender", "session", "trust", "tool", "command",
		"decision", "layer", "rule", "reason", "approver", "status", "exit_code", "duration_ms", "output_bytes",
		"excerpt", "inferred", "count", "detail", "hash", "parent", "person", "approved_by", "task", "policy",
	}})
}

func (p csvPrinter) print(r audit.Record) error {
	var exitCode, duration, outputBytes string
	if r.ExitCode != nil {
		exitCode = strconv.Itoa(*r.ExitCode)
		duration, outputBytes = strconv.FormatFloat(r.DurationMS, 'f', -1, 64), strconv.FormatInt(r.OutputBytes, 10)
	}
	var detail []byte
	if len(r.Detail) > 0 {
		var err error
		if detail, err = json.Marshal(r.Detail); err != nil {
			return err
		}
	}
	row := []string{
		strconv.FormatUint(r.Seq, 10), r.Time.Format(time.RFC3339Nano), string(r.Event), r.ID, r.Agent, r.Channel,
		r.Sender, r.Session, r.Trust, r.Tool, r.Command, r.Decision, string(r.Layer), r.Rule, r.Reason, r.Approver,
		r.Status, exitCode, duration, outputBytes, r.Excerpt, strconv.FormatBool(r.Inferred),
		strconv.FormatInt(weight(r), 10), string(detail), r.Hash, r.Parent, r.Person, r.ApprovedBy, r.Task, r.Policy,
	}
	for i, cell := range row {
		row[i] = inert(cell)
	}
	return p.rows.WriteAll([][]string{row})
}

// inert makes a text safe as a cell. A quote before it keeps a spreadsheet from
// taking it as a formula. Where the list separator is a semicolon, spreadsheets
// begin a cell after each one, so a formula there is disarmed too.
func inert(cell string) string {
	const formulaStarts = "=+-@＝＋－＠"
	parts := strings.Split(escape.Line(cell), ";")
	for i, part := range parts {
		start := strings.TrimLeftFunc(part, func(r rune) bool { return unicode.IsSpace(r) || r == '"' })
		if strings.IndexAny(start, formulaStarts) == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
