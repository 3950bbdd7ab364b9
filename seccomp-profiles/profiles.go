// Package profiles holds the sandbox's seccomp profiles, in the JSON format of
// the OCI runtime specification. A system call must pass the default one and
// the terminal's. Names that an architecture lacks are skipped there.
package profiles

import _ "embed" // for the profiles

//go:embed default.json
var defaultProfile string

//go:embed terminal.json
var terminalProfile string

//go:embed debug.json
var debugProfile string

// Debug returns the calls that are added to the default profile for debuggers.
func Debug() string { return debugProfile }

// Default returns the profile that refuses every call it does not list.
func Default() string { return defaultProfile }

// Terminal returns the profile that refuses dangerous terminal requests, an
// exception that a list of allowed calls cannot express.
func Terminal() string { return terminalProfile }
