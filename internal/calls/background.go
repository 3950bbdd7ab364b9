package calls

import (
	"time"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/link"
)

// What a task asks about the background processes of its session.
var (
	StartBackground  = link.Method[For[string], None, Result]{Name: "start background", Limit: large}
	ListBackground   = link.Method[For[None], None, []core.ProcessInfo]{Name: "list background", Limit: large}
	BackgroundOutput = link.Method[For[OutputWanted], None, KeptOutput]{Name: "background output", Limit: large}
	StopBackground   = link.Method[For[string], None, None]{Name: "stop background"}
)

// OutputWanted asks for a process's output, once it goes past Offset or Wait is over.
type OutputWanted struct {
	ID     string
	Offset int64
	Wait   time.Duration
}

// KeptOutput is a process, and all that is kept of its output.
type KeptOutput struct {
	Info   core.ProcessInfo
	Chunks []core.Chunk
}
