package config

import (
	"fmt"
	"slices"
	"strings"
)

// A token with fewer characters, or fewer different ones, can be guessed.
const shortestToken, fewestSigns = 16, 6

// WeakTokenRemedy follows what WeakToken returns.
const WeakTokenRemedy = "remove the file and reload, and the service makes a strong token to give to its clients"

// WeakToken says what is wrong with a token that lets senders in, or "". It cannot
// tell a long phrase from a random one.
func (c *Config) WeakToken(file string) string {
	token, err := ReadSecret(file)
	if err != nil || !c.Generates(file) { // the others are chosen by whoever accepts them
		return ""
	}
	token = strings.TrimPrefix(token, "e2b_")
	if len(token) < shortestToken {
		return fmt.Sprintf("the token is weak: it is shorter than %d characters", shortestToken)
	}
	repeats := len(slices.Compact(slices.Sorted(slices.Values([]byte(token))))) < fewestSigns
	for period := 1; period <= len(token)/2 && period < shortestToken; period++ {
		repeats = repeats || token[period:] == token[:len(token)-period]
	}
	if repeats {
		return "the token is weak: it repeats a few characters"
	}
	return ""
}
