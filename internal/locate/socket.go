package locate

import (
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"agent-supervisor/internal/stricttoml"
)

// Keys lists what the tables on the way to the socket's path may hold. Any other
// key there could be a misspelling of one that names the socket.
var Keys = map[string]string{
	"":                "state_dir require cdi_dirs model agents credentials proxy channels host_tools routes people service audit console alerts",
	"channels":        "socket http telegram webhook e2b",
	"channels.socket": "path group",
}

// Socket returns the socket that the configuration at path names, or that of the
// defaults for "". It looks at no other setting, and is sure only if no mistake
// in the file could have a bearing on the answer.
func Socket(path string) (socket string, sure bool) {
	var found naming
	if path != "" {
		data, err := stricttoml.ReadFile(path)
		if err != nil || !found.read(data) {
			return "", false
		}
	}
	_, socket, err := Places(path, found.stateDir, found.socket)
	return socket, err == nil
}

// A naming is the two settings that place the socket.
type naming struct{ stateDir, socket string }

func (n *naming) read(document []byte) (sure bool) {
	var parser unstable.Parser
	var table []string
	for parser.Reset(document); parser.NextExpression(); {
		node := parser.Expression()
		var key []string
		if node.Kind == unstable.KeyValue {
			key = slices.Clone(table)
		}
		for parts := node.Key(); parts.Next(); {
			key = append(key, string(parts.Node().Data))
		}
		if node.Kind != unstable.KeyValue {
			table = key
		}
		if !inPlace(key) || !n.note(strings.Join(key, "."), node) {
			return false
		}
	}
	return parser.Error() == nil
}

// inPlace refuses a key that is unknown on the way to the socket's path, and one
// of that way's own that has slipped into another table.
func inPlace(key []string) bool {
	const maxParts = 8
	if len(key) > maxParts {
		return false
	}
	for i, part := range key {
		known, onTheWay := Keys[strings.Join(key[:i], ".")]
		if onTheWay && !slices.Contains(strings.Fields(known), part) ||
			!onTheWay && (part == "state_dir" || part == "channels" || part == "socket") {
			return false
		}
	}
	return true
}

func (n *naming) note(key string, node *unstable.Node) (sure bool) {
	var setting *string
	switch key {
	case "state_dir":
		setting = &n.stateDir
	case "channels.socket.path":
		setting = &n.socket
	case "channels", "channels.socket":
		return node.Kind == unstable.Table
	default:
		return !strings.HasPrefix(key, "state_dir.") && !strings.HasPrefix(key, "channels.socket.path.")
	}
	if node.Kind != unstable.KeyValue || node.Value().Kind != unstable.String || *setting != "" {
		return false
	}
	*setting = string(node.Value().Data)
	return *setting != ""
}
