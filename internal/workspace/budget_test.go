package workspace

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// A few files with very long paths must not take the memory that many would.
func TestPathsHaveABudgetInBytes(t *testing.T) {
	s := staged(t)
	upper, err := os.OpenRoot(s.path(upperName))
	check(t, err)
	defer upper.Close()
	deep := strings.Repeat(strings.Repeat("d", 255)+"/", 128)
	check(t, upper.MkdirAll(deep, 0o700))
	bottom, err := upper.OpenRoot(deep)
	check(t, err)
	defer bottom.Close()
	for _, c := range []struct {
		files int
		want  error
	}{{10, nil}, {maxPathBytes / len(deep), errTooMany}} {
		for i := range c.files {
			check(t, bottom.WriteFile(fmt.Sprint(i), nil, 0o600))
		}
		all, err := s.openParts()
		check(t, err)
		_, _, err = all.scan(t.Context())
		if all.close(); !errors.Is(err, c.want) {
			t.Errorf("%d files: %.300v", c.files, err)
		}
	}
}
