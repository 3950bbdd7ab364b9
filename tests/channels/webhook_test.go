package channels

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"mime/multipart"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

const hooks = `[channels.webhook]
listen = "127.0.0.1:0"
hooks.other.secret_file = "other.secret"
[channels.webhook.hooks.scan]
secret_file = "scan.secret"
`

func TestAWebhookHasItsOwnSecretAndRoute(t *testing.T) {
	const route = "[[routes]]\nwhen = { channel = \"webhook\", path = \"/hooks/scan\" }\ntools = [\"read_file\"]\n"
	s := newSite(t)
	s.configure(hooks + route + "trust = \"host\"\n")
	s.Run("serve").WantError(t, "only the socket")
	s.configure(hooks + strings.Replace(route, "scan", "scna", 1))
	s.Run("serve").WantError(t, "matches no webhook", "/hooks/scan")

	scan := s.serve(hooks+route).client("webhook", "scan.secret")
	wrong := scan.post("/hooks/other", "hello").want(401).body
	wantEqual(t, "an unknown path", scan.post("/v1/ask", "hello").want(401).body, wrong)
	scan.post("/hooks/scan", "").want(400, "empty")
	scan.post("/hooks/scan", strings.Repeat("x", 8001)).want(413)
	s.wantModelCalls(0)

	scan.post("/hooks/scan", "a page was scanned").want(200, "answered")
	harness.WantAll(t, strings.ToLower(s.lastRequest().Last()), "untrusted", "a page was scanned")
	wantEqual(t, "tools", fmt.Sprint(s.lastRequest().ToolNames()), "[read_file]")

	var form bytes.Buffer
	w := multipart.NewWriter(&form)
	file, err := w.CreateFormFile("document", "page.txt")
	harness.Check(t, err)
	fmt.Fprint(file, "buy milk")
	harness.Check(t, w.Close())
	s.model.Script(fake.Tool("read_file", `{"path":"/inbox/page.txt"}`), fake.Say("done"))
	scan.post("/hooks/scan", form.String(), "Content-Type", w.FormDataContentType()).want(200, "done")
	harness.WantAll(t, s.lastRequest().Last(), "buy milk")
	wantNone(t, s.lastRequest().Body, "a page was scanned")
}

func TestADeliveryRunsOnce(t *testing.T) {
	s := newSite(t).serve(hooks)
	scan := s.client("webhook", "scan.secret")
	s.model.Script(fake.Fail(404, "model not found"), fake.Say("first"), fake.Say("second"))
	scan.post("/hooks/scan", "page").want(500, "failed")
	scan.post("/hooks/scan", "page").want(200, "first")
	s.restart()
	scan = s.client("webhook", "scan.secret")
	scan.post("/hooks/scan", "page").want(200, "first", `"repeated":true`)
	scan.post("/hooks/scan", "page", "Idempotency-Key", "2").want(200, "second")
	scan.post("/hooks/scan", "changed", "Idempotency-Key", "2").want(200, `"repeated":true`)

	mac := hmac.New(sha256.New, []byte(scan.token))
	mac.Write([]byte("signed"))
	signed := func(body, id string) response {
		return scan.with("").post("/hooks/scan", body, "X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)), "X-GitHub-Delivery", id)
	}
	signed("altered", "1").want(401)
	signed("signed", "1").want(200)
	signed("signed", "2").want(200, `"repeated":true`)
	s.wantModelCalls(4)
}

func TestAWebhookAnswersInAChat(t *testing.T) {
	p := newPhone(t, hooks+fmt.Sprintln("reply_chat =", owner))
	p.Open(owner)
	p.model.Script(fake.Say("An invoice."))
	wantNone(t, p.client("webhook", "scan.secret").post("/hooks/scan", "page").want(202).body, "invoice")
	harness.WantAll(t, p.next(owner).Text, "scan", "An invoice.")
}
