// Package mcp serves an agent's tools over the Model Context Protocol. It is a
// client of the API like any verb, and decides nothing itself.
package mcp

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/agent"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/who"
)

const toolsPath = "/v1/tools"

// Server is an MCP server for one client.
type Server struct {
	Client  *client.Client
	Version string
	// Agent, Session, Scratch and Here are as in api.ToolCall.
	Agent, Session, Scratch string
	Here                    *who.Here
	// Notice shows a line to the person who reads the server's log.
	Notice func(text string)

	mu sync.Mutex
	// asking holds the questions that the client may answer, by their tokens.
	asking map[string]*question
}

// Serve serves until the client leaves or ctx ends. Either stops every call.
func (s *Server) Serve(ctx context.Context, transport sdk.Transport) error {
	query := url.Values{"agent": {s.Agent}, "session": {s.Session}}
	if s.Here != nil {
		query["folder"], query["preset"] = []string{s.Here.Folder}, []string{s.Here.Preset}
	}
	list, err := client.Get[api.ToolList](ctx, s.Client, toolsPath+"?"+query.Encode())
	var specs []agent.Spec
	if err == nil {
		err = json.Unmarshal(list.Tools, &specs)
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.asking = map[string]*question{}
	handle := func(request context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return s.handle(ctx, request, req), nil
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "agent-supervisor", Version: s.Version}, &sdk.ServerOptions{
		Instructions: list.Folders, Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	listed := map[string]bool{}
	for _, spec := range specs {
		listed[spec.Name] = true
		reads := slices.Contains([]string{
			config.ToolListFiles, config.ToolReadFile, config.ToolSearchFiles, config.ToolHostStatus, config.ToolListCheckpoints, config.ToolListProcesses, config.ToolProcessOutput,
		}, spec.Name)
		server.AddTool(&sdk.Tool{
			Name: spec.Name, Description: strings.TrimSpace(spec.Description + "\n" + spec.Guide), InputSchema: spec.Schema(),
			Annotations: &sdk.ToolAnnotations{ReadOnlyHint: reads},
		}, handle)
	}
	// The SDK would refuse an unlisted tool by itself, and leave no record.
	server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
			if call, ok := req.(*sdk.CallToolRequest); ok && call.Params != nil && !listed[call.Params.Name] {
				return handle(ctx, call)
			}
			return next(ctx, method, req)
		}
	})
	return server.Run(ctx, transport)
}
