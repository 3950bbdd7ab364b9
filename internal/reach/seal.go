package reach

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// ErrMoved refuses a path that may not have been the same folder throughout.
var ErrMoved = fault.Conflict.Of(fault.New("the folder, or one above it, changed while the service checked who may use it").Hint("try again"))

// Seal returns a text that is the same later only if the paths led to the same files
// all the while. So what is opened between two seals is what was checked between them.
//
// It holds the change time, which a rename sets, of each step that somebody other than
// root and this process's user could rename.
func Seal(paths []string) (string, error) {
	// A second change within one tick of the kernel's clock would leave the time as it is.
	const tick, tries = 20 * time.Millisecond, 10
	for range tries {
		began := time.Now()
		seal, newest, err := sealNow(paths)
		if err != nil || began.Sub(newest).Abs() > tick {
			return seal, err
		}
		time.Sleep(tick)
	}
	return "", ErrMoved
}

func sealNow(paths []string) (_ string, newest time.Time, _ error) {
	var seal strings.Builder
	for _, path := range paths {
		var holder file
		for _, name := range append(above(path), path) {
			step, err := look(name)
			if err != nil || step.is(unix.S_IFLNK) {
				return "", newest, ErrMoved
			}
			fmt.Fprintln(&seal, step.Dev, step.Ino)
			if shared := holder.Mode&0o022 != 0; !holder.ours() || shared && (holder.Mode&unix.S_ISVTX == 0 || !step.ours()) {
				changed := time.Unix(step.Ctim.Unix())
				if fmt.Fprintln(&seal, changed.UnixNano()); changed.After(newest) {
					newest = changed
				}
			}
			holder = step
		}
	}
	return seal.String(), newest, nil
}

func (f file) ours() bool { return f.Uid == 0 || int(f.Uid) == os.Getuid() }
