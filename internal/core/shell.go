package core

import (
	"maps"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
)

// launched returns what the sandbox is told to start: for a line that needs a
// shell, that alone.
func launched(verdict policy.Verdict) []policy.Stage {
	if verdict.Shell != nil {
		return []policy.Stage{*verdict.Shell}
	}
	return verdict.Stages
}

// noteCommands puts a verdict's commands in a record, without a shell's builtins.
func noteCommands(r *audit.Record, verdict policy.Verdict) {
	r.Stages, r.Programs = nil, nil
	for i, part := range verdict.Stages {
		if verdict.Shell != nil && verdict.Steps[i].Builtin {
			continue
		}
		r.Stages = append(r.Stages, part.Argv)
		if part.Path != "" {
			r.Programs = append(r.Programs, part.Path)
		}
	}
	if verdict.Shell != nil {
		detail := map[string]string{"shell": verdict.Shell.Path}
		maps.Copy(detail, r.Detail)
		r.Detail = detail
	}
}

// isShellLine reports whether only the record's whole line says what will run.
func isShellLine(r audit.Record) bool {
	_, ok := r.Detail["shell"]
	return ok
}
