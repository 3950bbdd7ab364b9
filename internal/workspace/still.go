package workspace

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// A backup holds a stage still by two locks, which work between processes too. The one
// on the stage's folder keeps verbs out, and commands from beginning. The one on its
// folder workName tells it when the commands that had begun are over.

// stillPatience is how long a backup waits for those commands.
const stillPatience = 3 * time.Second

// share waits for a shared lock on a folder. One that cannot be opened is in no backup.
func share(path string) (release func()) {
	dir, err := openFolder(path, true)
	if err != nil {
		return func() {}
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(dir.fd, unix.LOCK_SH)
	}
	return dir.unlock
}

func (f *folder) unlock() {
	// Closing would not do, while a child that is being started has a copy.
	_ = unix.Flock(f.fd, unix.LOCK_UN)
	f.close()
}

// Enter waits for a backup to be done with the stage, and keeps the next one waiting.
// It is for those who read a stage that a sandbox has; [Stage.Lock] includes it.
func (s *Stage) Enter() (leave func()) { return share(s.Dir) }

// Work is Enter for a command, which a backup waits for only briefly.
func (s *Stage) Work() (done func()) {
	defer s.Enter()()
	return share(s.path(workName))
}

// seize waits for a folder's lock until ctx ends.
func (f *folder) seize(ctx context.Context, how int) error {
	for {
		if err := unix.Flock(f.fd, how|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// idle reports whether the commands of a stage that was seized came to an end.
func idle(ctx context.Context, stage *folder) bool {
	work, err := stage.sub(workName)
	if work == nil {
		return err == nil
	}
	defer work.unlock()
	ctx, cancel := context.WithTimeout(ctx, stillPatience)
	defer cancel()
	return work.seize(ctx, unix.LOCK_EX) == nil
}
