package workspace

import (
	"fmt"
	"os"
	"testing"
)

// BenchmarkALargeStage has 50,000 new files in 5,500 folders, as a build leaves.
func BenchmarkALargeStage(b *testing.B) {
	dir := b.TempDir()
	s := &Stage{Dir: dir + "/stage", Owner: Owner{Workspace: Path(dir + "/real")}}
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
}
