package runner

import (
	"context"
	"path/filepath"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/reach"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// A Loan is paths on the host that the service is to use for a peer.
type Loan struct {
	Peer  who.Peer
	Paths []workspace.Path
	// Changes, for CheckWriting, are relative to the first path, and each lies in one of them.
	Changes []workspace.Path
}

// FindLoan reports for each path what reach.Find does.
var FindLoan = chore("loan.find", func(_ context.Context, l Loan) ([]bool, error) {
	found := make([]bool, len(l.Paths))
	for i, path := range l.Paths {
		var err error
		if found[i], err = reach.Find(l.Peer, string(path)); err != nil {
			return nil, err
		}
	}
	return found, nil
})

// SealLoan is reach.Seal.
var SealLoan = chore("loan.seal", func(_ context.Context, l Loan) (string, error) { return reach.Seal(convert[string](l.Paths)) })

// CheckReading is reach.Read for each path.
var CheckReading = chore("loan.read", func(ctx context.Context, l Loan) (None, error) {
	for _, path := range l.Paths {
		if err := reach.Read(ctx, l.Peer, string(path)); err != nil {
			return None{}, err
		}
	}
	return None{}, nil
})

// CheckWriting is reach.Write for each change.
var CheckWriting = chore("loan.write", func(_ context.Context, l Loan) (None, error) {
	for _, change := range l.Changes {
		root := string(l.Paths[0])
		path := filepath.Join(root, string(change))
		if !config.Inside(path, root) {
			root = string(l.Paths[len(l.Paths)-1])
		}
		if err := reach.Write(l.Peer, root, path); err != nil {
			return None{}, err
		}
	}
	return None{}, nil
})
