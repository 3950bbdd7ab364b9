// Package threads sets how the kernel schedules this binary's threads. Importing it
// is enough. It changes no share of the CPU, and nothing in a sandbox.
//
// A checked program, or a request at the proxy, waits while the supervisor wakes
// several times to do a little work. On a machine with few cores, or busy ones, the
// waits for a core cost more than the work.
package threads

// #cgo LDFLAGS: -Wl,--wrap=pthread_create
import "C"
