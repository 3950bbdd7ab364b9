package main

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/config"
	"agent-supervisor/policy"
)

const repository = "../.."

var (
	fenced     = regexp.MustCompile("(?ms)^ *```([a-z]*)\n(.*?)^ *```$")
	inlineCode = regexp.MustCompile("`([^`\n]+)`")
)

// A page of the manual, by its path in the repository.
type page struct{ path, text string }

func (p page) prose() string { return fenced.ReplaceAllString(p.text, "") }

func (p page) blocks(languages ...string) (found []string) {
	for _, block := range fenced.FindAllStringSubmatch(p.text, -1) {
		if slices.Contains(languages, block[1]) {
			found = append(found, block[2])
		}
	}
	return found
}

func (p page) spans() (found []string) {
	for _, span := range inlineCode.FindAllStringSubmatch(p.prose(), -1) {
		found = append(found, span[1])
	}
	return found
}

// anchors names the headings as GitHub does.
func (p page) anchors() (found []string) {
	dropped := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.prose(), -1) {
		found = append(found, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return found
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repository, path))
	if err != nil {
		t.Fatal(err)
	}
	return page{path, string(text)}
}

// readManual returns the README, and then the other pages.
func readManual(t *testing.T) []page {
	t.Helper()
	files, err := filepath.Glob(repository + "/docs/*.md")
	if err != nil || len(files) == 0 {
		t.Fatal("no page was found", err)
	}
	pages := []page{readPage(t, "README.md"), readPage(t, "SECURITY.md")}
	for _, file := range files {
		pages = append(pages, readPage(t, "docs/"+filepath.Base(file)))
	}
	return pages
}

func TestManualLinksResolve(t *testing.T) {
	pages := readManual(t)
	link := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	for _, p := range pages {
		for _, found := range link.FindAllStringSubmatch(p.prose(), -1) {
			target := p.path
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(p.path), found[1])
			}
			if _, err := os.Stat(filepath.Join(repository, target)); err != nil {
				t.Errorf("%s: %v", p.path, err)
			} else if found[2] != "" && !slices.Contains(readPage(t, target).anchors(), found[2]) {
				t.Errorf("%s: %s has no heading #%s", p.path, target, found[2])
			}
		}
	}
	for _, p := range pages[1:] {
		if !strings.Contains(pages[0].text, "]("+p.path+")") {
			t.Errorf("the README does not list %s", p.path)
		}
	}
}

// Each TOML block loads by itself: as a policy if it has a version, else as a
// configuration. One that starts with "# NAME.toml" is that file for its page.
func TestManualTOMLLoads(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	t.Setenv("HOME", "/home/reader")
	named, isPolicy := regexp.MustCompile(`^ *# (\S+\.toml)\n`), regexp.MustCompile(`(?m)^ *version = `)
	loaded := 0
	for _, p := range readManual(t) {
		files := map[string][]byte{"/manual/company.pem": authority}
		for _, block := range p.blocks("toml") {
			if name := named.FindStringSubmatch(block); name != nil {
				files["/manual/"+name[1]] = []byte(block)
			}
		}
		for _, block := range p.blocks("toml") {
			const path = "/manual/example.toml"
			files[path] = []byte(block)
			var err error
			if isPolicy.MatchString(block) {
				_, err = policy.Load(path, func(name string) ([]byte, error) { return files[name], nil })
			} else {
				_, err = config.Restore(path, files)
			}
			if loaded++; err != nil {
				t.Errorf("%s: %v\n%s", p.path, err, block)
			}
		}
	}
	if loaded == 0 {
		t.Error("no example was found")
	}
}

func TestManualNamesEveryKey(t *testing.T) {
	var code strings.Builder
	for _, p := range readManual(t) {
		fmt.Fprintln(&code, p.spans(), p.blocks("toml"))
	}
	words := regexp.MustCompile(`\w+`).FindAllString(code.String(), -1)
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
				if key == "-" || !field.IsExported() {
					continue
				}
				if key != "" && !slices.Contains(words, key) {
					t.Errorf("no page names the key %s of %v", key, typ)
				}
				visit(field.Type)
			}
		}
	}
	visit(reflect.TypeFor[config.Config]())
}

// checkUsage checks the verbs and flags in what follows "supervisor ", which may have placeholders.
func checkUsage(line string) error {
	line = regexp.MustCompile(`'[^']*'|"[^"]*"`).ReplaceAllString(line, "TEXT")
	line = regexp.MustCompile(` (--|\||#|&&?|>>?)( .*|$)|;.*`).ReplaceAllString(line, "")
	words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" []()", r) })
	verb, rest, err := newRootCommand(&app{}).Find(words)
	if err != nil {
		return err
	}
	if verb.HasSubCommands() && len(rest) > 0 && regexp.MustCompile(`^[a-z]`).MatchString(rest[0]) {
		return fmt.Errorf("%s has no verb %q", verb.Name(), rest[0])
	}
	verb.InitDefaultHelpFlag()
	verb.InitDefaultVersionFlag()
	verb.Flags().AddFlagSet(verb.InheritedFlags())
	for _, word := range rest {
		word, _, _ = strings.Cut(word, "=")
		name, long := strings.CutPrefix(word, "--")
		if long && verb.Flags().Lookup(name) == nil || !long && len(word) == 2 && word[0] == '-' && verb.Flags().ShorthandLookup(word[1:]) == nil {
			return fmt.Errorf("%s has no flag %s", verb.Name(), word)
		}
	}
	return nil
}

func TestManualUsesRealVerbsAndFlags(t *testing.T) {
	for line, valid := range map[string]bool{
		"audit list -n 3 --json | jq --raw": true, "exec --here -- make --keep-going": true,
		"audits": false, "audit lists": false, "audit list --lest 3": false, "ps -x": false,
	} {
		if err := checkUsage(line); (err == nil) != valid {
			t.Fatalf("%s: %v", line, err)
		}
	}
	verbs := newRootCommand(&app{}).Commands()
	invocation := regexp.MustCompile(`(?m)(?:^ *|\$ |\$\(|\| |&& |sudo |exec )supervisor (.*)`)
	checked := 0
	for _, p := range readManual(t) {
		code := p.blocks("sh", "console")
		for _, span := range p.spans() {
			// Prose leaves the program's name out, as in `workspace apply --here`. ps and cp may be the system's.
			first, _, _ := strings.Cut(span, " ")
			if !strings.Contains(span, " = ") && first != "ps" && first != "cp" &&
				slices.ContainsFunc(verbs, func(verb *cobra.Command) bool { return verb.Name() == first }) {
				span = "supervisor " + span
			}
			code = append(code, span)
		}
		for _, found := range invocation.FindAllStringSubmatch(strings.Join(code, "\n"), -1) {
			checked++
			if err := checkUsage(found[1]); err != nil {
				t.Errorf("%s: supervisor %s: %v", p.path, found[1], err)
			}
		}
	}
	if checked == 0 {
		t.Error("no command was found")
	}
}

func TestManualNamesRealMakeTargets(t *testing.T) {
	makefile := readPage(t, "Makefile").text
	for _, p := range readManual(t) {
		for _, found := range regexp.MustCompile(`\bmake (test-[a-z0-9-]+)`).FindAllStringSubmatch(p.text, -1) {
			if !strings.Contains(makefile, "\n"+found[1]+":") {
				t.Errorf("%s: the Makefile has no target %s", p.path, found[1])
			}
		}
	}
}
