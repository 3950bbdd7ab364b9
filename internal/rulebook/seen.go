package rulebook

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/config"
)

const seenName = "seen.json"

// Seen is what a service last found on disk. It is apart from the ledger of what was
// accepted, so that removing that is no way to change the rules unrecorded.
type Seen struct {
	Version int `json:"v"`
	// Files has the hash of each file of the configuration by its path, and Rules that
	// of each agent's rules, which an upgrade can change too.
	Files map[string]string `json:"files"`
	Rules map[string]string `json:"rules"`
}

// Look describes a configuration.
func Look(cfg *config.Config) Seen {
	seen := Seen{version, map[string]string{}, map[string]string{}}
	for path, data := range cfg.Sources {
		seen.Files[path] = hashOf(data)
	}
	for name, agent := range cfg.Agents {
		seen.Rules[name] = hashOf(textOf(agent))
	}
	return seen
}

// LastSeen returns what Remember was last given, and false if it never was. One
// that is damaged differs from every configuration.
func (b *Book) LastSeen() (seen Seen, known bool, _ error) {
	data, err := os.ReadFile(filepath.Join(b.dir, seenName))
	if errors.Is(err, fs.ErrNotExist) {
		return seen, false, nil
	}
	if json.Unmarshal(data, &seen) != nil || seen.Version != version {
		seen = Seen{}
	}
	return seen, true, err
}

// Remember stores what the service has found, if that is news. Only the service calls it.
func (b *Book) Remember(seen Seen) error {
	if last, known, err := b.LastSeen(); err == nil && known && maps.Equal(last.Files, seen.Files) && maps.Equal(last.Rules, seen.Rules) {
		return nil
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	data, _ := json.Marshal(seen) // always encodes
	return replaceFile(filepath.Join(b.dir, seenName), data)
}

// Since lists the files, and the agents' rules, that differ from before: "NAME: OLD → NEW".
func (s Seen) Since(before Seen) (files, rules []string) {
	return differences(before.Files, s.Files), differences(before.Rules, s.Rules)
}

func differences(old, next map[string]string) (lines []string) {
	short := func(hash string) string {
		if hash == "" {
			return "none"
		}
		return hash[:min(len(hash), 16)]
	}
	names := slices.Concat(slices.Collect(maps.Keys(old)), slices.Collect(maps.Keys(next)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if old[name] != next[name] {
			lines = append(lines, name+": "+short(old[name])+" → "+short(next[name]))
		}
	}
	return lines
}
