package calls

import "agent-supervisor/internal/link"

// DescribeBot is what the monitor asks the channels for doctor.
var DescribeBot = link.Method[Telegram, None, Bot]{Name: "describe bot"}

// Bot is a bot's settings, under the names that Telegram's getMe gives them.
type Bot struct {
	Username    string `json:"username"`
	JoinsGroups bool   `json:"can_join_groups"`
	// ReadsGroups is false in privacy mode.
	ReadsGroups bool `json:"can_read_all_group_messages"`
}
