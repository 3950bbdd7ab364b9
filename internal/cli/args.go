package cli

import "strings"

// ExecArgs is what a command line of the verb exec says.
type ExecArgs struct {
	Config, Agent, Session, Preset string
	JSON, Here, Yes, Stdin         bool
	// Line is nil if the command is given as Argv.
	Line *string
	Argv []string
}

// ParseExec reads the program's arguments if they are a correct use of exec, with
// each flag written in a usual way. It leaves all else to the full parser.
func ParseExec(args []string) (e ExecArgs, ok bool) {
	inVerb := false
	for len(args) > 0 {
		word := args[0]
		if !inVerb && word == "exec" {
			inVerb, args = true, args[1:]
			continue
		}
		if inVerb && word == "--" {
			args = args[1:]
			break
		}
		if inVerb && !strings.HasPrefix(word, "-") {
			break
		}
		name, value, joined := strings.Cut(word, "=")
		if !inVerb && name != "--config" && name != "--json" || joined && !strings.HasPrefix(name, "--") {
			return e, false
		}
		on, text := e.flag(name)
		switch args = args[1:]; {
		case on != nil && !joined:
			*on = true
		case text != nil && joined:
			*text = value
		case text != nil && len(args) > 0:
			*text, args = args[0], args[1:]
		default:
			return e, false
		}
	}
	e.Argv = args
	return e, inVerb && (e.Line == nil) != (len(args) == 0) && (e.Here || e.Preset == "")
}

// flag returns where a flag's value goes, or two nils.
func (e *ExecArgs) flag(name string) (on *bool, text *string) {
	switch name {
	case "--json":
		on = &e.JSON
	case "--here":
		on = &e.Here
	case "--yes", "-y":
		on = &e.Yes
	case "--stdin", "-i":
		on = &e.Stdin
	case "--config":
		text = &e.Config
	case "--agent":
		text = &e.Agent
	case "--session":
		text = &e.Session
	case "--preset":
		text = &e.Preset
	case "--command", "-c":
		e.Line = new(string)
		text = e.Line
	}
	return on, text
}
