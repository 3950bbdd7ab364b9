package api

import "time"

// The states of a channel.
const (
	ChannelOff        = "off"     // not in the configuration
	ChannelStopped    = "stopped" // no service runs it
	ChannelConnecting = "connecting"
	ChannelRunning    = "running"
	ChannelFailing    = "failing"
)

// ChannelState says how a channel is doing.
type ChannelState struct {
	State   string `json:"state"`
	Address string `json:"address,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Waiting is something that waits for a person, and the command that settles it.
type Waiting struct {
	Kind    string `json:"kind"`
	ID      string `json:"id"`
	Summary string `json:"summary"`
	Command string `json:"command"`
}

// ConsoleLink signs one browser in to the console, once.
type ConsoleLink struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
	// Acts says that the browser can approve, stop and apply, as far as the role allows.
	Acts bool `json:"acts"`
}
