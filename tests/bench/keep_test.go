//go:build bench

package bench

import "testing"

func TestKeptOutput(t *testing.T) {
	const keeping = "audit.keep_output = \"1MiB\"\n"
	with, without := install(t, keeping), install(t, "")
	with.Serve()
	without.Serve()
	quiet := timed(t, "`true` in a live session, with keep_output", poster(t, with, "s"))
	quietPeer := timed(t, "the same without keep_output", poster(t, without, "s"))
	race(2000, quiet, quietPeer)
	wantRatio(quiet, quietPeer, 1.05)

	// Headers are full of words such as "key", which redaction must look at.
	argv := []string{"exec", "--yes", "--session", "s", "--", "grep", "-r", "-h", "-m", "4000", "", "/usr/include/linux"}
	loud := timed(t, "printing the kernel's headers, with 1 MiB kept", process(with, append([]string{with.Binary}, argv...)...))
	loudPeer := timed(t, "the same with nothing kept", process(without, append([]string{without.Binary}, argv...)...))
	race(100, loud, loudPeer)
	wantRatio(loud, loudPeer, 2)
}
