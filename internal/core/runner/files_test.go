package runner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
)

// inBoth runs a test on a staged sandbox of each runner. Its project has real/file and a hidden .env.
func inBoth(t *testing.T, test func(*testing.T, Box)) {
	for name, r := range map[string]Runner{"local": Local(t.TempDir()), "remote": served(t)} {
		t.Run(name, func(t *testing.T) {
			defer r.Close()
			project := t.TempDir()
			check(t, errors.Join(os.Mkdir(project+"/real", 0o755), os.WriteFile(project+"/real/file", []byte("whole"), 0o750),
				os.WriteFile(project+"/.env", []byte("canary"), 0o644)))
			box, err := r.Start(t.Context(), Plan{Spec: Spec{
				AnyExecutable: true, Workspace: project, Stage: filepath.Join(t.TempDir(), "stage"), Hide: []string{".env"},
				Limits: Limits{Stage: 8 << 20}, ListenPort: 3128,
			}})
			check(t, err)
			test(t, box)
			if text, _ := os.ReadFile(project + "/real/file"); string(text) != "whole" {
				t.Errorf("the real file now holds %.20q", text)
			}
		})
	}
}

func say(t *testing.T, box Box, script string) string {
	t.Helper()
	var out strings.Builder
	command := sh(script)
	command.Stdout, command.Stderr = &out, &out
	_, err := box.Run(t.Context(), command)
	check(t, err)
	return strings.TrimSpace(out.String())
}

func download(t *testing.T, box Box, path string) (string, error) {
	var got strings.Builder
	err := box.Download(t.Context(), path, func(FileInfo) (io.Writer, error) { return &got, nil })
	return got.String(), err
}

func TestAnUploadIsWholeOrAbsent(t *testing.T) {
	inBoth(t, func(t *testing.T, box Box) {
		ctx, broken := t.Context(), errors.New("the client left")
		for want, from := range map[error]io.Reader{
			broken:         io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken)),
			syscall.EDQUOT: io.LimitReader(rand.NewChaCha8([32]byte{}), 9<<20),
		} {
			if _, err := box.Upload(ctx, "real/file", from); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
			if got := say(t, box, "ls -A real; cat real/file"); got != "file\nwhole" {
				t.Errorf("after %v: %.80q", want, got)
			}
		}
		data, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 3<<20+1))
		say(t, box, "ln -s real/file link")
		for path, mode := range map[string]fs.FileMode{"link": 0o750, "/tmp/a/b/odd\xff": 0o644} {
			info, err := box.Upload(ctx, path, bytes.NewReader(data))
			check(t, err)
			if got, err := download(t, box, path); err != nil || got != string(data) || info.Size != int64(len(data)) || info.Mode != mode {
				t.Errorf("%s: %+v, %d bytes, %v", path, info, len(got), err)
			}
		}
		if got := say(t, box, "readlink link; wc -c <real/file"); got != fmt.Sprint("real/file\n", len(data)) {
			t.Errorf("the link was not followed: %q", got)
		}
		for path, want := range map[string]error{"real": syscall.EISDIR, "/usr/new": syscall.EROFS} {
			if _, err := box.Upload(ctx, path, strings.NewReader("x")); !errors.Is(err, want) {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}

func TestFilesShowNoMoreThanACommandSees(t *testing.T) {
	inBoth(t, func(t *testing.T, box Box) {
		say(t, box, "mkfifo /tmp/fifo")
		for _, path := range []string{".env", "/proc/self/environ", "/proc/self/exe", "/proc/1/fd/3", "/proc/self/cwd/real/file", "/tmp/fifo", "/dev/zero", "real"} {
			if got, err := download(t, box, path); err == nil {
				t.Errorf("%s gave %.20q", path, got)
			}
		}
		for _, path := range []string{".env", "/proc/1", "/proc/self/exe", "/proc/self/fd/3"} {
			_, listErr := box.ReadDir(t.Context(), path)
			if info, err := box.Stat(t.Context(), path); err == nil || listErr == nil {
				t.Errorf("%s gave %+v, %v", path, info, listErr)
			}
		}
	})
}

func TestNamesAreMadeMovedAndRemoved(t *testing.T) {
	inBoth(t, func(t *testing.T, box Box) {
		ctx := t.Context()
		_, err := box.Mkdir(ctx, "a/b")
		check(t, err)
		if _, err := box.Mkdir(ctx, "a/b/"); !errors.Is(err, syscall.EEXIST) {
			t.Errorf("a second mkdir: %v", err)
		}
		_, err = box.Rename(ctx, "real", "a/moved")
		check(t, err)
		say(t, box, "ln -s moved a/link; ln -s none a/loose; touch -d @1000 a/moved/file; cd a/b; seq 2500 | xargs touch")
		list, err := box.ReadDir(ctx, "a")
		check(t, err)
		var got []string
		for _, info := range list {
			got = append(got, info.Name+":"+info.Kind+":"+info.Target+":"+info.TargetKind)
		}
		if want := []string{"b:folder::", "link:link:moved:folder", "loose:link:none:", "moved:folder::"}; !slices.Equal(got, want) {
			t.Errorf("listed %q", got)
		}
		if info, err := box.Stat(ctx, "a/link/file"); err != nil || info.Size != 5 || info.Mode != 0o750 || info.ModTime.Unix() != 1000 {
			t.Errorf("%+v, %v", info, err)
		}
		if err := box.Remove(ctx, "a", false); !errors.Is(err, syscall.ENOTEMPTY) {
			t.Errorf("a full folder: %v", err)
		}
		check(t, box.Remove(ctx, "a", true))
		if err := box.Remove(ctx, "a", true); !errors.Is(err, fs.ErrNotExist) || say(t, box, "ls -A") != "" {
			t.Errorf("after the removal: %v", err)
		}
	})
}

func TestAWatchFollowsNewFolders(t *testing.T) {
	inBoth(t, func(t *testing.T, box Box) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		changes, ended := make(chan string, 100), make(chan error, 1)
		go func() {
			ended <- box.Watch(ctx, ".", true, func() { changes <- "ready" }, func(c Change) error { changes <- c.Kind + " " + c.Name; return nil })
		}()
		expect := func(wanted ...string) {
			t.Helper()
			for _, want := range wanted {
				select {
				case got := <-changes:
					if got != want {
						t.Fatalf("got %q, want %q", got, want)
					}
				case err := <-ended:
					t.Fatalf("waiting for %q: %v", want, err)
				}
			}
		}
		expect("ready")
		say(t, box, "echo more >>real/file; mkdir -p new/deep")
		expect("write real/file", "create new", "create new/deep")
		say(t, box, "chmod 600 real/file") // reported once the folders are watched
		expect("chmod real/file")
		_, err := box.Upload(ctx, "new/deep/file", strings.NewReader("text"))
		check(t, err)
		expect("create new/deep/file", "chmod new/deep/file", "write new/deep/file")
		_, err = box.Upload(ctx, "new/deep/file", strings.NewReader("again"))
		check(t, err)
		expect("chmod new/deep/file", "write new/deep/file")
		// No chmod is reported that did not happen.
		say(t, box, "echo >.supervisor-upload-1.new; mv .supervisor-upload-1.new plain")
		expect("create plain", "write plain")
		say(t, box, "mv new/deep/file new/other; rm new/other")
		expect("rename new/deep/file", "create new/other", "remove new/other")
		if cancel(); !errors.Is(<-ended, context.Canceled) {
			t.Error("the watch did not end with its context")
		}
	})
}

// A folder made while its parent is being watched and listed shows in both ways.
func TestAWatchReportsANewFolderOnce(t *testing.T) {
	const trees, width = 5, 200
	inBoth(t, func(t *testing.T, box Box) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ready, ended, last := make(chan struct{}), make(chan error, 1), errors.New("the last change")
		created := map[string]int{}
		go func() {
			ended <- box.Watch(ctx, ".", true, func() { close(ready) }, func(c Change) error {
				if c.Kind != "create" {
					return last
				}
				created[c.Name]++
				return nil
			})
		}()
		select {
		case <-ready:
		case err := <-ended:
			t.Fatal(err)
		}
		const script = `perl -e 'for $t (1..%d) { mkdir $t; mkdir "$t/$_" for 1..%d; select undef, undef, undef, 0.02 }' && chmod 600 real/file && echo made`
		if got := say(t, box, fmt.Sprintf(script, trees, width)); got != "made" {
			t.Fatalf("the command said %q", got)
		}
		if err := <-ended; !errors.Is(err, last) {
			t.Fatal(err)
		}
		for name, times := range created {
			if times != 1 {
				t.Fatalf("%s was reported %d times", name, times)
			}
		}
		if len(created) != trees*(1+width) {
			t.Errorf("%d folders were reported", len(created))
		}
	})
}

func TestDialReachesOnlyTheSandboxsOwnServers(t *testing.T) {
	const server = `use IO::Socket::IP; $s = IO::Socket::IP->new(LocalHost => $ARGV[0], LocalPort => $ARGV[1], Listen => 1) or die; $c = $s->accept; print $c uc join "", <$c>`
	outside, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer outside.Close()
	inBoth(t, func(t *testing.T, box Box) {
		for port, want := range map[int]error{outside.Addr().(*net.TCPAddr).Port: syscall.ECONNREFUSED, 3128: syscall.EADDRINUSE} {
			if _, err := box.Dial(t.Context(), port); !errors.Is(err, want) {
				t.Errorf("port %d: %v", port, err)
			}
		}
		for port, host := range map[int]string{8004: "127.0.0.1", 8006: "::1"} {
			_, err := box.Start(t.Context(), sh(fmt.Sprintf("perl -e '%s' %s %d", server, host, port)))
			check(t, err)
			file, err := box.Dial(t.Context(), port)
			for deadline := time.Now().Add(30 * time.Second); errors.Is(err, syscall.ECONNREFUSED) && time.Now().Before(deadline); {
				time.Sleep(20 * time.Millisecond)
				file, err = box.Dial(t.Context(), port)
			}
			check(t, err)
			conn, err := net.FileConn(file)
			check(t, errors.Join(err, file.Close()))
			_, err = conn.Write([]byte("hello"))
			check(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
			if got, err := io.ReadAll(conn); string(got) != "HELLO" {
				t.Errorf("%s: %q, %v", host, got, err)
			}
			check(t, conn.Close())
		}
	})
}

func TestAFolderIsPackedAndUnpacked(t *testing.T) {
	inBoth(t, func(t *testing.T, box Box) {
		var stream bytes.Buffer
		check(t, box.Pack(t.Context(), "real", &stream))
		if err := box.Unpack(t.Context(), "real", "/tmp/cut", bytes.NewReader(stream.Bytes()[:stream.Len()-1024])); err == nil {
			t.Error("an archive with no end was taken")
		}
		check(t, box.Unpack(t.Context(), "real", "/tmp", &stream))
		if got := say(t, box, "cd /tmp/real; stat -c %a file; cat file"); got != "750\nwhole" {
			t.Errorf("got %q", got)
		}
		if err := box.Pack(t.Context(), "none", io.Discard); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a missing folder: %v", err)
		}
	})
}
