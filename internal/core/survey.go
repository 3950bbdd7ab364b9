package core

import (
	"context"
	"errors"
	"path/filepath"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/workspace"
)

// RunnerUID returns the uid that builds sandboxes. Unless it is root, commands have it too.
func (p *Pipeline) RunnerUID() int { return p.runner.UID() }

// Survey says what that user can do with a path. Deep looks at all beneath it.
func (p *Pipeline) Survey(ctx context.Context, path string, deep bool) (runner.Survey, error) {
	return runner.SurveyPath.Do(ctx, p.runner, runner.SurveyRequest{Path: workspace.Path(path), Deep: deep})
}

// Apart returns a pipeline for another configuration, with the same log and user, no proxy,
// and sessions, stages and homes of its own. remove closes it, and removes those.
func (p *Pipeline) Apart(cfg config.Config) (other *Pipeline, remove func() error) {
	cfg.StateDir = filepath.Join(cfg.StateDir, runner.RunFolder, "apart-"+newID())
	options := p.options
	options.Pooled, options.Egress = false, nil
	other = New(&cfg, options)
	return other, func() error {
		closeErr := other.Close()
		_, err := runner.RemoveFolder.Do(context.Background(), p.runner, cfg.StateDir)
		return errors.Join(closeErr, err)
	}
}
