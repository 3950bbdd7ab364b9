package webhook

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
)

const maxParts = 100

// A delivery is one event.
type delivery struct {
	// id is the same when the event is delivered again.
	id string
	// event is the sender's name for what happened, or "".
	event string
	text  string
	files []api.Attachment
}

// readDelivery names a delivery by its header, if that is authentic, and else by
// its content. A signature covers only the body, so whoever has seen one signed
// request could repeat it under any headers.
func readDelivery(r *http.Request, authenticHeaders bool) (d delivery, err error) {
	d.event = eventName(r)
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = d.read(r.Header.Get("Content-Type"), body)
	}
	if err == nil && d.text == "" && d.files == nil && !d.ping() {
		err = errors.New("it is empty")
	}
	if err != nil {
		return d, fault.Errorf("cannot read the delivery: %w", err).Hint("send text or JSON in UTF-8, a file, or a form")
	}
	name := cmp.Or(r.Header.Get("Idempotency-Key"), r.Header.Get("X-Delivery-Id"), r.Header.Get("X-Github-Delivery"), r.Header.Get("Webhook-Id"))
	sum := sha256.New()
	switch {
	case !authenticHeaders:
		fmt.Fprintf(sum, "signed %s", body)
	case name != "":
		fmt.Fprintf(sum, "named %s", name)
	default:
		// Not the body, since a form gets a new boundary each time it is sent.
		fmt.Fprintf(sum, "content %s%q", d.event, d.text)
		for _, file := range d.files {
			fmt.Fprintf(sum, " %q %x", file.Name, sha256.Sum256(file.Data))
		}
	}
	d.id = hex.EncodeToString(sum.Sum(nil)[:16])
	return d, nil
}

// read takes text as the message, and anything else as attachments.
func (d *delivery) read(contentType string, body []byte) error {
	kind, params, _ := mime.ParseMediaType(contentType) // none is as good as text
	switch {
	case kind == "multipart/form-data":
		return d.readForm(multipart.NewReader(bytes.NewReader(body), params["boundary"]))
	case kind == "application/pdf" || !utf8.Valid(body):
		_, extension, _ := strings.Cut(cmp.Or(kind, "/bin"), "/")
		d.files = []api.Attachment{{Name: "delivery." + extension, Data: body}}
	default:
		d.text = strings.TrimSpace(strings.TrimPrefix(string(body), "\ufeff"))
		if kind == "application/x-www-form-urlencoded" {
			d.text = decodeForm(d.text)
		}
	}
	return nil
}

// decodeForm returns a form's fields, or the JSON that GitHub sends as its only one.
// What is no form is returned as it is, since curl -d gives that type to any text.
func decodeForm(text string) string {
	form, err := url.ParseQuery(text)
	if err != nil || strings.ContainsAny(text, " \n\"") || !strings.Contains(text, "=") {
		return text
	}
	var fields []string
	for _, name := range slices.Sorted(maps.Keys(form)) {
		for _, value := range form[name] {
			fields = append(fields, name+": "+value)
		}
	}
	decoded := strings.Join(fields, "\n")
	if len(fields) == 1 {
		decoded = strings.TrimPrefix(decoded, "payload: ")
	}
	if !utf8.ValidString(decoded) {
		return text
	}
	return decoded
}

func (d *delivery) readForm(form *multipart.Reader) error {
	var fields []string
	for range maxParts + 1 {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a form that was cut short
			d.text = strings.Join(fields, "\n")
			return nil
		} else if err != nil {
			return err
		}
		data, err := io.ReadAll(part)
		switch {
		case err != nil:
			return err
		case part.FileName() != "" || !utf8.Valid(data):
			d.files = append(d.files, api.Attachment{Name: cmp.Or(part.FileName(), part.FormName()), Data: data})
		default:
			fields = append(fields, part.FormName()+": "+string(data))
		}
	}
	return fmt.Errorf("the form has over %d parts", maxParts)
}
