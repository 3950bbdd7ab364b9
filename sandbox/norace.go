//go:build !race

package sandbox

import "os"

// Only a test build passes on what init says: see race.go.
func passOnRaces(*os.File) {}
