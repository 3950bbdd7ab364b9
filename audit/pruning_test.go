package audit

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"
)

func TestCheckpointsThatRetentionOutlived(t *testing.T) {
	// build returns a log of which two checkpoints were kept, before and after prune.
	build := func(t *testing.T, prune func(dir string)) (dir string, old, recent Checkpoint) {
		dir = t.TempDir()
		write(t, dir, Options{SegmentSize: 1}, aged(denials(2), 48*time.Hour)...)
		old, err := LatestCheckpoint(dir)
		check(t, err)
		write(t, dir, Options{SegmentSize: 1}, append(aged(denials(1), 48*time.Hour), denial("young"))...)
		prune(dir)
		recent, err = LatestCheckpoint(dir)
		check(t, err)
		return dir, old, recent
	}
	given := func(kept ...Checkpoint) VerifyOptions { return VerifyOptions{Checkpoints: kept} }
	dir, old, recent := build(t, func(dir string) { write(t, dir, Options{Retention: 24 * time.Hour}, denial("new")) })

	report, err := Verify(dir, given(recent, old))
	check(t, err)
	if p := report.Pruning; report.Problem != nil || p == nil || !p.Vouched || !slices.Equal(p.Checkpoints, []uint64{2}) ||
		p.Reason != "records 1 to 3 were older than the retention of 24h0m0s" {
		t.Errorf("an honest log gives %+v, with %+v", report, p)
	}
	if e, err := ReadExtent(dir); err != nil || e.First != 4 || e.Pruned != 3 || e.Last != report.Last || e.Begins.IsZero() {
		t.Errorf("its extent is %+v, %v", e, err)
	}
	wantProblem(t, dir, given(old), 0, "it takes a later checkpoint")

	// signAs signs with the log's own key.
	signAs := func(dir, file, title string, at link) Checkpoint {
		c, err := (&Log{dir: dir}).sign(file, title, at)
		check(t, err)
		return c
	}
	wantProblem(t, dir, given(signAs(dir, "other", checkpointTitle, link{seq: 3, hash: digestOf(nil)}), recent), 3, "rewritten")

	dir, foreign, _ := build(t, func(dir string) { write(t, dir, Options{Retention: 24 * time.Hour}, denial("new")) })
	latest, err := LatestCheckpoint(dir)
	check(t, err)
	wantProblem(t, dir, given(old, foreign, latest), 0, "not signed")

	dir, old, recent = build(t, func(dir string) {
		third := read(t, dir, Filter{After: 2})[0]
		signAs(dir, startFile, startTitle, link{seq: 3, hash: digest([]byte(third.Hash))})
		check(t, errors.Join(os.Remove(segmentAt(dir, 1).path), os.Remove(segmentAt(dir, 2).path), os.Remove(segmentAt(dir, 3).path)))
	})
	wantProblem(t, dir, given(old, recent), 2, "no pruned record accounts for it")
}

func TestACutByTheKeysHolderIsNotTakenForRetention(t *testing.T) {
	// cut removes three new records, of which the last two had checkpoints, and blames a retention.
	cut := func(retention string, claimed time.Time) (dir string, kept []Checkpoint) {
		dir = t.TempDir()
		keep := func(records ...Record) {
			write(t, dir, Options{SegmentSize: 1}, records...)
			c, err := LatestCheckpoint(dir)
			check(t, err)
			kept = append(kept, c)
		}
		keep(denials(2)...)
		keep(denial("evidence"))
		keep(Record{Event: EventPruned, Time: claimed, Reason: "records 1 to 3 were older than the retention of " + retention})
		_, err := (&Log{dir: dir}).sign(startFile, startTitle, kept[1].link())
		check(t, errors.Join(err, os.Remove(segmentAt(dir, 1).path), os.Remove(segmentAt(dir, 2).path), os.Remove(segmentAt(dir, 3).path)))
		return dir, kept
	}
	for _, c := range []struct {
		retention string
		claimed   time.Time
		early     bool
	}{{"1ns", time.Time{}, false}, {"24h0m0s", time.Time{}, true}, {"24h0m0s", time.Now().Add(48 * time.Hour), true}} {
		dir, kept := cut(c.retention, c.claimed)
		wantProblem(t, dir, VerifyOptions{Checkpoints: kept[:2]}, 0, "it takes a later checkpoint")
		report, err := Verify(dir, VerifyOptions{Checkpoints: kept})
		if err != nil || report.Problem != nil || report.Pruning == nil || report.Pruning.Early != c.early {
			t.Errorf("%+v gives %+v with %+v, %v", c, report, report.Pruning, err)
		}
	}
}

func TestSigningDoesNotWaitForTheIntervalAlone(t *testing.T) {
	dir, o := t.TempDir(), Options{CheckpointInterval: time.Hour}
	signedTo := func(seq uint64) func() bool {
		return func() bool { c, _ := LatestCheckpoint(dir); return c.Seq == seq }
	}
	first := open(t, dir, o)
	for range checkpointRecords {
		check(t, first.AppendUnsynced(denial("x")))
	}
	eventually(t, "signing by count", signedTo(checkpointRecords))

	// The first writer leaves a record unsigned, as if it had been killed.
	check(t, first.Append(denial("unsigned")))
	check(t, open(t, dir, o).Append(denial("next")))
	eventually(t, "signing what was left", signedTo(checkpointRecords+2))
	sound(t, dir)
}

func TestFollowNoticesAReplacedLog(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, Options{}, denials(2)...)
	for r, err := range Follow(t.Context(), dir, Filter{}) {
		if err != nil {
			return
		}
		if r.Seq == 2 {
			check(t, os.RemoveAll(dir))
			write(t, dir, Options{}, denial("new"))
		}
	}
	t.Error("following ended without an error")
}
