package sandbox_test

import (
	"context"
	"errors"
	"log"
	"os"

	"agent-supervisor/sandbox"
)

// The program's main must have called sandbox.Init before anything else.
func Example() {
	dir, err := os.MkdirTemp("", "sandboxes")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(printUID(context.Background(), dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	// Output: 1000
}

func printUID(ctx context.Context, runDir string) (err error) {
	manager, err := sandbox.Open(runDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, manager.Close()) }()
	box, err := manager.Start(ctx, sandbox.Spec{Executables: []string{"/usr/bin/id"}})
	if err != nil {
		return err
	}
	id := sandbox.Program{Path: "/usr/bin/id", Argv: []string{"id", "-u"}}
	_, err = box.Run(ctx, sandbox.Command{Programs: []sandbox.Program{id}, Stdout: os.Stdout})
	return err
}
