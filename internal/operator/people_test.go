package operator

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/roles"
)

func TestEveryRouteHasARowInTheTableOfRoles(t *testing.T) {
	routes := new(API).Routes()
	for pattern := range routes {
		if !roles.Operator.May(pattern) {
			t.Errorf("%s is refused to everybody: give it a row in internal/roles/table.go", pattern)
		}
	}
	for _, action := range slices.DeleteFunc(roles.Actions(), func(action string) bool { return !strings.Contains(action, " /") }) {
		if routes[action] == nil {
			t.Errorf("%s has a row and is no route", action)
		}
	}
}
