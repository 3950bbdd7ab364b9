package channels

import (
	"fmt"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/internal/fakeproxy"
	"agent-supervisor/tests/internal/botapi"
	"agent-supervisor/tests/internal/harness"
)

// The names are known to the company's proxy alone.
func TestTheModelAndTelegramBehindACompanysProxy(t *testing.T) {
	t.Parallel()
	in, model, bot := harness.New(t), fake.Start(t, fake.Say("through the proxy")), botapi.Start(t, 777)
	address := func(url string) string { return strings.Split(url, "/")[2] }
	company := fakeproxy.New(t, map[string]string{"model.invalid:80": address(model.URL), "telegram.invalid:80": address(bot.URL)})
	company.Start()
	in.Write("telegram.token", bot.Token)
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`[model]
url = "http://model.invalid/v1"
[proxy]
url = %q
login_file = "proxy.key"
[channels.telegram]
api_url = "http://telegram.invalid"
allow = [%d]
`, company.URL, owner))

	refused := func() {
		t.Helper()
		out := in.Run("ask", "hello").WantError(t, "refused the login (407", "proxy.login_file")
		if strings.Count(out.Stderr, "hint:") != 1 || strings.Contains(out.Stderr, "canary") {
			t.Errorf("got %s", out)
		}
		harness.WantAll(t, in.Run("doctor").Stdout, "refused the login")
	}
	in.Write("proxy.key", "ana:canary-wrong\n")
	refused()
	in.Write("proxy.key", "\ufeff"+fakeproxy.Login+"\r\n")
	harness.WantAll(t, in.Run("ask", "hello").WantCode(t, 0).Stdout, "through the proxy")

	service := in.Serve()
	harness.WantAll(t, in.Run("ask", "hello").WantCode(t, 0).Stdout, "through the proxy")
	bot.Say(owner, "hello")
	harness.WaitFor(t, "the bot's answer", func() bool { return strings.Contains(fmt.Sprint(bot.Posts(owner)), "through the proxy") })
	in.Write("proxy.key", "ana:canary-wrong\n")
	in.Run("reload").WantCode(t, 0)
	refused()
	all := fmt.Sprint(in.Run("audit", "list", "--json"), model.Requests(), service.Stop())
	if strings.Contains(all, "ana:canary") || strings.Contains(all, fakeproxy.Token()[:12]) {
		t.Errorf("the login is in %s", all)
	}
}
