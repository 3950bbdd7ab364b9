//go:build network

package network

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

type files map[string]string

func (f files) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if content, ok := f[r.URL.Path]; ok {
		_, _ = io.WriteString(w, content)
	} else {
		http.NotFound(w, r)
	}
}

func (f files) zip(t *testing.T) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, text := range f {
		w, err := archive.Create(name)
		harness.Check(t, err)
		_, _ = io.WriteString(w, text)
	}
	harness.Check(t, archive.Close())
	return out.String()
}

func (f files) tarball(t *testing.T) string {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for name, text := range f {
		harness.Check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, _ = io.WriteString(archive, text)
	}
	harness.Check(t, archive.Close())
	harness.Check(t, zipped.Close())
	return out.String()
}

// packages holds one for each kind of registry, each of which says "it arrived".
func packages(t *testing.T) files {
	const wheelName = "hello-1.0-py3-none-any.whl"
	wheel := files{
		"hello.py":                     `print("it arrived")`,
		"hello-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: hello\nVersion: 1.0\n",
		"hello-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"hello-1.0.dist-info/RECORD":   "hello.py,,\n",
	}.zip(t)
	npm := files{"package/package.json": `{"name":"@s/x","version":"1.0.0"}`, "package/index.js": `console.log("it arrived")`}.tarball(t)
	crate := files{"hello-1.0.0/Cargo.toml": "[package]\nname='hello'\nversion='1.0.0'\n", "hello-1.0.0/src/lib.rs": "// it arrived"}.tarball(t)
	const module = "module example.com/hello\n"
	const pom = `<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>parent</artifactId>` +
		`<version>1</version><packaging>pom</packaging><description>it arrived</description></project>`
	return files{
		"/x":                  "it arrived",
		"/simple/hello/":      `<!DOCTYPE html><html><a href="/` + wheelName + `">` + wheelName + `</a></html>`,
		"/" + wheelName:       wheel,
		"/@s/x/-/x-1.0.0.tgz": npm,
		"/@s/x": fmt.Sprintf(`{"name":"@s/x","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"@s/x","version":"1.0.0",`+
			`"dist":{"shasum":"%x","tarball":"https://npm.example.com/@s/x/-/x-1.0.0.tgz"}}}}`, sha1.Sum([]byte(npm))),
		"/example.com/hello/@v/v1.0.0.info": `{"Version":"v1.0.0"}`,
		"/example.com/hello/@v/v1.0.0.mod":  module,
		"/example.com/hello/@v/v1.0.0.zip":  files{"example.com/hello@v1.0.0/go.mod": module, "example.com/hello@v1.0.0/a.go": "// it arrived"}.zip(t),
		"/config.json":                      `{"dl":"https://reg.example.com/crates"}`,
		"/he/ll/hello":                      fmt.Sprintf(`{"name":"hello","vers":"1.0.0","deps":[],"features":{},"cksum":"%x"}`, sha256.Sum256([]byte(crate))),
		"/crates/hello/1.0.0/download":      crate,
		"/g/parent/1/parent-1.pom":          pom,
		"/g/parent/1/parent-1.pom.sha1":     fmt.Sprintf("%x", sha1.Sum([]byte(pom))),
	}
}

// startRegistry is example.com and its subdomains, under the authority in ca.pem.
func startRegistry(t *testing.T, in *harness.Install) *httptest.Server {
	server := httptest.NewUnstartedServer(packages(t))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	in.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return server
}
