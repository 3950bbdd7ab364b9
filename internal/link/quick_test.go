package link

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/internal/fault"
)

func TestQuickCallsGetTheirOwnAnswers(t *testing.T) {
	echo := Quick[string, string]{Name: "echo", Limit: 256}
	line := serve(t, echo.Handler(func(_ context.Context, in string) (string, error) {
		if in == "" {
			return "", errors.New("it is empty")
		}
		return in, nil
	}))
	var callers sync.WaitGroup
	for caller := range 2 * maxIdle {
		callers.Go(func() {
			for i := range 8 {
				in := strings.Repeat("x", (caller+i)%5)
				if out, err := echo.Call(line, in); out != in || (err != nil) != (in == "") {
					t.Errorf("%q gave %q, %v", in, out, err)
				}
			}
		})
	}
	callers.Wait()
	liar := Quick[string, string]{Name: echo.Name}
	if _, err := liar.Call(line, strings.Repeat("x", 300)); fault.KindOf(err) != fault.TooLarge {
		t.Errorf("a request over the limit gave %v", err)
	}
	line.Close()
	if _, err := echo.Call(line, "x"); !errors.Is(err, ErrLost) {
		t.Errorf("a closed line gave %v", err)
	}
}
