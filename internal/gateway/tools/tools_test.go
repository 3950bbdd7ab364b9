package tools

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"agent-supervisor/internal/calls"
)

func TestPagesOfAFileAddUp(t *testing.T) {
	file := strings.Repeat("añ€😀", 50) + strings.Repeat("a line\n", 30)
	for size := 8; size < 40; size++ {
		var read string
		for offset := 0; offset < len(file); {
			page := filePage([]byte(file[offset:min(offset+size, len(file))]), int64(offset), int64(len(file)))
			_, text, _ := strings.Cut(page.Text, ":\n")
			text, next, more := strings.Cut(text, "\n[continue with offset ")
			read, offset = read+text, len(file)
			if more {
				if _, err := fmt.Sscanf(next, "%d]", &offset); err != nil || text == "" {
					t.Fatalf("page %q: %v", page.Text, err)
				}
			}
		}
		if read != file {
			t.Fatalf("in pages of %d: %q", size, read)
		}
	}
}

func TestBinaryFileIsNamed(t *testing.T) {
	if page := filePage([]byte("\xff\xfeh\x00i\x00"), 0, 6); !page.Failed || !strings.Contains(page.Text, "UTF-16") {
		t.Errorf("got %+v", page)
	}
}

func TestEmptyListingGivesTotals(t *testing.T) {
	if got := listingPage(calls.Listing{Total: 3, Files: 2, Folders: 1}, 9, 100); got != "3 entries: 2 files, 1 folders" {
		t.Errorf("got %q", got)
	}
}

func TestStreamsShareTheRoom(t *testing.T) {
	long := "head" + strings.Repeat("é", 5000) + "tail"
	for _, c := range [][2]string{{long, "oops"}, {"fine", long}, {long, long}, {long, ""}} {
		got := streams(c[0], c[1], 500)
		if n := utf8.RuneCountInString(got); n > 500 || n < 480 {
			t.Errorf("%d characters: %q", n, got)
		}
		stdout, stderr, _ := strings.Cut(got, "stderr:")
		for i, part := range []string{stdout, stderr} {
			if c[i] != "" && (!strings.Contains(part, c[i][:4]) || !strings.Contains(part, c[i][len(c[i])-4:])) {
				t.Errorf("stream %d lost an end: %q", i, got)
			}
		}
	}
}
