package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sashabaranov/go-openai"

	"agent-supervisor/agent"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/gateway/telegram"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/worker"
)

const (
	modelTimeout = 15 * time.Second
	maxModelList = 8 << 20
)

// runModel has no port. A failed emit needs no handling: the monitor has hung up,
// which ends the call.
func runModel(monitor *link.Line) {
	monitor.Serve(context.Background(), worker.Ping(), calls.ListTools.Handler(listTools), calls.ListModels.Handler(listModels),
		calls.UseProxy.Handler(useProxy), calls.CheckProxy.Handler(checkProxy),
		calls.DescribeBot.Handler(telegram.Describe),
		calls.Ask.StreamHandler(func(ctx context.Context, job calls.Job, emit func(api.Event) error) (api.Answer, error) {
			return chat.Ask(ctx, monitor, job.Pass, job.Task, func(e api.Event) { _ = emit(e) })
		}),
		calls.CallTool.StreamHandler(func(ctx context.Context, job calls.ToolJob, emit func(string) error) (api.ToolOutput, error) {
			return callTool(ctx, tools.Kit{Monitor: monitor, Pass: job.Pass, Agent: job.Agent, Notify: func(text string) { _ = emit(text) }}, job)
		}))
}

func listTools(_ context.Context, job calls.ToolJob) (list api.ToolList, err error) {
	kit := tools.Kit{Pass: job.Pass, Agent: job.Agent}
	var specs []agent.Spec
	for _, tool := range kit.Tools() {
		specs = append(specs, tool.Spec())
	}
	list.Folders = kit.Folders()
	list.Tools, err = json.Marshal(specs)
	return list, err
}

func callTool(ctx context.Context, kit tools.Kit, job calls.ToolJob) (api.ToolOutput, error) {
	granted := kit.Tools()
	i := slices.IndexFunc(granted, func(t tools.Tool) bool { return t.Spec().Name == job.Name })
	if i < 0 {
		return api.ToolOutput{}, cmp.Or(kit.RecordUnknown(ctx, job.Name, job.Arguments), errors.New("unknown tool"))
	}
	args, err := granted[i].Spec().Parse(job.Arguments)
	if err != nil {
		return api.ToolOutput{}, err
	}
	return granted[i].Run(ctx, args)
}

func listModels(ctx context.Context, m calls.Model) (calls.Models, error) {
	client := &lister{}
	options := openai.DefaultConfig(m.Key)
	options.BaseURL, options.HTTPClient = strings.TrimSuffix(m.URL, "/"), client
	list, err := openai.NewClientWithConfig(options).ListModels(ctx)
	models := calls.Models{Status: client.status, Valid: err == nil}
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		models.Unreachable = unreachable.Err.Error()
	}
	for _, model := range list.Models {
		models.Names = append(models.Names, model.ID)
	}
	return models, nil
}

// A lister bounds a request in time and size, and keeps its status.
type lister struct{ status int }

func (l *lister) Do(request *http.Request) (*http.Response, error) {
	request.Close = true
	response, err := (&http.Client{Timeout: modelTimeout}).Do(request)
	if err == nil {
		l.status, response.Body = response.StatusCode, http.MaxBytesReader(nil, response.Body, maxModelList)
	}
	return response, err
}
