package webhook

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/escape"
)

// What lies past these bounds is only in the attached payload.
const (
	maxDepth  = 6
	maxItems  = 10 // of one list
	maxFields = 10_000
)

// A field is one line of a digest. Those of the lowest rank get the room.
type field struct {
	path, value string
	rank, order int
}

// digest returns at most room characters of a JSON payload, as "path: value" lines
// in its own order. Most of one from GitHub is API addresses and descriptions of
// accounts, so cutting it short would lose what happened.
func digest(payload string, room int) (string, error) {
	w := walker{decoder: json.NewDecoder(strings.NewReader(payload)), longest: max(room/3, 0)}
	w.decoder.UseNumber()
	fields, err := w.value("", "", 0, 0)
	if err != nil {
		return "", err
	}
	slices.SortStableFunc(fields, func(a, b field) int { return cmp.Compare(a.rank, b.rank) })
	fields = slices.DeleteFunc(fields, func(f field) bool {
		size := utf8.RuneCountInString(f.line())
		if size > room {
			return true
		}
		room -= size
		return false
	})
	slices.SortFunc(fields, func(a, b field) int { return cmp.Compare(a.order, b.order) })
	var text strings.Builder
	for _, f := range fields {
		text.WriteString(f.line())
	}
	return text.String(), nil
}

func (f field) line() string { return "\n" + strings.TrimPrefix(f.path, ".") + ": " + f.value }

// A walker lists a payload's fields as it reads, so that its memory stays bounded.
type walker struct {
	decoder *json.Decoder
	longest int // string
	fields  int
}

// value reads the next value, which is under key. late grows with its place in lists.
func (w *walker) value(path, key string, depth, late int) ([]field, error) {
	if depth > maxDepth || w.fields >= maxFields {
		return nil, w.skip()
	}
	token, err := w.decoder.Token()
	switch {
	case err != nil:
		return nil, err
	case token == json.Delim('{'):
		return w.object(path, depth, late)
	case token == json.Delim('['):
		return w.list(path, key, depth, late)
	case token == nil || token == "" || key == "node_id" || key == "gravatar_id":
		return nil, nil
	}
	rank := 2*depth + late
	if telling(key) {
		rank -= 3
	} else if token == false || token == json.Number("0") {
		rank += 3
	}
	text, isText := token.(string)
	switch {
	case !isText:
		text = fmt.Sprintf("%.40s", fmt.Sprint(token))
	case !telling(key) && (strings.HasSuffix(key, "_url") || key == "href" || key == "url" && strings.Contains(text, "/api")):
		return nil, nil
	default:
		text = quote(text, w.longest)
	}
	return w.field(path, text, rank), nil
}

// telling reports whether a key usually says what happened, or to what.
func telling(key string) bool {
	return slices.Contains([]string{
		"action", "title", "body", "message", "name", "full_name", "login", "number", "state", "status", "conclusion",
		"ref", "sha", "tag_name", "path", "summary", "severity", "merged", "html_url", "target_url", "added", "removed", "modified",
	}, key)
}

// quote keeps a string on one line, and says how much of a long one is missing.
func quote(text string, longest int) string {
	kept := fmt.Sprintf("%.*s", longest, text)
	if missing := utf8.RuneCountInString(text[len(kept):]); missing > 0 {
		return fmt.Sprintf("%q and %d more characters", kept, missing)
	}
	return strconv.Quote(text)
}

func (w *walker) field(path, value string, rank int) []field {
	w.fields++
	return []field{{path, value, rank, w.fields}}
}

func (w *walker) skip() error { return w.decoder.Decode(new(json.RawMessage)) }

func (w *walker) object(path string, depth, late int) (fields []field, _ error) {
	for w.decoder.More() {
		token, err := w.decoder.Token()
		if err != nil {
			return nil, err
		}
		key := escape.Line(fmt.Sprintf("%.64s", token))
		inner, err := w.value(path+"."+key, key, depth+1, late)
		if err != nil {
			return nil, err
		}
		fields = append(fields, inner...)
	}
	// An account or a repository is described in full wherever it is named. The rest
	// of that description comes last.
	names := func(f field) bool { return f.path == path+".login" || f.path == path+".full_name" }
	if depth > 0 && slices.ContainsFunc(fields, names) {
		fields = slices.DeleteFunc(fields, func(f field) bool { return !names(f) && (depth > 1 || f.rank > 4) })
		for i := range fields {
			if !names(fields[i]) {
				fields[i].rank += 100
			}
		}
	}
	_, err := w.decoder.Token()
	return fields, err
}

func (w *walker) list(path, key string, depth, late int) (fields []field, err error) {
	count := 0
	for ; err == nil && w.decoder.More(); count++ {
		var inner []field
		if count < maxItems {
			inner, err = w.value(fmt.Sprintf("%s[%d]", path, count), key, depth, late+1+count/2)
		} else {
			err = w.skip()
		}
		fields = append(fields, inner...)
	}
	if err != nil {
		return nil, err
	}
	if count > 2 {
		fields = append(fields, w.field(path, fmt.Sprint(count, " in all"), 2*depth+late-3)...)
	}
	_, err = w.decoder.Token()
	return fields, err
}
