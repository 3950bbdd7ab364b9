package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
)

// checkModels checks each model once, under the first agent that uses it.
func checkModels(ctx context.Context, s Subject) []Check {
	var checks []Check
	seen := map[config.Model]bool{}
	for _, name := range s.Config.AgentNames() {
		m := s.Config.Agents[name].Model
		if m = (config.Model{URL: m.URL, Name: m.Name, APIKeyFile: m.APIKeyFile}); !seen[m] {
			seen[m] = true
			checks = append(checks, checkModel(ctx, s, "model/"+name, m))
		}
	}
	return checks
}

// checkModel only lists the server's models: loading one can take minutes.
func checkModel(ctx context.Context, s Subject, id string, m config.Model) Check {
	server, err := url.Parse(m.URL)
	var list calls.Models
	if err == nil {
		list, err = s.ListModels(ctx, m)
	}
	if err != nil {
		return Failed(id, err, "correct model.url or model.api_key_file")
	}
	at := "the model server at " + server.Redacted()
	switch {
	case list.Unreachable != "":
		return Failed(id, errors.New(at+" does not answer: "+list.Unreachable),
			"start it (sudo systemctl start ollama, or ollama serve), or correct model.url; exec works without it")
	case list.Status == http.StatusUnauthorized || list.Status == http.StatusForbidden:
		return Check{id, Fail, at + " refuses access", "put a valid key in the file that model.api_key_file names"}
	case !list.Valid:
		return Check{id, Fail, fmt.Sprintf("%s gave no list of models (status %d)", at, list.Status), "correct model.url, which usually ends in /v1"}
	}
	names := list.Names
	if slices.Contains(names, m.Name) || slices.Contains(names, m.Name+":latest") {
		return passed(id, at+" has "+m.Name)
	}
	fix := shell("ollama", "pull", m.Name)
	if len(names) > 0 {
		fix += fmt.Sprintf(", or set model.name to one that it has: %.300s", strings.Join(names, ", "))
	}
	return Check{id, Fail, at + " does not have " + m.Name, fix}
}
