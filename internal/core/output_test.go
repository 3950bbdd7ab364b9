package core

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
)

// A reader that is waited for gets every byte in order, however the writes and its
// pauses fall. Another gets a part, and can tell from the offsets which.
func TestOutputReachesItsReaders(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	all := make([]byte, 5*KeptOutput)
	for i := range all {
		all[i] = byte(random.Uint32())
	}
	o := newOutput(t.Context())
	var readers sync.WaitGroup
	for _, waitedFor := range []bool{true, false} {
		readers.Go(func() {
			var at int64
			err := o.follow(t.Context(), 0, waitedFor, func(c Chunk) error {
				if c.Offset < at || waitedFor && c.Offset != at || !bytes.Equal(c.Data, all[c.Offset:c.End()]) {
					return fmt.Errorf("after %d came %d bytes at %d", at, len(c.Data), c.Offset)
				}
				at = c.End()
				runtime.Gosched()
				return nil
			})
			if err != nil || at != int64(len(all)) {
				t.Errorf("waited for: %v; it stopped at %d: %v", waitedFor, at, err)
			}
		})
	}
	for rest := all; len(rest) > 0; {
		n := min(len(rest), 1+random.IntN(1<<random.IntN(17)))
		o.add([]Stream{Stdout, Stderr}[random.IntN(2)], rest[:n], true)
		if rest = rest[n:]; o.size > KeptOutput {
			t.Fatalf("%d bytes are kept", o.size)
		}
	}
	o.close()
	readers.Wait()
}
