package stricttoml

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A checker walks a document beside the type that is to hold it, and keeps the
// first mismatch. The library's strict mode is not enough: it matches keys in
// any case, and stores `decision = 2` in an integer type without asking that
// type's UnmarshalText.
type checker struct {
	name    string
	parser  unstable.Parser
	err     error
	tooDeep bool
}

// A place is a position in the document and in the target. A nil type stands
// for one that takes anything.
type place struct {
	typ   reflect.Type
	key   string
	at    unstable.Range
	depth int
}

func (c *checker) fail(p place, err error) {
	if c.err == nil {
		line := c.parser.Shape(p.at).Start.Line
		c.err = fmt.Errorf("%s:%d: %w", c.name, line, err)
	}
}

// document leaves syntax errors to the decoder, which meets them too.
func (c *checker) document(data []byte, root reflect.Type) {
	c.parser.Reset(data)
	table := place{typ: root}
	for !c.tooDeep && c.parser.NextExpression() {
		node := c.parser.Expression()
		if node.Kind == unstable.KeyValue {
			c.value(c.descend(table, node), node.Value())
			continue
		}
		table = c.descend(place{typ: root}, node)
		want := describe(table.typ)
		switch {
		case table.typ == nil:
		case node.Kind == unstable.Table && want == wantTables:
			c.fail(table, fault.Errorf("%s is %s", table.key, want).Hintf("write [[%s]]", table.key))
		case node.Kind == unstable.ArrayTable && want == wantTable:
			c.fail(table, fault.Errorf("%s is a single table", table.key).Hintf("write [%s]", table.key))
		case want != wantTable && want != wantTables:
			c.fail(table, fault.Errorf("%s must be %s, not a table", table.key, want).Hint("write it as key = value"))
		}
	}
}

// descend follows the dotted key of node.
func (c *checker) descend(p place, node *unstable.Node) place {
	for parts := node.Key(); parts.Next() && !c.tooDeep; {
		name := string(parts.Node().Data)
		parent := p
		p = c.deeper(place{key: strings.TrimPrefix(p.key+"."+name, "."), at: parts.Node().Raw, depth: p.depth})
		if describe(parent.typ) == wantTables {
			parent.typ = indirect(parent.typ.Elem())
		}
		switch {
		case parent.typ == nil || c.err != nil:
		case describe(parent.typ) != wantTable:
			c.fail(p, fmt.Errorf("%s must be %s, not a table", parent.key, describe(parent.typ)))
		case parent.typ.Kind() == reflect.Map:
			p.typ = indirect(parent.typ.Elem())
		default:
			p.typ = c.field(p, parent.typ, name)
		}
	}
	return p
}

func (c *checker) deeper(p place) place {
	if p.depth++; p.depth > maxDepth {
		c.fail(p, fault.Errorf("nested more than %d levels deep", maxDepth).Hint("check that this is the right file"))
		c.tooDeep = true
	}
	return p
}

func (c *checker) field(p place, table reflect.Type, name string) reflect.Type {
	var valid []string
	for _, f := range reflect.VisibleFields(table) {
		key, _, _ := strings.Cut(f.Tag.Get("toml"), ",")
		if !f.IsExported() || key == "-" || key == "" && f.Anonymous {
			continue
		}
		if key == "" {
			key = strings.ToLower(f.Name)
		}
		if key == name {
			return indirect(f.Type)
		}
		valid = append(valid, key)
	}
	if len(valid) == 0 {
		c.fail(p, fault.Errorf("unknown key %.100q", p.key).Hint("this table takes no keys"))
		return nil
	}
	c.fail(p, fault.Errorf("unknown key %.100q", p.key).
		Hintf("did you mean %q? The keys here are %s", Nearest(name, valid), strings.Join(valid, ", ")))
	return nil
}

func (c *checker) value(p place, node *unstable.Node) {
	if p.typ != nil && !fits(p.typ, node.Kind) {
		c.fail(p, fmt.Errorf("%s must be %s, not %s", p.key, describe(p.typ), describeKind(node.Kind)))
		p.typ = nil
	}
	switch {
	case node.Kind == unstable.InlineTable:
		for pairs := node.Children(); pairs.Next() && !c.tooDeep; {
			c.value(c.descend(p, pairs.Node()), pairs.Node().Value())
		}
	case node.Kind == unstable.Array:
		p = c.deeper(p)
		if p.typ != nil {
			p.typ = indirect(p.typ.Elem())
		}
		for items := node.Children(); items.Next() && !c.tooDeep; {
			if items.Node().Raw.Length > 0 {
				p.at = items.Node().Raw
			}
			c.value(p, items.Node())
		}
	case p.typ != nil && c.err == nil:
		if u, ok := reflect.New(p.typ).Interface().(encoding.TextUnmarshaler); ok {
			if err := u.UnmarshalText(node.Data); err != nil {
				c.fail(p, fmt.Errorf("%s: %w", p.key, err))
			}
		}
	}
}

func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Interface {
		return nil
	}
	return t
}

// What a type takes, in the words of an error.
const (
	wantText   = "text in quotes"
	wantWhole  = "a whole number"
	wantNumber = "a number"
	wantBool   = "true or false"
	wantList   = "a list in [ ]"
	wantTable  = "a table"
	wantTables = "a list of tables"
)

func readsText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func describe(t reflect.Type) string {
	if t == nil {
		return ""
	}
	switch kind := t.Kind(); {
	case kind == reflect.Struct && t.NumField() > 0 && t.Field(0).Tag.Get("toml") != "":
		return wantTable // If it reads text as well, that is a shorthand.
	case kind == reflect.String || readsText(t):
		return wantText
	case kind == reflect.Bool:
		return wantBool
	case kind == reflect.Float32 || kind == reflect.Float64:
		return wantNumber
	case kind == reflect.Struct || kind == reflect.Map:
		return wantTable
	case kind == reflect.Slice && describe(indirect(t.Elem())) == wantTable:
		return wantTables
	case kind == reflect.Slice:
		return wantList
	}
	return wantWhole
}

func describeKind(kind unstable.Kind) string {
	switch kind {
	case unstable.String:
		return wantText
	case unstable.Integer:
		return wantWhole
	case unstable.Float:
		return "a fraction"
	case unstable.Bool:
		return wantBool
	case unstable.Array:
		return wantList
	case unstable.InlineTable:
		return wantTable
	default:
		return "a date or time"
	}
}

func fits(t reflect.Type, kind unstable.Kind) bool {
	switch want := describe(t); {
	case want == wantNumber:
		return kind == unstable.Float || kind == unstable.Integer
	case want == wantTables:
		return kind == unstable.Array
	case readsText(t) && (kind == unstable.String || kind == unstable.Integer && want == wantText):
		return true // UnmarshalText has the last word, on digits too.
	default:
		return want == describeKind(kind)
	}
}

// Nearest returns the member of valid, which must not be empty, that takes the
// fewest edits to reach from word.
func Nearest(word string, valid []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	score := func(s string) int {
		if word != "" && (strings.Contains(s, word) || strings.Contains(word, s)) {
			return min(distance(word, s), 2)
		}
		return distance(word, s)
	}
	return slices.MinFunc(valid, func(a, b string) int { return score(a) - score(b) })
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
