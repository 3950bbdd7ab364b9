package broker

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/broker/e2b"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

const e2bPrefix = "e2b_"

func newE2BKey() string {
	var random [20]byte
	_, _ = rand.Read(random[:]) // never fails
	return fmt.Sprintf("%s%x", e2bPrefix, random)
}

// E2BKeys reads the key of each of that channel's clients, after making those that are missing.
func E2BKeys(table *config.E2B) (e2b.Keys, error) {
	const remedy = "remove the file, and the service makes a new key"
	keys, files := e2b.Keys{}, table.TokenFiles()
	for _, sender := range slices.Sorted(maps.Keys(files)) {
		key, err := ensureSecretOf(files[sender], newE2BKey)
		digits, hasPrefix := strings.CutPrefix(key, e2bPrefix)
		switch {
		case err != nil:
			return nil, err
		case !hasPrefix || digits == "" || strings.Trim(digits, "0123456789abcdef") != "":
			return nil, fault.Errorf("%s does not hold %s and hex digits, which the SDKs insist on", files[sender], e2bPrefix).Hint(remedy)
		case slices.Contains(slices.Collect(maps.Values(keys)), key):
			return nil, fault.Errorf("%s holds another client's key", files[sender]).Hint(remedy)
		}
		keys[sender] = key
	}
	return keys, nil
}
