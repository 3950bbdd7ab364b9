package workspace

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/config"
)

// BenchmarkALargeStage has 50,000 new files in 5,500 folders, as a build leaves.
func BenchmarkALargeStage(b *testing.B) {
	dir := b.TempDir()
	s := &Stage{Dir: dir + "/stage", Hidden: (&config.Agent{}).Hidden(), Owner: Owner{Workspace: Path(dir + "/real")}}
	check(b, os.Mkdir(string(s.Workspace), 0o700))
	for i := range 50_000 {
		in := fmt.Sprintf("%s/node_modules/package%d/lib%d", s.path(upperName), i/100, i/10)
		check(b, os.MkdirAll(in, 0o700))
		check(b, os.WriteFile(fmt.Sprintf("%s/%d.js", in, i), fmt.Appendf(nil, "module.exports = %d\n", i), 0o600))
	}
	b.Run("End", func(b *testing.B) {
		for b.Loop() {
			check(b, s.End())
		}
	})
	b.Run("Diff", func(b *testing.B) {
		for b.Loop() {
			_, err := s.Diff(b.Context(), nil)
			check(b, err)
		}
	})
	// Once it is applied, a rebuild writes over files that the host has.
	b.Run("EndOfARebuild", func(b *testing.B) {
		check(b, os.CopyFS(string(s.Workspace), os.DirFS(s.path(upperName))))
		s.base = bases{}
		check(b, s.End())
		for b.Loop() {
			check(b, s.End())
		}
	})
	b.Run("DiffOfAMove", func(b *testing.B) {
		check(b, os.Rename(s.path(upperName+"/node_modules"), s.path(upperName+"/moved")))
		check(b, unix.Mknod(s.path(upperName+"/node_modules"), unix.S_IFCHR, 0))
		for b.Loop() {
			d, err := s.Diff(b.Context(), nil)
			if check(b, err); d.Summary.Moved != 50_000 {
				b.Fatal(d.Summary)
			}
		}
	})
}
