//go:build race

package sandbox

import (
	"bytes"
	"io"
	"os"
)

// passOnRaces copies what the race detector said in init, where no test can see it.
func passOnRaces(initLog *os.File) {
	text, _ := io.ReadAll(io.NewSectionReader(initLog, 0, 1<<16)) // a failed start may have no log
	if bytes.Contains(text, []byte("WARNING: DATA RACE")) {
		_, _ = os.Stderr.Write(text)
	}
}
