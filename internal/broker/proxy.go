package broker

import (
	"context"
	"log/slog"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/link"
)

// useProxy tells a process of the company's proxy in force.
func (b *Broker) useProxy(ctx context.Context, line *link.Line) error {
	proxy, err := b.config().Proxy.Read()
	if err != nil && b.work != nil { // A model on this machine still works.
		slog.Error("nothing passes the company's proxy", "error", err)
	}
	_, err = calls.UseProxy.Call(ctx, line, proxy)
	return err
}

// CheckProxy tries the company's proxy, from the process that may.
func (b *Broker) CheckProxy(ctx context.Context, check calls.ProxyCheck) error {
	_, err := inModelProcess(ctx, b, calls.CheckProxy, check, func(calls.None) {})
	return err
}
