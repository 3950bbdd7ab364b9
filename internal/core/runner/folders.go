package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gitdata"
	"agent-supervisor/internal/workspace"
)

// RemoveFolder removes, in one step, a folder that sandboxes have written.
var RemoveFolder = chore("folder.remove", func(_ context.Context, dir string) (None, error) {
	trash := dir + ".trash"
	err := workspace.RemoveAll(trash) // an earlier try may have left it
	if err == nil {
		err = os.Rename(dir, trash)
	}
	if err == nil {
		err = workspace.RemoveAll(trash)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return None{}, err
})

// An Inbox is the folder of a session's attachments. One that is Kept is made if
// need be, and is removed only when it is empty.
type Inbox struct {
	Dir  string
	Kept bool
}

// OpenInbox reports whether there is an inbox.
var OpenInbox = chore("inbox.open", func(_ context.Context, inbox Inbox) (bool, error) {
	if inbox.Kept {
		return true, os.MkdirAll(inbox.Dir, 0o700)
	}
	_, err := os.Stat(inbox.Dir)
	return !errors.Is(err, fs.ErrNotExist), nil
})

// RemoveInbox removes an inbox.
var RemoveInbox = chore("inbox.remove", func(_ context.Context, inbox Inbox) (None, error) {
	if inbox.Kept {
		return None{}, os.Remove(inbox.Dir)
	}
	return None{}, os.RemoveAll(inbox.Dir)
})

// An Attachment is a file for an inbox. Its name is one plain element of a path.
type Attachment struct {
	Dir, Name string
	Data      []byte
}

const (
	maxInboxBytes = 100 << 20
	maxInboxFiles = 200
)

// Attach stores an attachment, and returns the name that it was given.
var Attach = chore("inbox.attach", func(_ context.Context, a Attachment) (string, error) {
	if err := os.MkdirAll(a.Dir, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(a.Dir)
	if err != nil {
		return "", err
	}
	size, taken := int64(len(a.Data)), map[string]bool{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		taken[entry.Name()] = true
	}
	if len(entries) >= maxInboxFiles || size > maxInboxBytes {
		return "", fault.Errorf("the inbox is full (%d files or %v)", maxInboxFiles, config.Size(maxInboxBytes)).Hint("start a new session")
	}
	name := a.Name
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%d-%s", n, a.Name)
	}
	return name, os.WriteFile(filepath.Join(a.Dir, name), a.Data, 0o400)
})

// A Repository is the git folder of a linked worktree, and what else lies in it.
type Repository struct {
	Dir        workspace.Path
	Neighbours []workspace.Path
}

// FindRepository returns a work tree's repository, if that lies outside it.
var FindRepository = chore("repository.find", func(_ context.Context, worktree workspace.Path) (Repository, error) {
	dir, ok := gitdata.LinkedRepository(string(worktree))
	if !ok || config.Inside(dir, string(worktree)) {
		return Repository{}, nil
	}
	neighbours, err := gitdata.Neighbours(dir, string(worktree))
	return Repository{workspace.Path(dir), convert[workspace.Path](neighbours)}, err
})

func convert[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}
