package standalone

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// maxProfileSize is Neutron's limit.
	maxProfileSize  = 4095
	maxProfileDepth = 8
)

// readProfile reads a port's binding_profile. Its faults quote nothing, as a profile is not for the log.
func readProfile(o object) resource.Profile {
	n := o.get("binding_profile")
	if n == nil {
		return resource.Profile{}
	}
	text := o.profileValue(n, 0)
	profile, err := resource.ParseProfile(text)
	switch {
	case len(text) > maxProfileSize:
		o.fail(o.at(n), "binding_profile is over the limit of %d bytes as JSON; shorten it", maxProfileSize)
	case err != nil:
		o.fail(o.at(n), "binding_profile must be a mapping, like {key: value}")
	}
	return profile
}

// profileValue turns YAML into JSON. A scalar is a string, unless it is plain and is JSON as it stands.
func (r *reader) profileValue(n *yaml.Node, depth int) json.RawMessage {
	n = r.visit(n)
	if depth > maxProfileDepth || r.stopped() {
		r.fail(r.at(n), "binding_profile is nested more than %d deep; flatten it", maxProfileDepth)
		return nil
	}
	switch {
	case n.Kind == yaml.MappingNode:
		return encode(r.profileFields(n, depth))
	case n.Kind == yaml.SequenceNode:
		items := []json.RawMessage{}
		for _, item := range n.Content {
			items = append(items, r.profileValue(item, depth+1))
		}
		return encode(items)
	case n.ShortTag() == "!!null":
		return nil
	case n.Style == 0 && json.Valid([]byte(n.Value)):
		return json.RawMessage(n.Value)
	}
	return encode(n.Value)
}

func (r *reader) profileFields(n *yaml.Node, depth int) map[string]json.RawMessage {
	fields := map[string]json.RawMessage{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key := r.visit(n.Content[i])
		if _, twice := fields[key.Value]; twice || key.Kind != yaml.ScalarNode || key.ShortTag() == "!!merge" {
			r.fail(r.at(key), "binding_profile: a key is repeated, or is not plain text; write each once, without <<")
		}
		fields[key.Value] = r.profileValue(n.Content[i+1], depth+1)
	}
	return fields
}

func encode[T string | []json.RawMessage | map[string]json.RawMessage](value T) json.RawMessage {
	text, _ := json.Marshal(value) // These always encode.
	return text
}
