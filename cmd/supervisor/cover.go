//go:build cover

package main

import "os"

// In a build with -cover, Go warns on standard error unless GOCOVERDIR is set, after
// it initialises variables and before any init function. Confined processes do not
// get that variable, and their warning would end up in what the tests compare.
var loudStderr = func() *os.File {
	stderr := os.Stderr
	if os.Getenv("GOCOVERDIR") == "" {
		os.Stderr = nil
	}
	return stderr
}()

func init() { os.Stderr = loudStderr }
