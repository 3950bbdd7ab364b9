package webhook

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"time"

	"agent-supervisor/internal/fault"
)

// A signed body is read before its sender is known, so only a few at once may be large.
const (
	signatureHeader = "X-Hub-Signature-256"
	smallBody       = 256 << 10
	maxLargeBodies  = 4
)

var errLargeBodies = fault.New("too many large deliveries are arriving at once").Hint("deliver it again shortly")

// signed reports whether a request has an HMAC of its body under the secret. The
// body can then be read again. What it does never depends on whether the hook exists.
func (c *Channel) signed(r *http.Request, secret string) (bool, error) {
	claimed := r.Header.Get(signatureHeader)
	if claimed == "" {
		return false, nil
	}
	var body bytes.Buffer
	size, err := body.ReadFrom(io.LimitReader(r.Body, smallBody+1))
	if err == nil && size > smallBody {
		select {
		case c.largeBodies <- struct{}{}:
			defer func() { <-c.largeBodies }()
		case <-time.After(githubPatience):
			return false, errLargeBodies
		}
		_, err = body.ReadFrom(r.Body)
	}
	if err != nil {
		return false, err
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(body.Bytes())
	r.Body = io.NopCloser(&body)
	return hmac.Equal([]byte(claimed), []byte("sha256="+hex.EncodeToString(mac.Sum(nil)))), nil
}
