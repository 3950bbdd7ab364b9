package e2b

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
)

const (
	maxMessage = 16 << 20
	// keepAlive is shorter than the SDKs' patience with a silent stream.
	keepAlive = 30 * time.Second
)

// jsonCodec stands in for protobuf's JSON form, which plain structs can write as well.
type jsonCodec string

func (c jsonCodec) Name() string                           { return string(c) }
func (jsonCodec) Marshal(message any) ([]byte, error)      { return json.Marshal(message) }
func (jsonCodec) Unmarshal(data []byte, message any) error { return json.Unmarshal(data, message) }

func rpcOptions() []connect.HandlerOption {
	return []connect.HandlerOption{
		connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(1 << 30), // the client is near
	}
}

type empty struct{}

func unary[In, Out any](mux *http.ServeMux, procedure string, handle func(context.Context, *In) (Out, error)) {
	mux.Handle(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *In) (*Out, error) {
		out, err := handle(ctx, in)
		return &out, rpcError(ctx, err)
	}, rpcOptions()...))
}

// streaming sends idle now and then, once handle has sent its first message.
func streaming[In, Out any](mux *http.ServeMux, procedure string, idle Out, handle func(context.Context, *In, func(Out) error) error) {
	mux.Handle(procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, in *In, stream *connect.ServerStream[Out]) error {
		var mu sync.Mutex
		var timer *time.Timer
		var over bool
		var send func(Out) error
		send = func(message Out) error {
			mu.Lock()
			defer mu.Unlock()
			switch {
			case over:
				return nil
			case timer == nil:
				timer = time.AfterFunc(keepAlive, func() { _ = send(idle) }) // a client that has gone ends ctx
			default:
				timer.Reset(keepAlive)
			}
			return stream.Send(&message)
		}
		defer func() {
			mu.Lock()
			defer mu.Unlock()
			if over = true; timer != nil {
				timer.Stop()
			}
		}()
		return rpcError(ctx, handle(ctx, in, send))
	}, rpcOptions()...))
}
