package workspace

import (
	"path/filepath"
	"strings"

	"agent-supervisor/internal/fault"
)

// RepositoryDir returns the folder that receives the changes to the Repository,
// or "" if there is none. It is laid out like the stage that holds it.
func (s *Stage) RepositoryDir() string {
	if s.Repository == "" {
		return ""
	}
	return s.path(repositoryName)
}

// stages returns s and then the stage of its Repository, if it has one. That one
// keeps its own layers, bases and journals, but has no owner and no review.
func (s *Stage) stages() []*Stage {
	if s.Repository == "" {
		return []*Stage{s}
	}
	if s.linked == nil || s.linked.Workspace != s.Repository {
		s.linked = &Stage{Dir: s.RepositoryDir(), Owner: Owner{Workspace: s.Repository}}
	}
	s.linked.Hidden, s.linked.step = s.Hidden, s.step
	return []*Stage{s, s.linked}
}

// relative names an absolute path as a change does.
func (s *Stage) relative(absolute string) Path {
	p, err := filepath.Rel(string(s.Workspace), absolute)
	if err != nil {
		return Path(absolute)
	}
	return Path(p)
}

// absolute names a path that may be relative to the folder dir.
func (s *Stage) absolute(dir Path, p string) string {
	if filepath.IsAbs(p) {
		return filepath.Clean(p)
	}
	return filepath.Join(string(s.Workspace), string(dir), p)
}

// outside reports whether p is the repository's. No name in a folder is "..", so
// nothing in the workspace can pose as one of those.
func (p Path) outside() bool { return p == ".." || strings.HasPrefix(string(p), "../") }

// A part is the workspace or its repository, with its folders open.
type part struct {
	*Stage
	trees
	// root is the real folder, relative to the workspace.
	root Path
}

// parts has the workspace first.
type parts []*part

func (s *Stage) openParts() (all parts, err error) {
	for _, stage := range s.stages() {
		t, err := stage.open()
		if err != nil {
			all.close()
			return nil, err
		}
		all = append(all, &part{stage, t, s.relative(string(stage.Workspace))})
	}
	if len(all) > 1 && !all[1].root.outside() {
		all.close()
		return nil, fault.Errorf("the repository %v is not outside the workspace", s.Repository).
			Hint("drop the changes with: supervisor workspace discard")
	}
	return all, nil
}

func (all parts) close() {
	for _, p := range all {
		p.close()
	}
}

// of returns the part that holds p, and p's name there. A path that is in none
// gets one with no folders, which reads as empty.
func (all parts) of(p Path) (*part, Path) {
	if !p.outside() {
		return all[0], p
	}
	if inside, ok := p.beneath(all[len(all)-1].root); ok && len(all) > 1 {
		return all[1], inside
	}
	return &part{}, top
}

// within returns those of the paths that are in one part, by their names there.
func (all parts) within(one *part, paths []Path) (found []Path) {
	for _, p := range paths {
		if in, name := all.of(p); in == one {
			found = append(found, name)
		}
	}
	return found
}

// keepOnly removes all but the changes at some paths from the stages.
func (all parts) keepOnly(paths []Path) error {
	for _, p := range all {
		if err := p.keepOnly(p.trees, all.within(p, paths)); err != nil {
			return err
		}
	}
	return all[0].narrowReview(paths)
}
