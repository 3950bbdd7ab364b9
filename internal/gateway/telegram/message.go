package telegram

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/PaulSonOfLars/gotgbot/v2"
)

// A place is a chat, or one topic of it.
type place struct{ chat, topic int64 }

// A conversation is what one sender says in one place.
type conversation struct {
	place
	sender int64
}

func (p place) session() string {
	if p.topic != 0 {
		return fmt.Sprintf("chat %d topic %d", p.chat, p.topic)
	}
	return fmt.Sprint("chat ", p.chat)
}

// A message is what the gates and the agent need of one from Telegram.
type message struct {
	conversation
	// name is the sender's own choice, and no identity.
	name  string
	group bool
	// addressed is whether it is meant for this bot.
	addressed bool
	forwarded bool
	// command is a leading "/new" or the like, without the bot's name.
	command string
	text    string
	files   []file
	// album is shared by the messages that were sent as one, each with one of its files.
	album string
	sent  time.Time
}

// normalize leaves sender at 0 unless a person wrote under their own account.
func normalize(m *gotgbot.Message, self *gotgbot.User) message {
	n := message{group: m.Chat.Type != gotgbot.ChatTypePrivate, forwarded: m.ForwardOrigin != nil, text: cmp.Or(m.Text, m.Caption)}
	n.album, n.sent = m.MediaGroupId, time.Unix(m.Date, 0)
	if f := fileOf(m); f != nil {
		n.files = []file{*f}
	}
	if n.chat = m.Chat.Id; m.IsTopicMessage {
		n.topic = m.MessageThreadId
	}
	if m.From != nil && !m.From.IsBot && m.SenderChat == nil {
		n.sender, n.name = m.From.Id, strings.TrimSpace(m.From.FirstName+" "+m.From.LastName)
	}
	// Every message in a topic counts as a reply to the one that opened it.
	reply := m.ReplyToMessage
	n.addressed = !n.group || reply != nil && reply.From != nil && reply.From.Id == self.Id && reply.ForumTopicCreated == nil
	if !n.forwarded {
		n.readEntities(append(m.Entities, m.CaptionEntities...), self)
	}
	return n
}

// readEntities finds the mentions of the bot and a leading command.
func (n *message) readEntities(entities []gotgbot.MessageEntity, self *gotgbot.User) {
	units := utf16.Encode([]rune(n.text))
	for _, e := range entities {
		if e.Offset < 0 || e.Length <= 0 || e.Offset > int64(len(units))-e.Length {
			continue
		}
		before, name, named := strings.Cut(string(utf16.Decode(units[e.Offset:e.Offset+e.Length])), "@")
		mine := named && strings.EqualFold(name, self.Username)
		switch {
		case e.Type == "bot_command" && e.Offset == 0 && named && !mine:
			n.addressed = false
			return
		case e.Type == "bot_command" && e.Offset == 0:
			n.command, n.addressed = strings.ToLower(before), n.addressed || mine
		case e.Type == "mention" && mine, e.Type == "text_mention" && e.User != nil && e.User.Id == self.Id:
			n.addressed = true
			if rest := strings.TrimLeft(string(utf16.Decode(units[e.Length:])), " ,:\n"); e.Offset == 0 && rest != "" {
				n.text = rest
			}
		}
	}
}

func fileOf(m *gotgbot.Message) *file {
	switch {
	case m.Document != nil:
		return &file{m.Document.FileId, m.Document.FileName, m.Document.FileSize}
	case len(m.Photo) > 0:
		largest := m.Photo[len(m.Photo)-1]
		return &file{largest.FileId, "photo.jpg", largest.FileSize}
	case m.Audio != nil:
		return &file{m.Audio.FileId, cmp.Or(m.Audio.FileName, "audio"), m.Audio.FileSize}
	case m.Video != nil:
		return &file{m.Video.FileId, cmp.Or(m.Video.FileName, "video.mp4"), m.Video.FileSize}
	case m.Voice != nil:
		return &file{m.Voice.FileId, "voice.ogg", m.Voice.FileSize}
	}
	return nil
}
