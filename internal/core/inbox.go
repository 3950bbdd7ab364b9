package core

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// Limits on a session's /inbox.
const (
	MaxAttachment = 20 << 20
	maxInboxBytes = 100 << 20
	maxInboxFiles = 200
)

func (p *Pipeline) inboxDir(s *session) string {
	return filepath.Join(p.Config().StateDir, "inbox", s.folder)
}

// openInbox returns the folder to show at /inbox, or "" for none. A Telegram
// session has one from the start, so that an attachment does not cost it /tmp.
func (p *Pipeline) openInbox(s *session) (string, error) {
	if s.key.Channel == config.ChannelTelegram {
		return p.inboxDir(s), os.MkdirAll(p.inboxDir(s), 0o700)
	}
	if _, err := os.Stat(p.inboxDir(s)); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return p.inboxDir(s), nil
}

func (p *Pipeline) clearInbox(s *session) error { return os.RemoveAll(p.inboxDir(s)) }

// releaseInbox keeps only the attachments that a later request can reach.
func (p *Pipeline) releaseInbox(s *session) {
	if s.key.Session == "" {
		_ = p.clearInbox(s)
	} else {
		_ = os.Remove(p.inboxDir(s))
	}
}

// Attach puts a file in the session's /inbox and returns its path there. With
// no session name, the caller must come from Hold.
func (p *Pipeline) Attach(ctx context.Context, c who.Caller, name string, data []byte) (string, error) {
	if len(data) > MaxAttachment {
		return "", fault.Errorf("the attachment is over %v", config.Size(MaxAttachment)).Hint("send a smaller file")
	}
	name = attachmentName(name)
	err := p.withSession(ctx, c, func(s *session) error {
		if !s.hasInbox {
			s.closeBox()
		}
		dir := p.inboxDir(s)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		size, taken := int64(len(data)), map[string]bool{}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
			taken[entry.Name()] = true
		}
		if len(entries) >= maxInboxFiles || size > maxInboxBytes {
			return fault.Errorf("the inbox is full (%d files or %v)", maxInboxFiles, config.Size(maxInboxBytes)).Hint("start a new session")
		}
		for n, base := 2, name; taken[name]; n++ {
			name = fmt.Sprintf("%d-%s", n, base)
		}
		return os.WriteFile(filepath.Join(dir, name), data, 0o400)
	})
	return "/inbox/" + name, err
}

// attachmentName makes a sender's file name one plain, visible path element.
func attachmentName(name string) string {
	const longest = 120
	name = strings.ReplaceAll(escape.Line(path.Base(strings.ReplaceAll(name, `\`, "/"))), `\`, "_")
	name = strings.ToValidUTF8(name[max(0, len(name)-longest):], "")
	if name = strings.TrimLeft(name, "./- "); name == "" {
		return "attachment"
	}
	return name
}
