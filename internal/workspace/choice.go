package workspace

import (
	"path/filepath"

	"agent-supervisor/internal/fault"
)

// A choice is the set of paths that a person named, each with all beneath it.
type choice map[Path]bool

// choose takes paths that are relative to the workspace, or absolute. None
// means all. Each must have a change.
func (s *Stage) choose(changes []Change, paths []Path) (choice, error) {
	if len(paths) == 0 {
		return choice{top: true}, nil
	}
	changed, chosen := withParents(pathsOf(changes)), choice{}
	for _, given := range paths {
		p := Path(filepath.Clean(string(given)))
		if relative, err := filepath.Rel(string(s.Workspace), string(p)); err == nil {
			p = Path(relative)
		}
		if given == "" || !changed[p] && p != top {
			return nil, fault.Conflict.Of(fault.Errorf("%v has no staged change in %v", given, s.Workspace).
				Hint("give a path relative to that folder, as supervisor workspace diff shows it"))
		}
		chosen[p] = true
	}
	return chosen, nil
}

func (c choice) has(p Path) bool {
	for dir := range p.parents() {
		if c[dir] {
			return true
		}
	}
	return c[p] || c[top]
}

// withFolders tells which changes are chosen, or make a folder that a chosen
// one needs.
func (c choice) withFolders(changes []Change) func(*Change) bool {
	inside, _ := split(changes, func(change *Change) bool { return c.has(change.Path) })
	needed := withParents(pathsOf(inside))
	return func(change *Change) bool { return c.has(change.Path) || needed[change.Path] && change.makesFolder() }
}

func split(changes []Change, is func(*Change) bool) (yes, no []Change) {
	yes = []Change{}
	for i := range changes {
		if is(&changes[i]) {
			yes = append(yes, changes[i])
		} else {
			no = append(no, changes[i])
		}
	}
	return yes, no
}

func pathsOf(changes []Change) []Path {
	paths := make([]Path, len(changes))
	for i := range changes {
		paths[i] = changes[i].Path
	}
	return paths
}

func withParents(paths []Path) map[Path]bool {
	all := map[Path]bool{}
	for _, p := range paths {
		for ; p != top && !all[p]; p = p.parent() {
			all[p] = true
		}
	}
	return all
}
