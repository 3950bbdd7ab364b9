// Package openshell turns a sandbox policy of NVIDIA's OpenShell into a
// configuration that admits no more, and says what it had to leave out.
package openshell

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/stricttoml"
)

// The limits on a file, with its aliases written out.
const (
	maxDepth    = 32
	maxKeys     = 1000
	maxText     = 8 << 10
	maxValues   = 200_000
	maxExpanded = 4 << 20
)

// A document is version 1 of the schema. A key that is not here is an error, as it
// is for OpenShell: it could be a restriction.
type document struct {
	Version    number `yaml:"version"`
	Filesystem struct {
		IncludeWorkdir bool     `yaml:"include_workdir"`
		ReadOnly       []string `yaml:"read_only"`
		ReadWrite      []string `yaml:"read_write"`
	} `yaml:"filesystem_policy"`
	Landlock struct {
		Compatibility string `yaml:"compatibility"`
	} `yaml:"landlock"`
	Process struct {
		User  string `yaml:"run_as_user"`
		Group string `yaml:"run_as_group"`
	} `yaml:"process"`
	Policies    map[string]networkPolicy `yaml:"network_policies"`
	Middlewares map[string]middleware    `yaml:"network_middlewares"`
}

type networkPolicy struct {
	Name      string     `yaml:"name"`
	Endpoints []endpoint `yaml:"endpoints"`
	Binaries  []struct {
		Path    string    `yaml:"path"`
		Harness yaml.Node `yaml:"harness"`
	} `yaml:"binaries"`
}

type endpoint struct {
	Host        string   `yaml:"host"`
	Path        string   `yaml:"path"`
	Port        number   `yaml:"port"`
	Ports       []number `yaml:"ports"`
	Protocol    string   `yaml:"protocol"`
	Enforcement string   `yaml:"enforcement"`
	Access      string   `yaml:"access"`
	Rules       []struct {
		Allow matcher `yaml:"allow"`
	} `yaml:"rules"`
	DenyRules  []matcher `yaml:"deny_rules"`
	AllowedIPs []string  `yaml:"allowed_ips"`
	TLS        string    `yaml:"tls"`
	// EncodedSlash is no bool, which would take "yes" for true.
	EncodedSlash yaml.Node `yaml:"allow_encoded_slash"`

	Binding        yaml.Node `yaml:"credential_binding"`
	Signing        string    `yaml:"credential_signing"`
	RewriteBody    bool      `yaml:"request_body_credential_rewrite"`
	RewriteSockets bool      `yaml:"websocket_credential_rewrite"`

	// These change nothing in what is carried over.
	Uninspected      yaml.Node `yaml:"allow_uninspected_credentials"`
	SigningService   yaml.Node `yaml:"signing_service"`
	SigningRegion    yaml.Node `yaml:"signing_region"`
	PersistedQueries yaml.Node `yaml:"persisted_queries"`
	GraphQLQueries   yaml.Node `yaml:"graphql_persisted_queries"`
	GraphQLMaxBody   yaml.Node `yaml:"graphql_max_body_bytes"`
	JSONRPC          yaml.Node `yaml:"json_rpc"`
	MCP              yaml.Node `yaml:"mcp"`
}

// A matcher is one rule that allows or denies.
type matcher struct {
	Method        string               `yaml:"method"`
	Path          string               `yaml:"path"`
	Query         map[string]yaml.Node `yaml:"query"`
	Command       string               `yaml:"command"`
	OperationType string               `yaml:"operation_type"`
	OperationName string               `yaml:"operation_name"`
	Fields        []string             `yaml:"fields"`
	Tool          yaml.Node            `yaml:"tool"`
	Params        map[string]yaml.Node `yaml:"params"`
}

// readsBody reports whether a matcher asks about more than a request's first line.
func (m matcher) readsBody() bool {
	return m.Command+m.OperationType+m.OperationName != "" || len(m.Fields)+len(m.Params) > 0 || !m.Tool.IsZero()
}

type middleware struct {
	Name       string    `yaml:"name"`
	Middleware string    `yaml:"middleware"`
	Order      yaml.Node `yaml:"order"`
	Config     yaml.Node `yaml:"config"`
	OnError    yaml.Node `yaml:"on_error"`
	Endpoints  struct {
		Include []string `yaml:"include"`
		Exclude []string `yaml:"exclude"`
	} `yaml:"endpoints"`
}

// A number is decimal. The library would read 0443 as 291, and 443.9 as 443.
type number uint16

func (n *number) UnmarshalYAML(node *yaml.Node) error {
	value, err := strconv.ParseUint(node.Value, 10, 16)
	if err != nil || node.Kind != yaml.ScalarNode {
		return fmt.Errorf("line %d: %.64q is not a number from 0 to 65535", node.Line, node.Value)
	}
	*n = number(value)
	return nil
}

func parse(data []byte) (*document, error) {
	if len(data) > stricttoml.MaxSize {
		return nil, fault.New("it is larger than 1 MiB").Hint("check that this is the right file")
	}
	var tree, second yaml.Node
	outline := yaml.NewDecoder(bytes.NewReader(data))
	if err := outline.Decode(&tree); errors.Is(err, io.EOF) {
		return nil, fault.New("it is empty").Hint("name the file that holds the policy")
	} else if err != nil {
		return nil, invalid(err)
	}
	if err := outline.Decode(&second); !errors.Is(err, io.EOF) {
		return nil, fault.New("it has more than one YAML document").Hint("keep only the policy, from its line \"version: 1\" on")
	}
	if err := new(size).add(&tree, 0); err != nil {
		return nil, err
	}
	var doc document
	strict := yaml.NewDecoder(bytes.NewReader(data))
	strict.KnownFields(true)
	if err := strict.Decode(&doc); err != nil {
		return nil, invalid(err)
	}
	if doc.Version != 1 {
		return nil, fault.New("it does not say \"version: 1\"").Hint("give a whole sandbox policy; no other version is known")
	}
	return &doc, nil
}

// invalid keeps the library's first complaint, without the names of Go's types.
func invalid(err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if list, ok := errors.AsType[*yaml.TypeError](err); ok {
		text = list.Errors[0]
		if before, _, unknown := strings.Cut(text, " not found in type "); unknown {
			text = before + " is not known there"
		} else if before, _, wrong := strings.Cut(text, " into "); wrong {
			text = strings.Replace(before, "cannot unmarshal", "the schema has no place for", 1)
		}
	}
	return fault.New(escape.Line(fmt.Sprintf("%.300s", text))).Hint("correct it: only a valid sandbox policy of version 1 is imported")
}

// A size is how much of a file has been walked.
type size struct{ values, bytes int }

func (s *size) add(node *yaml.Node, depth int) error {
	const remedy = "write out its aliases, or split the policy"
	s.values, s.bytes = s.values+1, s.bytes+len(node.Value)
	switch {
	case depth > maxDepth:
		return fault.Errorf("line %d: it is nested more than %d deep", node.Line, maxDepth).Hint(remedy)
	case len(node.Value) > maxText:
		return fault.Errorf("line %d: a value is longer than 8 KiB", node.Line).Hint("shorten or remove it")
	case s.values > maxValues || s.bytes > maxExpanded:
		return fault.Errorf("with its aliases it has more than %d values, or 4 MiB", maxValues).Hint(remedy)
	case node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys:
		return fault.Errorf("line %d: a mapping has more than %d keys", node.Line, maxKeys).Hint(remedy)
	case node.Kind == yaml.AliasNode:
		return s.add(node.Alias, depth+1)
	}
	keys := map[string]bool{}
	for i, child := range node.Content {
		// The library drops such entries unseen, and their denials with them.
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			if child.Kind != yaml.ScalarNode || child.ShortTag() == "!!null" || child.ShortTag() == "!!binary" || child.ShortTag() == "!!merge" || keys[child.Value] {
				return fault.Errorf("line %d: a key is repeated, or is no plain name", child.Line).Hint("give each key once; OpenShell's schema has no << either")
			}
			keys[child.Value] = true
		}
		if err := s.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
