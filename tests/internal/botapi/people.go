package botapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"time"
)

// A Message is what a person sends.
type Message struct {
	From int64
	// Group is negative, or 0 for the sender's own chat with the bot.
	Group, Topic int64
	// Text is the caption if there is a File.
	Text string
	File *File
	// Name is the sender's first name and username.
	Name string
	// ReplyTo is the bot's post that this answers.
	ReplyTo *Post
	// Origin makes it a forwarded message, and is the type of its origin.
	Origin string
	// Anonymous is an administrator's message under the group's own name.
	Anonymous bool
	// Album is shared by the messages that were sent as one.
	Album string
	// Age is how long the message has waited for a poll.
	Age time.Duration
}

// A File is a document. Size is what the message declares, and may be 0.
type File struct {
	Name string
	Data []byte
	Size int
}

type update struct {
	ID      int64    `json:"update_id"`
	Message *message `json:"message,omitempty"`
	Press   *press   `json:"callback_query,omitempty"`
}

type user struct {
	ID       int64  `json:"id"`
	IsBot    bool   `json:"is_bot"`
	Name     string `json:"first_name"`
	Username string `json:"username,omitempty"`
}

type chatRef struct {
	ID   int64  `json:"id"`
	Type string `json:"type"`
}

type entity struct {
	Type   string `json:"type"`
	Offset int    `json:"offset"`
	Length int    `json:"length"`
}

type message struct {
	ID              int64           `json:"message_id"`
	Date            int64           `json:"date"`
	From            user            `json:"from"`
	Chat            chatRef         `json:"chat"`
	SenderChat      *chatRef        `json:"sender_chat,omitempty"`
	Thread          int64           `json:"message_thread_id,omitempty"`
	InTopic         bool            `json:"is_topic_message,omitempty"`
	ReplyTo         *message        `json:"reply_to_message,omitempty"`
	Text            string          `json:"text,omitempty"`
	Caption         string          `json:"caption,omitempty"`
	Entities        []entity        `json:"entities,omitempty"`
	CaptionEntities []entity        `json:"caption_entities,omitempty"`
	Document        json.RawMessage `json:"document,omitempty"`
	Album           string          `json:"media_group_id,omitempty"`
	Origin          json.RawMessage `json:"forward_origin,omitempty"`
	TopicCreated    json.RawMessage `json:"forum_topic_created,omitempty"`
}

type press struct {
	ID       string   `json:"id"`
	From     user     `json:"from"`
	Message  *message `json:"message"`
	Instance string   `json:"chat_instance"`
	Data     string   `json:"data"`
}

func (s *Server) self() user { return user{s.id, true, "Archive", Username} }

func refTo(chat int64) chatRef {
	if chat < 0 {
		return chatRef{chat, "supergroup"}
	}
	return chatRef{chat, "private"}
}

func (s *Server) asMessage(p Post) *message {
	return &message{ID: p.ID, Date: time.Now().Unix(), From: s.self(), Chat: refTo(p.Chat), Text: p.Text}
}

func (s *Server) push(u update) {
	s.lastID++
	u.ID = s.lastID
	s.updates = append(s.updates, u)
	s.notify()
}

// Open makes a chat one that the bot may write to.
func (s *Server) Open(chat int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open(chat)
}

func (s *Server) open(id int64) *chat {
	s.chats[id] = cmp.Or(s.chats[id], &chat{})
	return s.chats[id]
}

// Upgrade turns a group into a supergroup, which has another id.
func (s *Server) Upgrade(group, to int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open(to)
	s.open(group).movedTo = to
}

// Say sends a direct message to the bot.
func (s *Server) Say(from int64, text string) { s.Send(Message{From: from, Text: text}) }

// Send sends messages to the bot, as one batch.
func (s *Server) Send(messages ...Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		s.push(update{Message: s.compose(m)})
	}
}

func (s *Server) compose(m Message) *message {
	out := &message{
		ID: 1_000_000 + s.lastID, Date: time.Now().Add(-m.Age).Unix(), From: user{ID: m.From, Name: cmp.Or(m.Name, "Test"), Username: m.Name},
		Chat: refTo(cmp.Or(m.Group, m.From)), Text: m.Text, Entities: entitiesOf(m.Text), Album: m.Album,
	}
	c := s.open(out.Chat.ID)
	if m.ReplyTo != nil { // A chain of replies is a thread too, but no topic.
		out.ReplyTo, out.Thread = s.asMessage(*m.ReplyTo), m.ReplyTo.ID
	}
	if m.Topic != 0 {
		opening := s.asMessage(Post{ID: m.Topic, Chat: m.Group})
		opening.TopicCreated = json.RawMessage(`{"name":"topic","icon_color":1}`)
		c.topics, out.Thread, out.InTopic, out.ReplyTo = append(c.topics, m.Topic), m.Topic, true, cmp.Or(out.ReplyTo, opening)
	}
	if m.File != nil {
		id := fmt.Sprint("file", len(s.files))
		s.files[id] = m.File.Data
		out.Document = fmt.Appendf(nil, `{"file_id":%q,"file_unique_id":%[1]q,"file_name":%s,"file_size":%d}`, id, encode(m.File.Name), m.File.Size)
		out.Caption, out.CaptionEntities, out.Text, out.Entities = out.Text, out.Entities, "", nil
	}
	if m.Origin != "" {
		out.Origin = fmt.Appendf(nil, `{"type":%q,"date":1,"sender_user_name":"Somebody"}`, m.Origin)
	}
	if m.Anonymous {
		out.SenderChat = &out.Chat
	}
	return out
}

var entityPattern = regexp.MustCompile(`(?:^|[^\w/])(?:(/\w+(?:@\w+)?)|(@\w+))`)

// entitiesOf marks the commands and mentions, in UTF-16 units.
func entitiesOf(text string) (entities []entity) {
	for _, at := range entityPattern.FindAllStringSubmatchIndex(text, -1) {
		kind, start := "bot_command", at[2]
		if start < 0 {
			kind, start = "mention", at[4]
		}
		entities = append(entities, entity{kind, len(units(text[:start])), at[1] - start})
	}
	return entities
}

// Press presses a button of a post. The function that it returns gives the bot's
// answer, or nil while there is none.
func (s *Server) Press(from int64, p Post, button Button) func() *string {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := fmt.Sprint("press", len(s.presses))
	s.presses[id] = nil
	s.push(update{Press: &press{id, user{ID: from, Name: "Test"}, s.asMessage(p), "1", button.Data}})
	return func() *string {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.presses[id]
	}
}

// Repeat sends a message under the last update's id again, as Telegram does if
// no poll has confirmed it. The bot must not be running.
func (s *Server) Repeat(m Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updates = append(s.updates, update{ID: s.lastID, Message: s.compose(m)})
}
