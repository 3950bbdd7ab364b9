package telegram

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Telegram delivers an album as one message for each file, and marks none as the last.
const (
	albumPause = time.Second
	maxAlbum   = 10 // as Telegram has it
)

// An openAlbum may get more files.
type openAlbum struct {
	message
	latest time.Time
}

// collect receives a message, or holds it back until its album is whole.
func (b *bot) collect(m message) {
	// An album stays ahead of what its sender says next.
	b.closeAlbums(func(a openAlbum) bool {
		return a.conversation == m.conversation && (a.album != m.album || len(a.files) >= maxAlbum)
	})
	i := slices.IndexFunc(b.albums, func(a openAlbum) bool { return a.conversation == m.conversation })
	switch {
	case m.album == "":
		b.receive(m)
	case i < 0:
		b.albums = append(b.albums, openAlbum{m, time.Now()})
	default:
		a := &b.albums[i]
		a.files, a.text, a.latest = append(a.files, m.files...), strings.TrimSpace(a.text+"\n"+m.text), time.Now()
		a.command, a.addressed, a.forwarded = cmp.Or(a.command, m.command), a.addressed || m.addressed, a.forwarded || m.forwarded
	}
}

// closeAlbums receives those that are whole, each as one message.
func (b *bot) closeAlbums(whole func(openAlbum) bool) {
	b.albums = slices.DeleteFunc(b.albums, func(a openAlbum) bool {
		done := whole(a)
		if done {
			b.receive(a.message)
		}
		return done
	})
}
