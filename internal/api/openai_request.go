package api

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

// completionRequest is what counts in a chat completion request. The tools,
// sampling options and whatever else clients send are ignored.
type completionRequest struct {
	Model    string    `json:"model"`
	Stream   bool      `json:"stream"`
	Messages []message `json:"messages"`
}

type message struct {
	Role    string  `json:"role"`
	Content content `json:"content"`
}

// content is a message's text, or its list of parts.
type content []contentPart

type contentPart struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Image struct {
		URL string `json:"url"`
	} `json:"image_url"`
	File struct {
		Name string `json:"filename"`
		Data string `json:"file_data"`
	} `json:"file"`
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*c = content{{Type: "text"}}
		return json.Unmarshal(data, &(*c)[0].Text)
	}
	return json.Unmarshal(data, (*[]contentPart)(c))
}

func (c content) text() string {
	var texts []string
	for _, part := range c {
		if part.Type == "text" {
			texts = append(texts, part.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// files decodes the parts that are not text. It never fetches a URL.
func (c content) files() ([]Attachment, error) {
	var files []Attachment
	for _, part := range c {
		if part.Type == "text" {
			continue
		}
		encoded := cmp.Or(part.Image.URL, part.File.Data)
		name := "attachment"
		if header, rest, ok := strings.Cut(encoded, ";base64,"); ok {
			name, encoded = strings.ReplaceAll(strings.TrimPrefix(header, "data:"), "/", "."), rest
		}
		data, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || encoded == "" {
			return nil, fault.Invalid.Of(fault.Errorf("cannot read a part of the type %.32q", part.Type).Hint("send text, or an image or file inline as base64"))
		}
		if len(data) > core.MaxAttachment {
			return nil, fault.TooLarge.Of(fault.Errorf("an attachment is over %v", config.Size(core.MaxAttachment)).Hint("send a smaller file"))
		}
		files = append(files, Attachment{Name: cmp.Or(part.File.Name, name), Data: data})
	}
	return files, nil
}
