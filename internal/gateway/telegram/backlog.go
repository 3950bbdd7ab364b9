package telegram

import (
	"fmt"
	"maps"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

const (
	// maxAge outlasts a restart of the machine.
	maxAge = 15 * time.Minute
	// Telegram keeps a message for a day, so an age like this one is a wrong clock's.
	impossibleAge = 30 * 24 * time.Hour
)

// old reports whether a message has waited so long that its sender may no longer mean it.
func (m message) old() bool {
	age := time.Since(m.sent)
	return age > maxAge && age < impossibleAge
}

// refuseOld gives a conversation one notice for all of its backlog.
func (b *bot) refuseOld(m message) {
	b.gate.Refuse(calls.RuleAge, idText(m.sender), fmt.Sprintf("the message is %v old", time.Since(m.sent).Round(time.Minute)))
	maps.DeleteFunc(b.toldOfBacklog, func(_ conversation, told time.Time) bool { return time.Since(told) > time.Minute })
	if _, told := b.toldOfBacklog[m.conversation]; !told {
		b.toldOfBacklog[m.conversation] = time.Now()
		b.notify(m.place, fault.Join(fmt.Sprintf("I was offline, and did not act on your messages from %s on that are over %.0f minutes old",
			m.sent.UTC().Format("2 Jan 15:04 MST"), maxAge.Minutes()), "send again what you still want"))
	}
}
