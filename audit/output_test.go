package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func printed(id string) Record {
	return Record{Event: EventResult, ID: id, OutputBytes: 100, Streams: []Stream{
		{Name: Stdout, Size: 100, Head: []byte(id), Tail: []byte("\xffend"), Omitted: 90},
	}}
}

func outputFiles(t *testing.T, dir string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, outputFolder, "*", "*"))
	check(t, err)
	return files
}

func TestOutputFollowsItsRecordAcrossSegments(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Options{SegmentSize: 1000})
	var writers sync.WaitGroup
	for i := range 24 {
		writers.Go(func() {
			if err := l.AppendUnsynced(printed(fmt.Sprint("c", i))); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	records := read(t, dir, Filter{})
	for _, r := range records {
		streams, err := ReadOutput(dir, r)
		if want := r.ID + "\n[… 90 bytes cut …]\n\xffend"; err != nil || len(streams) != 1 || string(streams[0].Text()) != want {
			t.Errorf("%s has %+v, %v", r.ID, streams, err)
		}
	}
	if files := outputFiles(t, dir); len(records) != 24 || len(files) != 24 {
		t.Errorf("%d records have %d files", len(records), len(files))
	}
}

func TestOutputIsPrunedWithItsRecord(t *testing.T) {
	dir, o := t.TempDir(), Options{Retention: time.Hour, SegmentSize: 1}
	write(t, dir, Options{SegmentSize: 1}, aged([]Record{printed("old"), printed("older")}, 2*time.Hour)...)
	write(t, dir, o, printed("new"))
	if files := outputFiles(t, dir); len(files) != 1 || filepath.Base(files[0]) != "new" {
		t.Errorf("what is left is %v", files)
	}
	_, err := ReadOutput(dir, read(t, dir, Filter{ID: "new"})[0])
	check(t, err)
}

func TestOutputThatWasChangedIsNotShown(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, Options{}, printed("one"))
	r, path := read(t, dir, Filter{})[0], outputFiles(t, dir)[0]
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, []byte(strings.Replace(string(data), "one", "two", 1)), 0o600))
	if _, err := ReadOutput(dir, r); !errors.Is(err, ErrOutputChanged) {
		t.Errorf("after an edit: %v", err)
	}
	check(t, os.Remove(path))
	if _, err := ReadOutput(dir, r); !errors.Is(err, ErrOutputMissing) {
		t.Errorf("after its removal: %v", err)
	}
}

func TestARecordIsWrittenThoughItsOutputCannotBe(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, Options{}, printed("../escapes"))
	check(t, os.WriteFile(filepath.Join(dir, outputFolder), nil, 0o600))
	write(t, dir, Options{}, printed("blocked"))
	records := read(t, dir, Filter{})
	for _, r := range records {
		if r.OutputHash != "" || r.Detail["output_lost"] == "" {
			t.Errorf("the record is %+v", r)
		}
	}
	if len(records) != 2 {
		t.Errorf("there are %d records", len(records))
	}
}

func FuzzDecodeOutput(f *testing.F) {
	data, _ := encodeOutput(printed("id").Streams)
	f.Add(data)
	f.Add(data[:len(data)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		streams, _ := decodeOutput(data)
		size := 0
		for _, s := range streams {
			size += len(s.Head) + len(s.Tail)
		}
		if size > len(data) {
			t.Errorf("%d bytes came out of %d", size, len(data))
		}
	})
}
