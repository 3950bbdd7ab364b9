package channels

import (
	"slices"
	"testing"
	"time"

	"agent-supervisor/tests/internal/botapi"
	"agent-supervisor/tests/internal/harness"
)

func TestAnAlbumIsOneTask(t *testing.T) {
	p := newPhone(t, "")
	part := func(chat int64, album, name, caption string) botapi.Message {
		return botapi.Message{From: friend, Group: chat, Album: album, Text: caption, File: &botapi.File{Name: name, Data: []byte(name)}}
	}
	// Only one part has the caption, and with it the mention. Parts can come in separate polls.
	p.Send(part(group, "1", "a.jpg", ""), part(group, "1", "b.jpg", "@"+botapi.Username+" compare"))
	harness.WaitFor(t, "the next poll", p.Confirmed)
	p.Send(part(group, "1", "c.jpg", ""))
	harness.WantAll(t, p.next(group).Text, "compare", "/inbox/a.jpg", "/inbox/b.jpg", "/inbox/c.jpg")
	p.wantModelCalls(1)

	p.Send(part(0, "2", "d.jpg", ""), part(0, "2", "e.jpg", ""), botapi.Message{From: friend, Text: "and then"})
	harness.WantAll(t, p.next(friend).Text, "d.jpg", "e.jpg")
	harness.WantAll(t, p.next(friend).Text, "and then")
	p.wantModelCalls(3)
}

func TestOldMessagesGetOneNotice(t *testing.T) {
	p := newPhone(t, "")
	p.Send(slices.Repeat([]botapi.Message{{From: friend, Text: "restart it", Age: 3 * time.Hour}}, 30)...)
	harness.WantAll(t, p.next(friend).Text, "offline", "send again")
	p.Send(botapi.Message{From: friend, Text: "during a reboot", Age: 5 * time.Minute})
	wantEqual(t, "the next post", p.next(friend).Text, "re: during a reboot")
	p.wantModelCalls(1)
	p.restart()
	total, _ := p.refusals("gate/age")
	wantEqual(t, "refusals", total, 30)
}

func TestDoctorKnowsPrivacyMode(t *testing.T) {
	p := newPhone(t, "")
	harness.WantAll(t, p.Run("doctor").Stdout, "ok    telegram")
	p.SetPrivacy(true)
	harness.WantAll(t, p.Run("doctor").Stdout, "warn  telegram", "privacy mode", "/setprivacy")
	p.service.Stop().WantCode(t, 0)
	harness.WantAll(t, p.Run("doctor").Stdout, "warn  telegram", "privacy mode")
	p.Write("telegram.token", "777:wrong")
	report := p.Run("doctor").Stdout
	harness.WantAll(t, report, "fail  telegram", "@BotFather")
	wantNone(t, report, "777:wrong")
}
