//go:build network

package network

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const javaClient = `echo 'import java.net.http.*;
class Get {
  public static void main(String[] a) throws Exception {
    var reply = HttpClient.newHttpClient().send(HttpRequest.newBuilder(java.net.URI.create(a[0])).build(), HttpResponse.BodyHandlers.ofString());
    System.out.println(reply.body() + " by " + reply.version());
  }
}' >Get.java; java Get.java https://reg.example.com/x`

const mavenProject = `echo '<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId><packaging>pom</packaging>
<parent><groupId>g</groupId><artifactId>parent</artifactId><version>1</version><relativePath/></parent>
<repositories><repository><id>central</id><url>https://reg.example.com</url></repository></repositories></project>' >pom.xml
mvn -B -q validate; cat ~/.m2/repository/g/parent/1/*.pom`

func TestToolchains(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	goRoot, rust := output(t, exec.Command("go", "env", "GOROOT")), output(t, exec.Command("rustc", "--print", "sysroot"))
	serve(t, in, fmt.Sprintf(`
{ host = "reg.example.com", upstream = %[1]q, ca_file = "ca.pem", methods = ["GET", "HEAD"], paths = ["/**"] },
{ host = "npm.example.com", upstream = %[1]q, ca_file = "ca.pem", methods = ["GET"], paths = ["/@s%%2f*", "/@s/**"] },
`, startRegistry(t, in).Listener.Addr()), goRoot, rust)

	for name, script := range map[string]string{
		"curl":              `curl -sS --http2 -w ' by HTTP/%{http_version}' https://reg.example.com/x | grep HTTP/2`,
		"curl, no variable": `env -i curl -sS https://reg.example.com/x`,
		"wget":              `wget -nv -O- https://reg.example.com/x`,
		"pip":               `python3 -m pip install -q --disable-pip-version-check --target . -i https://reg.example.com/simple hello; python3 hello.py`,
		"uv":                `uv pip install -q --target . --default-index https://reg.example.com/simple hello; python3 hello.py`,
		"httpx":             `python3 -c 'import httpx; print(httpx.get("https://reg.example.com/x").text)'`,
		"npm":               `echo {} >package.json; npm install --no-audit --registry https://npm.example.com @s/x; node node_modules/@s/x`,
		"pnpm":              `echo {} >package.json; pnpm add --registry https://npm.example.com @s/x; node node_modules/@s/x`,
		"node":              `node -e 'fetch("https://reg.example.com/x").then(r => r.text()).then(console.log)'`,
		"java":              javaClient,
		"maven":             mavenProject,
		"go":                `GOPROXY=https://reg.example.com GOSUMDB=off ` + goRoot + `/bin/go mod download example.com/hello@v1.0.0; cat ~/go/pkg/mod/example.com/*/a.go`,
		"cargo": `PATH=` + rust + `/bin:$PATH; export CARGO_REGISTRIES_R_INDEX=sparse+https://reg.example.com/
			cargo init -q --vcs none --name a; cargo add -q --registry r hello; cargo fetch -q; cat ~/.cargo/registry/src/*/hello-1.0.0/src/lib.rs`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got := want(t, in, script, "it arrived"); name == "java" && !strings.Contains(got, "HTTP_2") {
				t.Error(got)
			}
		})
	}
	t.Run("npm, another scope", func(t *testing.T) {
		t.Parallel()
		want(t, in, `npm view --registry https://npm.example.com @t/x`, "403")
	})
	t.Run("own servers", func(t *testing.T) {
		t.Parallel()
		got := want(t, in, `echo own >index.html; python3 -m http.server --bind :: 8000 2>/dev/null >&2 &
			until curl -s localhost:8000 >/dev/null; do sleep 0.1; done
			for host in localhost 127.0.0.1 [::1] 0.0.0.0 $(hostname); do
				url=http://$host:8000/; curl -sS $url; wget -qO- $url
				python3 -c 'import httpx, sys, urllib.request as u; print(httpx.get(sys.argv[1]).text, u.urlopen(sys.argv[1]).read())' $url
				node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $url
			done; kill $!`)
		if strings.Count(got, "own") != 25 {
			t.Error(got)
		}
	})
}

// A Java that a version manager installed has a store of its own, outside /etc.
func TestAJavaOfTheUsers(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	output(t, exec.Command(harness.NeedProgram(t, "jlink"), "--add-modules", "java.net.http,jdk.compiler,jdk.crypto.ec,jdk.zipfs", "--output", in.Path("jdk")))
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits = { timeout = "5m" }
mounts = [{ source = "jdk" }]
env = { PATH = "$DIR/jdk/bin:/usr/bin:/bin" }
egress = [{ host = "reg.example.com", upstream = %q, ca_file = "ca.pem", paths = ["/**"] }]
`, startRegistry(t, in).Listener.Addr()))
	want(t, in, "command -v java; "+javaClient, in.Path("jdk/bin/java"), "it arrived")
}
