package channels

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/botapi"
	"agent-supervisor/tests/internal/harness"
)

const (
	owner, friend, stranger int64 = 11, 22, 33
	group                   int64 = -100
	cursor                        = "▋"
	ownerRoute                    = "[[routes]]\nwhen = { channel = \"telegram\", group = false }\ntools = [\"shell\"]\napprovals = \"owner\"\n"
)

// A phone is a site with a bot.
type phone struct {
	*site
	*botapi.Server
	table string
	seen  map[int64]int // by chat, the posts that next has returned
}

// newPhone serves a bot. more starts inside its table.
func newPhone(t *testing.T, more string) *phone {
	p := &phone{site: newSite(t), Server: botapi.Start(t, 777), seen: map[int64]int{}}
	p.Write("telegram.token", "\ufeff"+p.Token+"\r\n")
	p.table = fmt.Sprintf("[channels.telegram]\napi_url = %q\nallow = [%d, %d]\nowners = [%[2]d]\n", p.URL, owner, friend)
	p.serve(p.table + more)
	return p
}

// next waits for the next post in a chat to be final.
func (p *phone) next(chat int64) botapi.Post {
	p.t.Helper()
	post := p.await(chat, p.seen[chat], func(post botapi.Post) bool { return !strings.Contains(post.Text, cursor) })
	p.seen[chat]++
	return post
}

func (p *phone) await(chat int64, index int, ready func(botapi.Post) bool) (post botapi.Post) {
	p.t.Helper()
	harness.WaitFor(p.t, fmt.Sprintf("post %d in chat %d", index, chat), func() bool {
		posts := p.Posts(chat)
		if len(posts) > index {
			post = posts[index]
		}
		return len(posts) > index && ready(post)
	})
	return post
}

func (p *phone) converse(from int64, text string) string {
	p.t.Helper()
	p.Say(from, text)
	return p.next(from).Text
}

func showing(text string) func(botapi.Post) bool {
	return func(post botapi.Post) bool { return strings.Contains(post.Text, text) }
}

func TestAStrangerGetsOneCode(t *testing.T) {
	p := newPhone(t, "")
	p.Expect("Too Many") // a new bot does not know when the last one posted, and tries again
	p.Send(slices.Repeat([]botapi.Message{{From: stranger, Text: "let me in", Name: fmt.Sprint(owner)}}, 50)...)
	p.Send(botapi.Message{From: 44, Group: group, Text: "@" + botapi.Username + " hello"})
	offer, request := p.next(stranger).Text, p.awaitOne("pairing", "list")
	harness.WantAll(t, offer, request.ID)
	wantEqual(t, "the sender", request.Sender, fmt.Sprint(stranger))
	harness.WantAll(t, p.service.Stderr.String(), "supervisor pairing approve "+request.ID)
	wantEqual(t, "pairings that channels shows", len(p.channel("telegram").Pairings), 1)

	p.restart()
	p.Say(stranger, "/approve "+request.ID)
	p.Say(friend, "/help")
	p.next(friend)
	p.wantModelCalls(0)
	wantEqual(t, "posts to strangers", len(p.Posts(stranger))+len(p.Posts(group)), 1)
	if total, records := p.refusals("gate/sender"); total != 52 || records > 10 {
		t.Errorf("%d refusals in %d records", total, records)
	}

	p.Run("pairing", "approve", request.ID).WantCode(t, 0)
	harness.WantAll(t, p.next(stranger).Text, "paired")
	wantEqual(t, "the answer", p.converse(stranger, "hello"), "re: hello")
	p.Run("pairing", "revoke", request.ID).WantCode(t, 0)
	harness.WantAll(t, p.converse(stranger, "hello"), "pairing code")
	p.Run("pairing", "deny", p.awaitOne("pairing", "list").ID).WantCode(t, 0)
	p.Say(stranger, "again")
	p.converse(friend, "/help")
	wantEqual(t, "posts", len(p.Posts(stranger)), 4)
	p.wantModelCalls(1)
}

func TestACodeExpiresAndIgnoreIsSilent(t *testing.T) {
	p := newPhone(t, "pairing_timeout = \"2s\"\n")
	p.Say(stranger, "hello")
	request := p.awaitOne("pairing", "list")
	p.next(stranger)
	harness.WaitFor(t, "the code to expire", func() bool { return len(p.list("pairing", "list")) == 0 })
	p.Run("pairing", "approve", request.ID).WantError(t, "hint: ")

	p.reload(p.table + "unknown = \"ignore\"\n")
	p.Say(stranger, "hello")
	p.converse(friend, "hello")
	wantEqual(t, "posts", len(p.Posts(stranger)), 1)
}

func TestAFloodMeetsTheRateLimitAndHoldsNobodyUp(t *testing.T) {
	p := newPhone(t, "")
	p.Send(slices.Repeat([]botapi.Message{{From: friend, Text: "flood"}}, 100)...)
	wantEqual(t, "the other's answer", p.converse(owner, "hello"), "re: hello")
	if answered := len(p.Posts(friend)); answered > 20 {
		t.Errorf("the other sender waited for %d posts", answered)
	}
	harness.WantAll(t, p.converse(owner, strings.Repeat("é", 8001)), "8000")
	texts := map[bool]int{}
	for range 21 {
		texts[strings.Contains(p.next(friend).Text, "too many messages")]++
	}
	wantEqual(t, "answers and notices", fmt.Sprint(texts), "map[false:20 true:1]")
	p.wantModelCalls(21)
	state := p.channel("telegram")
	wantEqual(t, "today", fmt.Sprint(state.Address, " ", state.Messages, state.Refusals), "@archive_bot 21 81")
}

func TestGroupsNeedAMentionAndKeepThreadsApart(t *testing.T) {
	const mention = "@" + botapi.Username
	p := newPhone(t, "[[routes]]\nwhen = { channel = \"telegram\", group = true }\ntools = [\"read_file\"]\n")
	for _, text := range []string{"hello", mention + "2 hello", "/new@other_bot", "/new", "mail" + mention} {
		p.Send(botapi.Message{From: friend, Group: group, Topic: 5, Text: text})
	}
	p.Send(botapi.Message{From: friend, Group: group, Text: mention + " hello", Anonymous: true})
	p.Send(botapi.Message{From: friend, Group: group, Topic: 5, Text: "😀 first " + mention})
	first := p.next(group)
	wantEqual(t, "the topic", first.Topic, 5)
	wantEqual(t, "tools", fmt.Sprint(p.lastRequest().ToolNames()), "[read_file]")
	p.wantModelCalls(1)

	for _, c := range []struct {
		botapi.Message
		remembers bool
	}{
		{botapi.Message{From: friend, Group: group, Topic: 5, Text: "again", ReplyTo: &first}, true},
		{botapi.Message{From: owner, Group: group, Topic: 5, Text: mention + " again"}, false},
		{botapi.Message{From: friend, Group: group, Text: "again", ReplyTo: &first}, false},
	} {
		p.Send(c.Message)
		wantEqual(t, "the topic", p.next(group).Topic, c.Topic)
		wantEqual(t, fmt.Sprintf("history for %+v", c.Message), strings.Contains(p.lastRequest().Body, "😀 first"), c.remembers)
	}
	p.converse(friend, "direct")
	wantNone(t, p.lastRequest().Body, "😀 first")

	p.Expect("upgraded")
	p.Send(botapi.Message{From: friend, Group: -7, Text: mention + " moved"})
	p.Upgrade(-7, -1007)
	wantEqual(t, "in the supergroup", p.next(-1007).Text, "re: moved")
}

func TestAnswersStreamAndStop(t *testing.T) {
	p, hold := newPhone(t, ""), make(chan struct{})
	p.model.Script(fake.Reply{Text: "Half <b> ", Hold: hold, More: "& `done`"})
	p.Say(friend, "remember blue")
	p.await(friend, 0, showing("Half <b>"+cursor))
	close(hold)
	post := p.next(friend)
	wantEqual(t, "the text", post.Raw, "Half &lt;b&gt; &amp; <code>done</code>")
	wantEqual(t, "a preview of links", post.LinkPreview, false)

	p.model.Script(fake.Reply{Text: "Never ", Hold: make(chan struct{})})
	p.Say(friend, "go on")
	p.await(friend, 1, showing(cursor))
	harness.WantAll(t, p.lastRequest().Body, "blue")
	harness.WantAll(t, p.converse(friend, "/stop"), "Never", "Stopped")

	p.model.Respond(obey)
	harness.WantAll(t, p.converse(friend, "/new"), "new conversation")
	p.converse(friend, "hello")
	wantNone(t, p.lastRequest().Body, "blue")
}

func TestTheFinalTextGetsThrough(t *testing.T) {
	p := newPhone(t, "")
	code := strings.Repeat("if a < b && 😀 {\n", 400)
	p.model.Script(fake.Say("Here:\n\n```go\n" + code + "```"))
	p.Fail("sendMessage", botapi.TooMany(2), botapi.Error{Code: 502})
	p.Say(friend, "long")
	var whole string
	for part := 1; ; part++ {
		post := p.next(friend)
		var at, of int
		if _, err := fmt.Sscanf(post.Text, "(%d/%d)", &at, &of); err != nil || at != part {
			t.Fatalf("part %d is %.40q", part, post.Text)
		}
		if whole += post.Text; at == of {
			break
		}
	}
	wantEqual(t, "lines", strings.Count(whole, "if a < b && 😀 {"), 400)

	p.model.Script(fake.Say("**bold**"))
	p.Fail("sendMessage", botapi.Error{Code: 400, Description: "Bad Request: can't parse entities"})
	wantEqual(t, "without markup", p.converse(friend, "hello"), "**bold**")
	wantNone(t, p.service.Stderr.String(), p.Token)
}

func TestOwnersApproveWithButtons(t *testing.T) {
	p := newPhone(t, ownerRoute)
	p.Say(owner, "/start")
	p.next(owner)
	p.Say(friend, shell("df -h"))
	prompt := p.next(owner)
	harness.WantAll(t, prompt.Text, "df -h", "/usr/bin/df", fmt.Sprint(friend))
	press := func(from int64, button int) string {
		answer := p.Press(from, prompt, prompt.Buttons[button])
		harness.WaitFor(t, "the press to be answered", func() bool { return answer() != nil })
		return *answer()
	}
	press(friend, 0)
	press(stranger, 0)
	p.awaitOne("approvals", "list")
	harness.WantAll(t, press(owner, 0), "Approved")
	harness.WantAll(t, p.next(friend).Text, "Filesystem")
	harness.WantAll(t, press(owner, 0), "no longer")
	wantEqual(t, "buttons left", len(p.await(owner, 1, showing("Approved")).Buttons), 0)
	started := p.records("telegram", "started")
	wantEqual(t, "who approved", fmt.Sprint(len(started), " ", started[0].Approver), fmt.Sprint("1 telegram:", owner))

	p.Say(friend, shell("echo '<b>\u202egpj'"))
	prompt = p.next(owner)
	harness.WantAll(t, prompt.Text, `<b>\u202egpj`)
	press(owner, 1)
	harness.WantAll(t, p.next(friend).Text, "declined")
	wantEqual(t, "commands run", len(p.records("telegram", "started")), 1)
	harness.WantAll(t, p.Run("audit", "list", "--event", "approval").Stdout,
		fmt.Sprint("approved by telegram:", owner, " via telegram"), fmt.Sprint("denied by telegram:", owner, " via telegram"))
}

func TestAttachmentsAreInTheInbox(t *testing.T) {
	p := newPhone(t, "")
	read := call("read_file", "path", "/inbox/note.txt")
	p.Send(botapi.Message{From: friend, Text: read, File: &botapi.File{Name: "../../note.txt", Data: []byte("buy milk")}})
	harness.WantAll(t, p.next(friend).Text, "buy milk")
	wantNone(t, p.converse(owner, read), "buy milk")
	p.Send(botapi.Message{From: friend, File: &botapi.File{Name: "big", Size: 21 << 20}})
	harness.WantAll(t, p.next(friend).Text, "20MiB")
}

func TestARestartReplaysNothing(t *testing.T) {
	p := newPhone(t, "")
	p.Expect("Too Many") // a new bot does not know when the last one posted, and tries again
	p.converse(friend, "once")
	p.service.Kill()
	p.Repeat(botapi.Message{From: friend, Text: "once"})
	p.service = p.Serve()
	wantEqual(t, "the answer", p.converse(friend, "later"), "re: later")
	harness.WantAll(t, p.lastRequest().Body, "re: once")
	p.wantModelCalls(2)
}

func TestABadTokenAndASecondPollerAreReported(t *testing.T) {
	p := newPhone(t, "")
	p.Expect("Too Many") // a new bot does not know when the last one posted, and tries again
	failing := func(remedy string) {
		harness.WaitFor(t, remedy, func() bool { return strings.Contains(p.channel("telegram").Problem, remedy) })
	}
	p.Fail("getUpdates", botapi.Error{Code: 409, Description: "Conflict: terminated by other getUpdates request"})
	failing("another program")
	p.converse(friend, "hello")

	p.Write("telegram.token", p.Token+"x")
	p.Run("reload").WantCode(t, 0)
	failing("@BotFather")
	p.Write("telegram.token", p.Token)
	p.Run("reload").WantCode(t, 0)
	p.converse(friend, "hello")
	wantNone(t, p.service.Stderr.String()+p.Run("audit", "list", "--json").Stdout, p.Token)
}
