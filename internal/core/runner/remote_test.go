package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

func TestMain(m *testing.M) {
	Init()
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, serve func(*link.Line)) *Remote {
	line, theirs, err := link.Pair()
	check(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		serve(link.Open(theirs))
	}()
	r := Connect(line, 0)
	t.Cleanup(func() { _ = r.Close(); <-done })
	return r
}

func sh(script string) Command {
	return Command{Programs: []Program{{Path: "/bin/sh", Argv: []string{"sh", "-c", script}}}}
}

func served(t *testing.T) *Remote {
	dir := t.TempDir()
	for _, name := range Folders() {
		check(t, os.Mkdir(dir+"/"+name, 0o700))
	}
	remote := connect(t, func(line *link.Line) { _ = Serve(line) })
	check(t, remote.Open(t.Context(), dir))
	return remote
}

func TestBothRunnersBehaveAlike(t *testing.T) {
	for name, r := range map[string]Runner{"local": Local(t.TempDir()), "remote": served(t)} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			defer r.Close()
			box, err := r.Start(ctx, Plan{Spec: Spec{AnyExecutable: true}})
			check(t, err)
			const odd = "/tmp/odd\xff"
			check(t, box.WriteFile(ctx, odd, []byte("text")))
			matches, globErr := box.Glob(ctx, "/tmp/o*")
			listing, listErr := box.ListFiles(ctx, "/tmp", 0, 10)
			data, size, readErr := box.ReadFile(ctx, odd, 1, 2)
			check(t, errors.Join(globErr, listErr, readErr))
			if len(matches) != 1 || matches[0] != odd || listing.Entries[0].Name != "odd\xff" || string(data) != "ex" || size != 4 {
				t.Errorf("%q, %+v, %q of %d", matches, listing, data, size)
			}
			if _, _, err := box.ReadFile(ctx, "/tmp/none", 0, 1); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a missing file: %v", err)
			}
			if err := box.WriteFile(ctx, "/workspace/file", nil); !errors.Is(err, syscall.EROFS) && !errors.Is(err, fs.ErrPermission) {
				t.Errorf("a read-only folder: %v", err)
			}
			command := sh("true")
			command.Programs = append(command.Programs, Program{Path: "/none", Argv: []string{"none"}})
			_, err = box.Run(ctx, command)
			if missing, ok := errors.AsType[*NotFoundError](err); !ok || missing.Index != 1 {
				t.Errorf("a missing program: %v", err)
			}

			process, err := box.Start(ctx, sh("exec sleep 600"))
			check(t, err)
			if result, err := box.Run(ctx, sh("exit 3")); result.ExitCode != 3 {
				t.Errorf("beside a process: %+v, %v", result, err)
			}
			check(t, process.Signal(syscall.SIGTERM))
			if result, err := process.Wait(); result.ExitCode != 128+int(syscall.SIGTERM) || !errors.Is(process.Signal(syscall.SIGTERM), os.ErrProcessDone) {
				t.Errorf("a signalled process: %+v, %v", result, err)
			}
			check(t, box.Close())
			if _, err := box.Run(ctx, sh("true")); box.Alive() || !errors.Is(err, ErrClosed) {
				t.Errorf("once closed: %v", err)
			}
		})
	}
}

// allButID holds each exec, and then denies id. It allows cat and uname at once, and confirms cat alone.
type allButID struct {
	mu    sync.Mutex
	words map[int][]string
	ended int
}

func (c *allButID) Check(_ context.Context, exec Exec) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.words[exec.ID] = exec.Chain[0].Argv
	if program := exec.Chain[0].Argv[0]; program == "cat" || program == "uname" {
		return Verdict{Allow: true, Confirm: func() error { return map[string]error{"uname": errors.New("unconfirmed")}[program] }}
	}
	return Verdict{Pending: true}
}

func (c *allButID) Await(_ context.Context, id int) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Verdict{Allow: c.words[id][0] != "id", Message: "not that"}
}

func (c *allButID) Ended(ExecEnd) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended++
}

func TestExecsAreCheckedAcrossTheLine(t *testing.T) {
	box, err := served(t).Start(t.Context(), Plan{Spec: Spec{AnyExecutable: true, CheckExecs: true}})
	check(t, err)
	var out strings.Builder
	checker := &allButID{words: map[int][]string{}}
	command := sh("/bin/echo odd\xff; cat; uname; id")
	command.Checker, command.Stdin, command.Stdout, command.Stderr = checker, strings.NewReader("in\n"), &out, &out
	_, err = box.Run(t.Context(), command)
	if err != nil || !strings.HasPrefix(out.String(), "odd\xff\nin\n") || !strings.Contains(out.String(), "not that") ||
		checker.words[2][1] != "odd\xff" || checker.ended != 4 ||
		!strings.Contains(out.String(), "unconfirmed") || strings.Contains(out.String(), "Linux") {
		t.Errorf("output %q, checked %v, %d ended, %v", out.String(), checker.words, checker.ended, err)
	}
	command.Programs = []Program{{Path: "/usr/bin/id", Argv: []string{"id"}}}
	if _, err := box.Run(t.Context(), command); !errors.Is(err, ErrDenied) {
		t.Errorf("a denied first program: %v", err)
	}
}

func TestALyingRunnerIsRefused(t *testing.T) {
	type lie struct {
		output  string
		reply   reply[Result]
		unasked bool
	}
	for name, c := range map[string]lie{
		"nothing":           {output: "\x00\x02\x00hi"},
		"too much output":   {output: "\x00\x05\x00hello"},
		"a third stream":    {output: "\x02\x02\x00hi"},
		"an empty piece":    {output: "\x00\x00\x00"},
		"an exit code":      {reply: reply[Result]{Out: Result{ExitCode: -1}}},
		"a limit":           {reply: reply[Result]{Out: Result{Limit: "\x1b[2J"}}},
		"a call's name":     {reply: reply[Result]{Out: Result{Refused: map[string]int{strings.Repeat("x", 100): 1}}}},
		"another's program": {reply: reply[Result]{Failure: &failure{Text: "missing", Program: new(7)}}},
		"an unasked event":  {unasked: true},
	} {
		r := connect(t, func(line *link.Line) {
			line.Serve(context.Background(), runCall.StreamHandler(func(_ context.Context, request runRequest, emit func(None) error) (boxReply[Result], error) {
				defer closeAll(request.Files.Files...)
				_, err := request.Files.Files[0].WriteString(c.output)
				if c.unasked {
					err = emit(None{})
				}
				return boxReply[Result]{Reply: c.reply}, err
			}))
		})
		var out strings.Builder
		command := sh("")
		command.Stdout, command.MaxOutput = &out, 4
		_, err := (&remoteBox{runner: r}).Run(t.Context(), command)
		if _, named := errors.AsType[*NotFoundError](err); named || (err == nil) != (name == "nothing") || (out.String() == "hi") != (name == "nothing") {
			t.Errorf("lying about %s: output %q, %v", name, out.String(), err)
		}
	}
}

// These types cross the line field by field, so a new field would be dropped unseen.
func TestNoFieldIsLeftBehind(t *testing.T) {
	for kind, carried := range map[reflect.Type]string{
		reflect.TypeFor[Command]():  "Programs Dir Env Stdin Stdout Stderr Timeout MaxOutput Terminal Checker Name",
		reflect.TypeFor[Program]():  "Path Argv",
		reflect.TypeFor[Terminal](): "Rows Cols Resize Type",
		reflect.TypeFor[Exec]():     "ID Parent Dir Chain Refusal",
		reflect.TypeFor[Image]():    "Path File Argv Loaded",
		reflect.TypeFor[Verdict]():  "Allow Pending Message Confirm",
	} {
		for _, field := range reflect.VisibleFields(kind) {
			if !slices.Contains(strings.Fields(carried), field.Name) {
				t.Errorf("%v.%s does not reach a runner in another process", kind, field.Name)
			}
		}
	}
}

func TestAListingHoldsOnlyNames(t *testing.T) {
	for name, valid := range map[string]bool{"file": true, "odd\xff": true, ".": false, "..": false, "": false, "a/b": false, "a\x00": false} {
		r := connect(t, func(line *link.Line) {
			method := link.Method[boxRequest[fileRequest], None, boxReply[[]description]](readDirMethod)
			line.Serve(context.Background(), method.Handler(func(context.Context, boxRequest[fileRequest]) (r boxReply[[]description], err error) {
				entry, err := describe(FileInfo{Name: name, Kind: "folder"}, nil)
				r.Reply.Out = []description{entry}
				return r, err
			}))
		})
		if _, err := (&remoteBox{runner: r}).ReadDir(t.Context(), "."); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestTheRunnerCanAskNothing(t *testing.T) {
	asked := make(chan error, 1)
	connect(t, func(line *link.Line) {
		_, err := pingCall.Call(t.Context(), line, None{})
		asked <- err
	})
	if err := <-asked; fault.KindOf(err) != fault.Forbidden {
		t.Error(err)
	}
}

func TestAStepWaitsForItsLeave(t *testing.T) {
	taken := make(chan int, 4)
	steps := announcedChore("test.steps", func(_ context.Context, _ None, announce func(int) error) (None, error) {
		for step := range 3 {
			if err := announce(step); err != nil {
				return None{}, err
			}
			taken <- step
		}
		return None{}, nil
	})
	full := errors.New("the log is full")
	_, err := steps.DoAnnounced(t.Context(), connect(t, func(line *link.Line) { _ = Serve(line) }), None{}, func(step int) error {
		if step == 1 {
			return full
		}
		return nil
	})
	if !errors.Is(err, full) || len(taken) != 1 {
		t.Errorf("%d steps were taken, %v", len(taken), err)
	}
}
