package main

import (
	"errors"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/backup"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/locate"
	"agent-supervisor/internal/monitor"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/operator/socket"
)

// app holds the flags that all verbs share, and their way to the API.
type app struct {
	configFlag string
	json       bool
	// readOnly is set by a verb that changes no state, which root may then run
	// on another user's state folder.
	readOnly bool

	client *client.Client
	// local is the service in this process, if none answered on the socket.
	local *monitor.Local
}

// loadConfig reads the whole configuration from disk.
func (a *app) loadConfig() (*config.Config, error) {
	path, err := locate.Config(a.configFlag)
	if err != nil {
		return nil, err
	}
	return config.Load(path)
}

// connect returns a client of the service if its socket answers, and otherwise
// of the same handlers in this process.
func (a *app) connect() (*client.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	path, err := locate.Config(a.configFlag)
	if err != nil {
		return nil, err
	}
	socketPath, err := config.SocketPath(path)
	if err != nil {
		return nil, err
	}
	conn, err := socket.Dial(socketPath)
	switch {
	case err == nil:
		a.client = socketClient(socketPath, conn)
	case errors.Is(err, socket.ErrNoService):
		err = a.workAlone(path)
	}
	return a.client, err
}

// socketClient uses the connection that found the service for its first request.
func socketClient(path string, first net.Conn) *client.Client {
	spare := make(chan net.Conn, 1)
	spare <- first
	return &client.Client{Dial: func() (net.Conn, error) {
		select {
		case conn := <-spare:
			return conn, nil
		default:
			return socket.Dial(path)
		}
	}}
}

func (a *app) workAlone(path string) error {
	cfg, err := config.Load(path)
	if err != nil {
		return err
	}
	if !a.readOnly || os.Getuid() != 0 {
		if err := monitor.CheckOwner(cfg.StateDir); err != nil {
			return err
		}
	}
	if err := backup.CheckWhole(cfg.StateDir); err != nil {
		return err
	}
	slog.SetLogLoggerLevel(slog.LevelWarn)
	a.local = monitor.NewLocal(cfg, version, gatewayRoles())
	a.client = &client.Client{Dial: a.local.Dial}
	return nil
}

// withClient makes a verb's RunE from a function that needs the API.
func (a *app) withClient(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	}
}

func (a *app) close() error {
	if a.local == nil {
		return nil
	}
	return a.local.Close()
}
