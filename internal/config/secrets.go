package config

import (
	"maps"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/stricttoml"
)

// credentialsPrefix starts the path of a secret that systemd's LoadCredential
// supplies. Outside the unit it stays as written, and only reading it fails.
const credentialsPrefix = "$CREDENTIALS_DIRECTORY/"

// ShortestSecret keeps a dummy key such as "x" from blotting out the text that
// it would be redacted from.
const ShortestSecret = 6

// secret is absolute for the path of a token or key.
func (l *loader) secret(path *string) {
	if name, ok := strings.CutPrefix(*path, credentialsPrefix); ok {
		dir := os.Getenv("CREDENTIALS_DIRECTORY")
		if dir == "" {
			return
		}
		*path = dir + "/" + name
	}
	l.absolute(path)
}

// SecretFiles returns every file that holds a token or key.
func (c *Config) SecretFiles() []string {
	files := append(c.Channels.secretFiles(), c.Model.APIKeyFile, c.Proxy.LoginFile)
	for _, agent := range c.Agents {
		files = append(files, agent.Model.APIKeyFile)
	}
	for _, credential := range c.Credentials {
		files = append(files, credential.File)
	}
	for _, person := range c.People {
		files = append(files, person.TokenFile)
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool { return file == "" })
}

// SenderTokenFiles returns the files of the tokens that let a sender in, or speak for the bot.
func (c *Config) SenderTokenFiles() []string {
	channels := c.Channels
	if channels.HTTP != nil {
		channels.HTTP = &HTTP{TokenFile: c.Channels.HTTP.TokenFile}
	}
	return slices.AppendSeq(channels.secretFiles(), maps.Values(c.PeopleTokenFiles()))
}

// ReadSecret returns the token or key in a file. Its errors never quote it.
func ReadSecret(path string) (string, error) {
	if strings.HasPrefix(path, credentialsPrefix) {
		return "", fault.Errorf("%s exists only inside the service", path).
			Hint("add LoadCredential= for it to the unit, or name an ordinary file")
	}
	data, err := stricttoml.ReadFile(path)
	if err != nil {
		return "", err
	}
	secret := trimmed(data)
	switch {
	case secret == "":
		return "", fault.Errorf("%s is empty", path).Hint("put the token or key in it, on one line")
	case strings.ContainsAny(secret, "\r\n"):
		return "", fault.Errorf("%s has several lines", path).Hint("keep only the token or key in it")
	case strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", fault.Errorf("%s holds characters that no token has; it may be saved as UTF-16", path).Hint("save it as UTF-8 or ASCII text")
	}
	return secret, nil
}

// trimmed drops the byte-order mark and surrounding space that editors add.
func trimmed(data []byte) string {
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
}
