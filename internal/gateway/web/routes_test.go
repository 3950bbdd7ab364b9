package web

import (
	"encoding/json"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/roles"
)

func TestEveryPublicRouteHasARowInTheTableOfRoles(t *testing.T) {
	for pattern := range new(Channel).publicRoutes() {
		if !roles.Sender.May(pattern) {
			t.Errorf("%s is not open to the channel's own token: give it a row in internal/roles/table.go", pattern)
		}
	}
}

// tests/channels holds real requests and replies to the description.
func TestEveryPublicRouteIsDescribed(t *testing.T) {
	served := httptest.NewRecorder()
	var description struct {
		Paths map[string]map[string]json.RawMessage
	}
	if err := api.OpenAPI(served, nil); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(served.Body.Bytes(), &description); err != nil {
		t.Fatal(err)
	}
	var described []string
	for path, methods := range description.Paths {
		for method := range methods {
			described = append(described, strings.ToUpper(method)+" "+path)
		}
	}
	slices.Sort(described)
	if routes := slices.Sorted(maps.Keys(new(Channel).publicRoutes())); !slices.Equal(routes, described) {
		t.Errorf("the channel serves\n%q\nand internal/api/openapi.json describes\n%q", routes, described)
	}
}
