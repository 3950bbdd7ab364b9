package keeper

import (
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/egress/grants"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

func TestAGrantGoesWithWhoeverGaveItOnTelegram(t *testing.T) {
	cfg := &config.Config{People: map[string]config.Person{
		"lea": {Name: "lea", Telegram: 44, Role: roles.Approver}, "bob": {Name: "bob", Telegram: 55, Role: roles.User},
	}}
	cfg.Channels.Telegram = &config.Telegram{Owners: []int64{11}}
	for approver, want := range map[string]bool{"telegram:11": true, "telegram:44": true, "telegram:55": false, "telegram:66": false} {
		if mayGive(cfg, grants.Grant{Caller: who.Caller{Channel: config.ChannelSocket, Sender: "7"}, Approver: approver}) != want {
			t.Errorf("a grant of %s: want it to stand: %v", approver, want)
		}
	}
}
