package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/wire"
)

func init() { verbs = append(verbs, newForwardCommand) }

// maxForwarded leaves most of the socket's connections to others. More wait their turn.
const maxForwarded = 512

func newForwardCommand(a *app) *cobra.Command {
	var request operator.ForwardRequest
	cmd := &cobra.Command{
		Use:   "forward [flags] [HOST_PORT:]PORT",
		Short: "Reach a sandbox's port from the host's loopback",
		Long: `Listen on 127.0.0.1, and pass each TCP connection to a port of the session's own
loopback, until interrupted. HOST_PORT is PORT unless given, and 0 picks a free
one. Every user of this machine can connect. It needs the service.

With --json it prints one object once it listens: address, port and session.`,
		Example: `  supervisor run --here --detach -- npm run dev
  supervisor forward --here 5173
  supervisor forward --agent coder 0:8000`,
	}
	addCommandTargetFlags(cmd, &request.Target)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) != 1 {
			return usageError(cmd, errors.New("name one port"))
		}
		hostPort, port, err := parsePorts(args[0])
		if request.Port, request.HostPort = port, hostPort; err != nil {
			return usageError(cmd, err)
		}
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(hostPort)})
		if err != nil {
			return fault.Wrap(err).Hintf("choose another HOST_PORT, or any free one with 0:%d", port)
		}
		defer listener.Close()
		return a.forward(cmd.Context(), c, request, listener)
	})
	return cmd
}

func parsePorts(text string) (hostPort, port uint16, _ error) {
	first, last, both := strings.Cut(text, ":")
	if !both {
		last = first
	}
	outer, outerErr := strconv.ParseUint(first, 10, 16)
	inner, innerErr := strconv.ParseUint(last, 10, 16)
	if outerErr != nil || innerErr != nil || inner == 0 {
		return 0, 0, fmt.Errorf("%.40q is not PORT or HOST_PORT:PORT, with ports up to 65535", text)
	}
	return uint16(outer), uint16(inner), nil
}

func (a *app) forward(interrupt context.Context, c *client.Client, request operator.ForwardRequest, listener net.Listener) error {
	ctx, cancel := context.WithCancel(interrupt)
	defer cancel()
	result, err := client.Stream[core.Result](ctx, c, "/v1/forward", request, client.Handlers{Notice: warn, Event: func(event json.RawMessage) error {
		var offer wire.Offer
		if err := json.Unmarshal(event, &offer); err != nil {
			return err
		}
		go acceptAll(ctx, c, offer, listener)
		if a.json {
			return printJSON(struct {
				Address string `json:"address"`
				Port    uint16 `json:"port"`
				Session string `json:"session"`
			}{listener.Addr().String(), request.Port, offer.Session})
		}
		_, err := fmt.Printf("forwarding %s to port %d of session %s\n", listener.Addr(), request.Port, escape.Line(offer.Session))
		return err
	}})
	if interrupt.Err() != nil { // which is how it is meant to end
		return nil
	} else if err != nil {
		return err
	}
	if result.Status == core.StatusExited && result.ExitCode == 0 {
		return fault.New("the service ended the forward").Hint("see whether it runs with: supervisor status")
	}
	a.json = false // its one object is printed
	return a.reportFileResult(result)
}

func acceptAll(ctx context.Context, c *client.Client, offer wire.Offer, listener net.Listener) {
	open, complaints := make(chan struct{}, maxForwarded), &rate.Sometimes{Interval: 5 * time.Second}
	for {
		open <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, for now
			complaints.Do(func() { warn(err.Error()) })
			time.Sleep(100 * time.Millisecond)
			<-open
			continue
		}
		go func() {
			defer func() { _ = conn.Close(); <-open }()
			if tunnel, err := c.Tunnel(ctx, offer); err == nil {
				wire.Join(conn, tunnel)
			} else if ctx.Err() == nil {
				complaints.Do(func() { warn(err.Error()) })
			}
		}()
	}
}
