package gateway

import (
	"context"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/outward"
)

func useProxy(_ context.Context, p *outward.Proxy) (calls.None, error) {
	outward.Use(p)
	return calls.None{}, nil
}

func checkProxy(ctx context.Context, check calls.ProxyCheck) (calls.None, error) {
	ctx, cancel := context.WithTimeout(ctx, modelTimeout)
	defer cancel()
	return calls.None{}, check.Proxy.Check(ctx, check.Target)
}
