package core

import (
	"context"
	"path"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// MaxAttachment is the size of the largest file that /inbox takes.
const MaxAttachment = 20 << 20

func (p *Pipeline) inboxDir(s *session) string {
	return filepath.Join(p.Config().StateDir, runner.InboxFolder, s.folder)
}

// openInbox returns the folder to show at /inbox, or "" for none. A Telegram
// session has one from the start, so that an attachment does not cost it /tmp.
func (p *Pipeline) openInbox(ctx context.Context, s *session) (string, error) {
	inbox := runner.Inbox{Dir: p.inboxDir(s), Kept: s.key.Channel == config.ChannelTelegram}
	if exists, err := runner.OpenInbox.Do(ctx, p.runner, inbox); err != nil || !exists {
		return "", err
	}
	return inbox.Dir, nil
}

func (p *Pipeline) clearInbox(ctx context.Context, s *session) error {
	_, err := runner.RemoveInbox.Do(ctx, p.runner, runner.Inbox{Dir: p.inboxDir(s)})
	return err
}

// releaseInbox keeps only the attachments that a later request can reach.
func (p *Pipeline) releaseInbox(s *session) {
	_, _ = runner.RemoveInbox.Do(context.Background(), p.runner, runner.Inbox{Dir: p.inboxDir(s), Kept: s.key.Session != ""})
}

// Attach puts a file in the session's /inbox and returns its path there. With
// no session name, the caller must come from Hold.
func (p *Pipeline) Attach(ctx context.Context, c who.Caller, name string, data []byte) (string, error) {
	if len(data) > MaxAttachment {
		return "", fault.Errorf("the attachment is over %v", config.Size(MaxAttachment)).Hint("send a smaller file")
	}
	name = attachmentName(name)
	err := p.withSession(ctx, c, func(s *session) error {
		if !s.hasInbox && s.busy() {
			return errBusy("its sandbox cannot be given an inbox")
		} else if !s.hasInbox {
			s.closeBox()
		}
		given, err := runner.Attach.Do(ctx, p.runner, runner.Attachment{Dir: p.inboxDir(s), Name: name, Data: data})
		if err == nil && given != name {
			name = escape.Line(path.Base(given))
		}
		return err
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
