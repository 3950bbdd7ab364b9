package config

import (
	"strings"
	"testing"
)

func TestMistakesInPeople(t *testing.T) {
	for text, want := range map[string]string{
		"ana = {}":                                           "nothing says who this is",
		"ana = { uid = -1 }":                                 "uid cannot be -1",
		"ana = { uid = 1, role = 'sender' }":                 "role cannot be",
		"ana = { uid = 1, agents = [''] }":                   "there is no agent",
		"ana = { uid = 1, quota.sessions = -1 }":             "quota.sessions cannot be",
		"ana = { telegram = -100 }":                          "not a Telegram user's id",
		"'a b' = { uid = 1 }":                                "cannot be a name",
		"token = { token_file = 't' }":                       "already a sender",
		"a = { uid = 0 }\nb = { uid = 0 }":                   "the same uid",
		"a = { telegram = 1 }\nb = { telegram = 1 }":         "the same Telegram id",
		"a = { token_file = 't' }\nb = { token_file = 't' }": "the same token_file",
	} {
		_, err := Restore("/c/s.toml", map[string][]byte{"/c/s.toml": []byte("state_dir = '/s'\n[people]\n" + text)})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestAnEmptyTableOfPeopleCounts(t *testing.T) {
	for text, present := range map[string]bool{"# people": false, "people = {}": true, "[people]\r\n": true} {
		c, err := Restore("/c/s.toml", map[string][]byte{"/c/s.toml": []byte("\ufeffstate_dir = '/s'\n" + text)})
		if err != nil || (c.People != nil) != present {
			t.Errorf("%q: got %+v, %v", text, c, err)
		}
	}
}
