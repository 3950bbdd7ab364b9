package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"agent-supervisor/internal/calls"
)

// postAlert follows no redirect, and keeps the URL, which may be a secret, out of its errors.
func postAlert(ctx context.Context, post calls.AlertPost) (none calls.None, _ error) {
	body, err := json.Marshal(post.Body)
	if err != nil {
		return none, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, post.URL, bytes.NewReader(body))
	if err != nil {
		return none, errors.New("the URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return none, failure.Err
	} else if err != nil {
		return none, err
	}
	if _ = response.Body.Close(); response.StatusCode/100 != 2 {
		return none, fmt.Errorf("it answered with the status %d", response.StatusCode)
	}
	return none, nil
}
