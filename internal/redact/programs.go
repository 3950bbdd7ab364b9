package redact

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// singleLookups is how many words in a second are looked for one by one. Output can hold
// millions, so the rest are looked for in one listing.
const singleLookups = 256

// programs knows the names in some folders.
type programs struct {
	folders []string

	mu      sync.Mutex
	until   time.Time
	lookups int
	listed  map[string]bool
}

var installed = programs{folders: []string{"/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/bin/", "/sbin/"}}

func (p *programs) has(word string) bool {
	if strings.Contains(word, "/") {
		return false
	}
	if listed := p.listing(); listed != nil {
		return listed[word]
	}
	return slices.ContainsFunc(p.folders, func(folder string) bool {
		_, err := os.Lstat(folder + word)
		return err == nil
	})
}

// listing counts a lookup, and returns nil while there are few.
func (p *programs) listing() map[string]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); now.After(p.until) {
		p.until, p.lookups, p.listed = now.Add(time.Second), 0, nil
	}
	if p.lookups++; p.lookups > singleLookups && p.listed == nil {
		p.listed = map[string]bool{".": true, "..": true}
		for _, folder := range p.folders {
			entries, _ := os.ReadDir(folder) // not every host has each
			for _, entry := range entries {
				p.listed[entry.Name()] = true
			}
		}
	}
	return p.listed
}
