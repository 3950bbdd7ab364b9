package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sashabaranov/go-openai"

	"agent-supervisor/internal/config"
)

const (
	modelTimeout = 15 * time.Second
	maxModelList = 8 << 20
)

// checkModels checks each model once, under the first agent that uses it.
func checkModels(ctx context.Context, cfg *config.Config) []Check {
	var checks []Check
	seen := map[config.Model]bool{}
	for _, name := range cfg.AgentNames() {
		m := cfg.Agents[name].Model
		if m = (config.Model{URL: m.URL, Name: m.Name, APIKeyFile: m.APIKeyFile}); !seen[m] {
			seen[m] = true
			checks = append(checks, checkModel(ctx, "model/"+name, m))
		}
	}
	return checks
}

// checkModel only lists the server's models: loading one can take minutes.
func checkModel(ctx context.Context, id string, m config.Model) Check {
	server, err := url.Parse(m.URL)
	var key string
	if err == nil && m.APIKeyFile != "" {
		key, err = config.ReadSecret(m.APIKeyFile)
	}
	if err != nil {
		return Failed(id, err, "correct model.url or model.api_key_file")
	}
	client := &lister{}
	options := openai.DefaultConfig(key)
	options.BaseURL, options.HTTPClient = strings.TrimSuffix(m.URL, "/"), client
	list, err := openai.NewClientWithConfig(options).ListModels(ctx)

	// The server's own words are left out, because they may repeat the key.
	at := "the model server at " + server.Redacted()
	switch unreachable, _ := errors.AsType[*url.Error](err); {
	case unreachable != nil:
		return Check{id, Fail, at + " does not answer: " + unreachable.Err.Error(),
			"start it (sudo systemctl start ollama, or ollama serve), or correct model.url; exec works without it"}
	case client.status == http.StatusUnauthorized || client.status == http.StatusForbidden:
		return Check{id, Fail, at + " refuses access", "put a valid key in the file that model.api_key_file names"}
	case err != nil:
		return Check{id, Fail, fmt.Sprintf("%s gave no list of models (status %d)", at, client.status), "correct model.url, which usually ends in /v1"}
	}
	var names []string
	for _, model := range list.Models {
		names = append(names, model.ID)
	}
	if slices.Contains(names, m.Name) || slices.Contains(names, m.Name+":latest") {
		return passed(id, at+" has "+m.Name)
	}
	fix := shell("ollama", "pull", m.Name)
	if len(names) > 0 {
		fix += fmt.Sprintf(", or set model.name to one that it has: %.300s", strings.Join(names, ", "))
	}
	return Check{id, Fail, at + " does not have " + m.Name, fix}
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
