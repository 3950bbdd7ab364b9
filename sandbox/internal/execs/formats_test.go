package execs

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The kernel is the reference: echo shows the words that a script's
// interpreter gets.
func TestScriptsAreReadAsTheKernelReadsThem(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	if err := os.Symlink("/bin/echo", dir+"/e"); err != nil {
		t.Fatal(err)
	}
	pieces := []string{" ", " ", "\t", "\n", "\x00", "\r", "a b", strings.Repeat("x", 120), strings.Repeat(" ", 125)}
	some := func(most int) (text string) {
		for range random.IntN(most) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	ran := 0
	for range 300 {
		text := "#!" + some(2) + "e" + some(7)
		if err := os.WriteFile(dir+"/s", []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
		var head [headSize]byte
		copy(head[:], text)
		words := interpreter(head)
		out, err := (&exec.Cmd{Path: "./s", Args: []string{"s"}, Dir: dir}).Output()
		if runs := words != nil && words[0] == "e"; runs != (err == nil) || runs && string(out) != strings.Join(append(words[1:], "./s\n"), " ") {
			t.Errorf("%q: read as %q, and the kernel gave %q, %v", text, words, out, err)
		} else if runs {
			ran++
		}
	}
	if ran < 50 {
		t.Errorf("only %d scripts ran", ran)
	}
}

func TestWhatALoaderRuns(t *testing.T) {
	for line, want := range map[string]string{
		"ld ./a b": "./a: ./a b", "ld --library-path /x --argv0 git --inhibit-cache /a push": "/a: git push",
		"ld": ": ", "ld --list ./a": ": ", "ld --argv0": ": ", "ld git": "refused", "ld --new /a": "refused", "ld --audit /a /b": "refused",
	} {
		name, words, err := loaded(strings.Fields(line))
		if got := name + ": " + strings.Join(words, " "); (err != nil) != (want == "refused") || err == nil && got != want {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func FuzzFormats(f *testing.F) {
	f.Add([]byte("#! /bin/sh -e \n"))
	f.Add([]byte("/proc/self/fd/3/x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var head [headSize]byte
		copy(head[:], data)
		if words := interpreter(head); slices.ContainsFunc(words, func(w string) bool { return strings.Contains(w, "\x00") || !bytes.Contains(data, []byte(w)) }) {
			t.Errorf("%q gave %q", data, words)
		}
		if process, link, rest := splitProc(string(data)); strings.Contains(process+link, ".") || rest != "" && rest[0] != '/' {
			t.Errorf("%q gave %q, %q, %q", data, process, link, rest)
		}
		_, _, _ = loaded(append([]string{"ld"}, strings.Fields(string(data))...))
	})
}
