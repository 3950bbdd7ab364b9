package api

import (
	_ "embed"
	"net/http"
)

//go:embed openapi.json
var description string

// OpenAPI answers GET /v1/openapi.json with the description of the public routes.
func OpenAPI(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write([]byte(description)) // A client that is gone is no error.
	return nil
}
