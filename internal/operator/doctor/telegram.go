package doctor

import (
	"context"
	"fmt"

	"agent-supervisor/internal/config"
)

func checkBot(ctx context.Context, s Subject, table config.Telegram) Check {
	const id = config.ChannelTelegram
	bot, err := s.DescribeBot(ctx, table)
	name := fmt.Sprintf("@%.64s", bot.Username)
	switch {
	case err != nil:
		return Failed(id, err, "correct channels.telegram.token_file or api_url")
	case !bot.JoinsGroups:
		return passed(id, name+" cannot be added to groups")
	case !bot.ReadsGroups:
		return Check{
			id, Warn, name + " is in privacy mode, so in a group a bare mention may never reach it; replies to it and /command" + name + " do",
			"send /setprivacy to @BotFather, choose Disable, then remove the bot from each group and add it again; if it needs no groups, use /setjoingroups",
		}
	}
	return passed(id, name+" gets the mentions in its groups")
}
