package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/escape"
)

// A taskView prints a task as it goes: what the model says on standard output,
// and the steps on standard error. All of it is escaped.
type taskView struct {
	hideText bool
	midLine  bool
	stopWait func()
}

func (v *taskView) event(raw json.RawMessage) error {
	var e api.Event
	if err := json.Unmarshal(raw, &e); err != nil {
		return err
	}
	switch e.Kind {
	case api.EventText:
		return v.text(e.Text)
	case api.EventWaiting:
		v.settle()
		v.stopWait = showWait("waiting for " + escape.Line(e.Text))
	case api.EventThinking:
		if !v.midLine {
			v.settle()
			v.stopWait = showWait("thinking")
		}
	case api.EventCalling:
		v.settle()
		fmt.Fprintln(os.Stderr, "→", escape.Line(e.Text))
	case api.EventNotice:
		v.notice(e.Text)
	}
	return nil
}

func (v *taskView) text(text string) error {
	if !v.midLine {
		text = strings.TrimLeft(text, "\n")
	}
	if v.hideText || text == "" {
		return nil
	}
	v.endWait()
	v.midLine = true
	_, err := fmt.Print(escape.Text(strings.ReplaceAll(text, "\r\n", "\n")))
	return err
}

func (v *taskView) notice(text string) {
	v.settle()
	warn(text)
}

// settle leaves the cursor at the start of an empty line.
func (v *taskView) settle() {
	v.endWait()
	if v.midLine {
		v.midLine = false
		fmt.Println()
	}
}

func (v *taskView) endWait() {
	if v.stopWait != nil {
		v.stopWait()
		v.stopWait = nil
	}
}

// showWait shows a wait that lasts over a second, until stop is called. On a
// terminal it counts the seconds and is then rubbed out. In a log it is a line.
func showWait(label string) (stop func()) {
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		live := cli.IsTerminal(os.Stderr)
		for seconds, line := 1, ""; ; seconds++ {
			select {
			case <-stopped:
				if line != "" {
					fmt.Fprintf(os.Stderr, "\r%*s\r", len(line), "")
				}
				return
			case <-ticker.C:
			}
			if !live {
				fmt.Fprintln(os.Stderr, label+"...")
				return
			}
			line = fmt.Sprintf("%.60s... %ds", label, seconds)
			fmt.Fprint(os.Stderr, "\r"+line)
		}
	}()
	return func() {
		close(stopped)
		<-done
	}
}
