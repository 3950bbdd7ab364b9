package policy

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/google/shlex"
)

const (
	maxBytes  = 64 << 10
	maxWords  = 4096
	maxStages = 32

	// space is dropped from both ends of a line.
	space = " \t\r\n\v\f"
)

// A syntaxError is a reason for refusal, written for the model that is to
// correct itself.
type syntaxError string

func (e syntaxError) Error() string { return string(e) }

const (
	errEmpty        syntaxError = "the command is empty; give a program and its arguments"
	errTooLong      syntaxError = "the command is longer than 64 KiB; split the work into shorter commands"
	errTooManyWords syntaxError = "the command has more than 4096 words; split the work into shorter commands"
	errTooManyPipes syntaxError = "the pipeline has more than 32 parts; use fewer"
	errNUL          syntaxError = "the command contains a NUL byte, which no program can receive; remove it"
	errEncoding     syntaxError = "the command is not valid UTF-8; match such a name with find and a quoted pattern"
	errLines        syntaxError = "the command has more than one line; send one command at a time"
	errChain        syntaxError = "chaining with ;, &&, || or & is not allowed; send one command at a time, and quote the character if it is text"
	errPipe         syntaxError = "pipelines (|) are not allowed by this policy; send one command at a time, and quote the character if it is text"
	errEmptyStage   syntaxError = "a | needs a command on each side; quote the character if it is text"
	errRedirect     syntaxError = "redirection with < or > is not allowed; name input files as arguments, and drop the rest, since stdout and stderr both come back to you"
	errSubstitute   syntaxError = "command substitution with $( ) or backquotes is not allowed; run the inner command first, or use single quotes if it is text"
	errVariable     syntaxError = "variables and other $ expansions are not allowed; write the value itself, or use single quotes if it is text"
	errAssignment   syntaxError = "variable assignment (NAME=value) is not allowed; start with the program's name"
	errParenthesis  syntaxError = "subshells are not allowed; write \\( and \\) to pass parentheses to a program"
	errTilde        syntaxError = "~ is not expanded; give a path from the working directory, or quote it if it is text"
	errQuote        syntaxError = "a quote is not closed; close it, or put a backslash before it"
	errBackslash    syntaxError = "the command ends in a backslash; remove it, or put it in single quotes"
)

// A command is one part of a line.
type command struct {
	words []string
	// patterns has each word as it was quoted: with a backslash before every
	// quoted character that could mean something in a pattern.
	patterns []string
}

// parse splits a line into the words that sh would give, and refuses every line
// for which sh would do more than split and expand patterns.
func parse(line string, pipelines bool) ([]command, error) {
	line = strings.Trim(line, space)
	if len(line) > maxBytes {
		return nil, errTooLong
	}
	if err := checkText(line); err != nil {
		return nil, err
	}
	s := scanner{rest: line, pipelines: pipelines}
	for s.rest != "" {
		if err := s.step(); err != nil {
			return nil, err
		}
	}
	if err := s.endStage(); err != nil {
		return nil, err
	}
	return s.commands, nil
}

func checkText(text string) error {
	if strings.IndexByte(text, 0) >= 0 {
		return errNUL
	}
	if !utf8.ValidString(text) {
		return errEncoding
	}
	return nil
}

// checkWords applies a line's limits to words that did not come from one.
func checkWords(commands []command) error {
	words, size := 0, -1
	for _, c := range commands {
		if len(c.words) == 0 || c.words[0] == "" {
			return errEmpty
		}
		if words += len(c.words); words > maxWords {
			return errTooManyWords
		}
		for _, word := range c.words {
			if size += len(word) + 1; size > maxBytes {
				return errTooLong
			}
			if err := checkText(word); err != nil {
				return err
			}
		}
	}
	return nil
}

// A scanner does what shlex cannot: it knows which characters are quoted. It
// refuses operators, and rewrites the rest so that shlex reads it as sh does.
type scanner struct {
	rest      string
	pipelines bool
	commands  []command
	words     int

	text     strings.Builder // the part so far, for shlex
	patterns []string        // its finished words
	pattern  strings.Builder // the word so far
	inWord   bool
}

func (s *scanner) next() byte {
	c := s.rest[0]
	s.rest = s.rest[1:]
	return c
}

func (s *scanner) step() error {
	if !s.inWord && len(s.patterns) == 0 && startsAssignment(s.rest) {
		return errAssignment
	}
	switch c := s.next(); {
	case c == ' ' || c == '\t':
		return s.endWord()
	case c == '\n' || c == '\r':
		return errLines
	case c == '>' || c == '<' || c == '&' && strings.HasPrefix(s.rest, ">"):
		return errRedirect
	case c == ';' || c == '&' || c == '|' && strings.HasPrefix(s.rest, "|"):
		return errChain
	case c == '(' || c == ')':
		return errParenthesis
	case c == '|':
		return s.pipe()
	case c == '#' && !s.inWord:
		if strings.ContainsAny(s.rest, "\r\n") {
			return errLines
		}
		s.rest = ""
	case c == '~' && !s.inWord:
		return errTilde
	case c == '\\':
		return s.escaped()
	case c == '\'':
		return s.singleQuoted()
	case c == '"':
		return s.doubleQuoted()
	default:
		s.inWord = true
		s.text.WriteByte(c)
		s.pattern.WriteByte(c)
		return s.checkExpansion(c, `'"`)
	}
	return nil
}

// checkExpansion refuses c if it starts an expansion. A "$" that cannot, as in
// grep "end$", is text.
func (s *scanner) checkExpansion(c byte, alsoBefore string) error {
	switch {
	case c == '`' || c == '$' && strings.HasPrefix(s.rest, "("):
		return errSubstitute
	case c != '$' || s.rest == "":
		return nil
	case isNameByte(s.rest[0]) || strings.IndexByte("{[@*#?$!-"+alsoBefore, s.rest[0]) >= 0,
		strings.HasPrefix(s.rest, "\\\n"), strings.HasPrefix(s.rest, "\\\r\n"):
		return errVariable
	}
	return nil
}

// quoted adds one literal byte to the word.
func (s *scanner) quoted(c byte) {
	s.inWord = true
	if c < utf8.RuneSelf {
		s.text.WriteByte('\\')
	}
	s.text.WriteByte(c)
	if strings.IndexByte(`\*?[]!^-`, c) >= 0 {
		s.pattern.WriteByte('\\')
	}
	s.pattern.WriteByte(c)
}

// openQuote starts a word, which stays even if the quotes are empty.
func (s *scanner) openQuote() {
	s.inWord = true
	s.text.WriteString("''")
}

func (s *scanner) escaped() error {
	if s.rest == "" {
		return errBackslash
	}
	if !s.continuation() {
		s.quoted(s.next())
	}
	return nil
}

// continuation skips the line ending after a backslash, if there is one.
func (s *scanner) continuation() bool {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(s.rest, "\r"), "\n")
	if ok {
		s.rest = rest
	}
	return ok
}

func (s *scanner) singleQuoted() error {
	s.openQuote()
	for s.rest != "" {
		c := s.next()
		if c == '\'' {
			return nil
		}
		s.quoted(c)
	}
	return errQuote
}

func (s *scanner) doubleQuoted() error {
	s.openQuote()
	for s.rest != "" {
		switch c := s.next(); {
		case c == '"':
			return nil
		case c == '\\' && s.continuation():
		case c == '\\' && s.rest != "" && strings.IndexByte("$`\"\\", s.rest[0]) >= 0:
			s.quoted(s.next())
		default:
			if err := s.checkExpansion(c, ""); err != nil {
				return err
			}
			s.quoted(c)
		}
	}
	return errQuote
}

func (s *scanner) endWord() error {
	if !s.inWord {
		return nil
	}
	if s.words++; s.words > maxWords {
		return errTooManyWords
	}
	s.patterns = append(s.patterns, s.pattern.String())
	s.pattern.Reset()
	s.text.WriteByte(' ')
	s.inWord = false
	return nil
}

func (s *scanner) pipe() error {
	if !s.pipelines {
		return errPipe
	}
	if strings.HasPrefix(s.rest, "&") {
		return errRedirect
	}
	if len(s.commands)+1 == maxStages {
		return errTooManyPipes
	}
	err := s.endStage()
	if errors.Is(err, errEmpty) {
		return errEmptyStage
	}
	// As in sh, the next part may start on a new line.
	s.rest = strings.TrimLeft(s.rest, " \t\r\n")
	return err
}

func (s *scanner) endStage() error {
	if err := s.endWord(); err != nil {
		return err
	}
	words, err := shlex.Split(s.text.String())
	switch {
	case err != nil || len(words) != len(s.patterns):
		return errors.New("the command cannot be split into words; quote it more simply")
	case len(words) == 0 && len(s.commands) > 0:
		return errEmptyStage
	case len(words) == 0 || words[0] == "":
		return errEmpty
	}
	s.commands = append(s.commands, command{words: words, patterns: s.patterns})
	s.text.Reset()
	s.patterns = nil
	return nil
}

func isNameByte(c byte) bool {
	return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

func startsAssignment(text string) bool {
	n := 0
	for n < len(text) && isNameByte(text[n]) {
		n++
	}
	return n > 0 && text[0] > '9' && (strings.HasPrefix(text[n:], "=") || strings.HasPrefix(text[n:], "+="))
}
