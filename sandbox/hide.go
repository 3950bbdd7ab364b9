package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/gitdata"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/sandbox/internal/rootfs"
	"agent-supervisor/sandbox/internal/wire"
)

const (
	// Before each command, so many of the topmost folders are checked for change,
	// and so many of those that lead to something hidden.
	watchedTop, watchedLeading = 32, 1000
	// In a source of no more folders than this, any change has all of them checked.
	smallSource = 10_000
	// This long after all were checked, they are again.
	searchLife = 30 * time.Second
	// copyRoom bounds the memory of a layer's copies of tracked files.
	copyRoom = 8 << 20
	pageSize = 4096
)

// A mask keeps a view's top layer covering what is secret in its source.
type mask struct {
	source secrets.Source // with no patterns if nothing is hidden
	layer  layer

	top      hostFolder
	folders  int
	searched time.Time
	watched  watchList
	owing    bool // the layer was last only added to

	finds     []string
	covers    map[string]cover // for the finds
	doubts    []string
	consulted watchList // what the covers rest on

	warning atomic.Pointer[string]
}

// newMask returns the mask of the layout's source i.
func newMask(spec *Spec, layout *wire.Layout, i, scratch int) *mask {
	source := layout.Sources[i]
	m := &mask{source: secrets.Source{Path: source.Path}, layer: layer{scratch: scratch, dir: rootfs.Mask(i), passages: layout.Passages(i)}}
	for _, other := range layout.Sources {
		m.source.Beside = append(m.source.Beside, other.Path)
	}
	unsearched := slices.ContainsFunc(spec.Unsearched, func(target string) bool { return path.Clean(target) == source.Target })
	// What a person sends is meant to be read.
	if len(spec.Hide) > 0 && source.Target != inbox && !unsearched {
		m.source.Patterns = secrets.Compile(spec.Hide)
	}
	if source.Stage == "" {
		m.source.Strict = secrets.Compile(spec.HideTracked)
	}
	return m
}

// HideWarning says what the latest command was kept from although git may track
// it, so that git there takes it for deleted. It is "" if there is nothing.
func (s *Sandbox) HideWarning() string {
	for _, v := range s.views.list {
		if warning := v.mask.warning.Load(); warning != nil && *warning != "" {
			return *warning
		}
	}
	return ""
}

// A watchList holds the stamps of host paths.
type watchList map[string]stamp

func (w watchList) changed() bool {
	for path, then := range w {
		var stat unix.Stat_t
		_ = unix.Lstat(path, &stat) // what is missing has the zero stamp
		if then != (stamp{stat.Ino, stat.Ctim.Nano()}) {
			return true
		}
	}
	return false
}

// update brings the layer up to date if the host folder may have changed.
func (m *mask) update(alone bool) error {
	if m.source.Patterns == nil {
		return nil
	}
	due, outdated := time.Since(m.searched) > searchLife, m.consulted.changed()
	if !due && !outdated && (!alone || !m.owing) && !m.watched.changed() {
		return nil
	}
	whole := due || m.folders <= smallSource
	if err := searchFolders(&m.top, m.source.Path, m.source.Patterns, whole); err != nil {
		return err
	}
	found := survey{covers: map[string]cover{}}
	if m.folders, _ = found.add(&m.top, append(make([]string, 0, 64), ".")); m.folders > maxFolders {
		return tooManyFolders()
	} else if len(found.finds) > maxFinds {
		return tooManyFinds()
	}
	m.watch(found.covers)
	if whole || outdated || !slices.Equal(found.finds, m.finds) {
		if err := m.judge(found.finds); err != nil {
			return err
		}
	}
	maps.Copy(found.covers, m.covers)
	m.warn(append(found.doubts, m.doubts...))
	if whole {
		m.searched = time.Now()
	}
	if m.owing = !alone; m.owing {
		found.covers = m.layer.plus(found.covers)
	}
	return asHostOwner(func() error { return m.layer.write(found.covers) })
}

// A survey gathers what a search has found, by paths from the source.
type survey struct {
	finds, doubts []string
	covers        map[string]cover // for the folders on the way, and the unlisted
}

// add takes in f, whose path is made of names, and counts the folders in it.
func (s *survey) add(f *hostFolder, names []string) (folders int, covered bool) {
	covered, f.watched = len(f.found) > 0 || f.unlisted || len(names) == 1, false
	for i := range f.below {
		n, leads := s.add(&f.below[i], append(names, f.below[i].name))
		folders, covered = folders+1+n, covered || leads
	}
	if !covered {
		return folders, false
	}
	dir := path.Join(names...)
	for _, name := range f.found {
		s.finds = append(s.finds, path.Join(dir, name))
	}
	if s.covers[dir] = (cover{kind: unix.S_IFDIR, mode: uint32(f.mode), modified: f.modified}); f.unlisted {
		s.covers[dir] = cover{}
		s.doubts = append(s.doubts, fmt.Sprintf("%q (it cannot be listed)", dir))
	}
	return folders, true
}

// watch chooses the folders to check before each command, breadth first.
func (m *mask) watch(leading map[string]cover) {
	type place struct {
		*hostFolder
		path string
	}
	queue, spare := []place{{&m.top, "."}}, watchedLeading
	m.watched = watchList{}
	for i := 0; i < len(queue); i++ {
		f := queue[i]
		f.watched, m.watched[m.source.Path+"/"+f.path] = true, f.stamp
		for j := 0; j < len(f.below) && spare > 0; j++ {
			next := place{&f.below[j], path.Join(f.path, f.below[j].name)}
			if len(queue) < watchedTop {
				queue = append(queue, next)
			} else if _, ok := leading[next.path]; ok {
				queue, spare = append(queue, next), spare-1
			}
		}
	}
}

// judge chooses a cover for each find, and for what a sifted folder holds.
func (m *mask) judge(finds []string) error {
	judge, began, room := m.source.Judge(), time.Now(), copyRoom
	defer judge.Close()
	m.finds, m.covers, m.doubts = finds, map[string]cover{}, nil
	for queue := slices.Clone(finds); len(queue) > 0; queue = queue[1:] {
		if len(m.covers)+len(queue) > maxFinds {
			return tooManyFinds()
		}
		name := queue[0]
		v := judge.Decide(name)
		var c cover
		switch size := (len(v.Content)/pageSize + 1) * pageSize; {
		case v.Kind == secrets.Hidden, v.Kind == secrets.Shown:
		case v.Kind == secrets.Sifted:
			var entries []os.DirEntry
			if entries, v.Doubt = os.ReadDir(m.source.Path + "/" + name); v.Doubt != nil {
				break
			}
			for _, entry := range entries {
				queue = append(queue, name+"/"+entry.Name())
			}
			c = cover{kind: unix.S_IFDIR, mode: uint32(v.Host.Mode().Perm()), modified: v.Host.ModTime().UnixNano()}
		case size <= room:
			// Also where the host's is the same, as a key may be put in it while a command runs.
			c, v.Doubt = copyOf(v)
			room -= size
		case v.Kind == secrets.Tracked:
			continue
		default:
			v.Doubt = fmt.Errorf("copies of tracked files would take more than %d MiB", copyRoom>>20)
		}
		if m.covers[name] = c; v.Doubt != nil {
			m.doubts = append(m.doubts, fmt.Sprintf("%q (%v)", name, v.Doubt))
		}
	}
	m.consulted = watchList{}
	for _, path := range judge.Consulted() {
		var stat unix.Stat_t
		_ = unix.Lstat(path, &stat) // what is missing has the zero stamp
		m.consulted[path] = stampOf(&stat, began)
	}
	return nil
}

// copyOf returns a cover that holds the index's version of a file.
func copyOf(v secrets.Verdict) (cover, error) {
	c := cover{kind: unix.S_IFREG, mode: uint32(v.Entry.Mode) & 0o755, modified: v.Host.ModTime().UnixNano(), content: string(v.Content)}
	switch {
	case v.Entry.Mode == gitdata.ModeLink:
		if c.kind = unix.S_IFLNK; c.content == "" || len(c.content) >= unix.PathMax || strings.ContainsRune(c.content, 0) {
			return cover{}, errors.New("the index has a link that cannot be made")
		}
	case v.Host.Mode().IsRegular():
		c.mode = uint32(v.Host.Mode().Perm())
	}
	return c, nil
}

func (m *mask) warn(doubts []string) {
	warning := ""
	if len(doubts) > 0 {
		warning = doubts[0]
		if len(doubts) > 1 {
			warning += fmt.Sprintf(" and %d more", len(doubts)-1)
		}
		warning = fmt.Sprintf("hidden in %q, so git in the sandbox takes it for deleted if it is tracked: %s", m.source.Path, warning)
	}
	m.warning.Store(&warning)
}
