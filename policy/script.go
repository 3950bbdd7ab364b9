package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	maxCalls   = 1024
	maxNesting = 64

	errTooManyCalls syntaxError = "the line has more than 1024 commands; split the work into shorter lines"
	errTooDeep      syntaxError = "the line nests more than 64 levels deep; write it more simply"
	errCRLF         syntaxError = "the line has Windows line endings (CR LF), which bash takes for part of a word; end lines with LF alone"
)

// openEnd follows what is known of a word whose rest shows only at run time. No
// real word has one.
const openEnd = "\x00"

func isOpen(word string) bool { return strings.HasSuffix(word, openEnd) }

// A script is what can be read from a shell line without running it.
type script struct {
	calls     []call
	functions map[string]bool
	hasBraces bool
}

// A call is one simple command.
type call struct {
	// words are what the program would get. written has, in place of each open
	// one, its text in the line.
	words, written []string
	builtin        bool
	// dir is the folder that it probably runs in, or "" if that is not known.
	dir string
	// pathChanged is whether the line may have set PATH by then.
	pathChanged bool
}

type scriptReader struct {
	script
	line        string
	dir         string
	pathChanged bool
	// leave has, for each node that is being read, what to do after it.
	leave []func()
	depth int
	err   error
}

func readScript(line, dir string) (script, error) {
	if strings.Contains(line, "\r\n") {
		return script{}, errCRLF
	}
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(line), "")
	if err != nil {
		return script{}, fmt.Errorf("the line is not valid bash: %.200q; correct it, or quote what is text", err.Error())
	}
	r := scriptReader{script: script{functions: map[string]bool{}}, line: line, dir: dir}
	syntax.Walk(file, r.visit)
	return r.script, r.err
}

func (r *scriptReader) visit(node syntax.Node) bool {
	if node == nil {
		last := len(r.leave) - 1
		r.leave[last]()
		r.leave = r.leave[:last]
		return true
	}
	dir, depth, subshell := r.dir, r.depth, false
	switch node := node.(type) {
	case *syntax.Subshell, *syntax.CmdSubst, *syntax.ProcSubst:
		r.depth, subshell = depth+1, true
	case *syntax.Block, *syntax.WhileClause, *syntax.ForClause, *syntax.CaseClause, *syntax.IfClause, *syntax.ParamExp, *syntax.ParenArithm:
		r.depth++
	case *syntax.FuncDecl:
		if subshell = true; node.Name != nil {
			r.functions[node.Name.Value] = true
		}
	case *syntax.Assign:
		r.pathChanged = r.pathChanged || node.Name != nil && node.Name.Value == "PATH"
	case *syntax.CallExpr:
		for _, assign := range node.Assigns {
			r.pathChanged = r.pathChanged || assign.Name != nil && assign.Name.Value == "PATH"
		}
		r.call(node.Args)
	}
	if r.depth > maxNesting {
		r.err = errTooDeep
	} else if len(r.calls) > maxCalls {
		r.err = errTooManyCalls
	}
	if r.err != nil {
		return false
	}
	r.leave = append(r.leave, func() {
		if r.depth = depth; subshell {
			r.dir = dir
		}
	})
	return true
}

func (r *scriptReader) call(args []*syntax.Word) {
	c := call{dir: r.dir, pathChanged: r.pathChanged}
	for _, arg := range args {
		word := r.word(arg)
		if c.words = append(c.words, word); isOpen(word) {
			end := min(int(arg.End().Offset()), len(r.line))
			word = strings.ToValidUTF8(r.line[min(int(arg.Pos().Offset()), end):end], "")
		}
		c.written = append(c.written, word)
	}
	executed := false
	for len(c.words) > 1 && !executed && (c.words[0] == "command" || c.words[0] == "exec") && !isOption(c.words[1]) {
		executed = c.words[0] == "exec"
		c.words, c.written = c.words[1:], c.written[1:]
	}
	if len(c.words) == 0 {
		return
	}
	c.builtin = !executed && (hasWord(shellBuiltins, c.words[0]) || hasWord(alsoPrograms, c.words[0]))
	r.calls = append(r.calls, c)
	switch c.words[0] {
	case "cd", "pushd", "popd":
		r.changeDir(c.words[1:])
	case "source", ".", "eval":
		r.pathChanged = true
	}
}

func (r *scriptReader) changeDir(args []string) {
	if len(args) != 1 || isOpen(args[0]) || strings.HasPrefix(args[0], "-") || r.dir == "" && !path.IsAbs(args[0]) {
		r.dir = ""
		return
	}
	r.dir = absoluteFrom(r.dir, args[0])
}

// word returns a word without its quotes or, if it has an expansion, what comes
// before that and openEnd.
func (r *scriptReader) word(word *syntax.Word) string {
	var text strings.Builder
	for i, part := range word.Parts {
		whole := false
		switch part := part.(type) {
		case *syntax.Lit:
			whole = (i > 0 || !strings.HasPrefix(part.Value, "~")) && r.unquoted(&text, part.Value, i < len(word.Parts)-1)
		case *syntax.SglQuoted:
			if whole = !part.Dollar || !strings.Contains(part.Value, `\`); whole {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			whole = !slices.ContainsFunc(part.Parts, func(inner syntax.WordPart) bool { return !doubleQuoted(&text, inner) })
		}
		if !whole {
			return text.String() + openEnd
		}
	}
	return text.String()
}

// unquoted adds literal text up to a pattern or braces, and reports whether it
// had neither. With more set, the word goes on after it.
func (r *scriptReader) unquoted(text *strings.Builder, literal string, more bool) bool {
	lastBracket, lastBrace := strings.LastIndexByte(literal, ']'), strings.LastIndexByte(literal, '}')
	lastList := max(strings.LastIndexByte(literal[:lastBrace+1], ','), strings.LastIndex(literal[:lastBrace+1], ".."))
	r.hasBraces = r.hasBraces || strings.Contains(literal, "{") && (more || lastList > 0)
	for i := 0; i < len(literal); i++ {
		switch c := literal[i]; {
		case c == '\\' && i+1 < len(literal):
			i++
		case c == '*', c == '?', c == '[' && (more || i < lastBracket), c == '{' && (more || i < lastList):
			return false
		}
		text.WriteByte(literal[i])
	}
	return true
}

func doubleQuoted(text *strings.Builder, part syntax.WordPart) bool {
	literal, ok := part.(*syntax.Lit)
	if !ok {
		return false
	}
	for i := 0; i < len(literal.Value); i++ {
		if literal.Value[i] == '\\' && i+1 < len(literal.Value) && strings.IndexByte("$`\"\\", literal.Value[i+1]) >= 0 {
			i++
		}
		text.WriteByte(literal.Value[i])
	}
	return true
}
