package standalone

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/extensions/yamlfile"
	"github.com/l2agent/l2agent/internal/base/usertext"
)

const (
	// maxValues bounds the walk through the trees, in which an alias counts anew.
	maxValues = 2_000_000
	// maxMergeDepth bounds << within <<. All other nesting is fixed by the format.
	maxMergeDepth = 8
	maxIDLength   = 255
	maxFaults     = 10
)

type place struct {
	file string
	line int
}

func (p place) String() string { return p.file + ":" + strconv.Itoa(p.line) }

// reader walks YAML trees by hand, so that each fault has a line and scalars keep their text.
// After a fault it returns zero values and goes on, up to maxFaults.
type reader struct {
	file    string
	faults  []string
	parser  yamlfile.Parser
	visited int
}

func (r *reader) at(n *yaml.Node) place { return place{r.file, n.Line} }
func (r *reader) stopped() bool         { return len(r.faults) >= maxFaults || r.visited > maxValues }

// cost is how much some files take of the limits that hold for all together.
type cost struct{ items, values int }

func (r *reader) cost() cost { return cost{r.parser.Items(), r.visited} }

func (c cost) plus(d cost) cost   { return cost{c.items + d.items, c.values + d.values} }
func (c cost) minus(d cost) cost  { return cost{c.items - d.items, c.values - d.values} }
func (c cost) withinLimits() bool { return c.items <= yamlfile.MaxItems && c.values <= maxValues }

func (r *reader) fail(at place, format string, args ...any) {
	if r.stopped() {
		return
	}
	if fault := at.String() + ": " + fmt.Sprintf(format, args...); !slices.Contains(r.faults, fault) {
		r.faults = append(r.faults, fault)
	}
}

func (r *reader) err() error {
	if len(r.faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(r.faults, " | "))
}

// documents parses a file, and returns the root of each document that has one.
func (r *reader) documents(f file) []*yaml.Node {
	r.file = f.path
	roots, err := r.parser.Parse(yamlfile.Text(f.data))
	if syntax, ok := errors.AsType[*yamlfile.SyntaxError](err); ok {
		r.fail(place{f.path, syntax.Line}, "%s", syntax.Problem)
	} else if err != nil {
		r.fail(place{f.path, 1}, "the description is %v", err)
	} else if len(roots) == 0 {
		r.fail(place{f.path, 1}, emptyFile)
	}
	return roots
}

const emptyFile = "the file is empty; if that is meant, write ports: []"

// visit resolves an alias, and counts the value against the limit. Long text counts for more.
func (r *reader) visit(n *yaml.Node) *yaml.Node {
	target := yamlfile.Resolve(n)
	cost := 1 + len(target.Value)/64
	if r.visited+cost > maxValues {
		r.fail(r.at(n), "with its aliases filled in, the description is over the limit of %d values", maxValues)
	}
	r.visited += cost
	return target
}

// object is a mapping whose keys have been checked.
type object struct {
	*reader
	place  place
	kind   string
	fields map[string]*yaml.Node
}

// synonyms are the longer names that Neutron's API has for some fields.
var synonyms = map[string]string{
	"provider:network_type": "network_type", "provider:physical_network": "physical_network",
	"provider:segmentation_id": "segmentation_id", "binding:host_id": "host", "security_group_rules": "rules",
	"port_associations": "associations", "binding:profile": "binding_profile",
}

func (r *reader) object(n *yaml.Node, kind string, names ...string) object {
	o := object{reader: r, place: r.at(n), kind: kind, fields: make(map[string]*yaml.Node, len(names))}
	o.gather(n, names, 0)
	return o
}

func (o object) gather(n *yaml.Node, names []string, depth int) {
	if n.Kind != yaml.MappingNode {
		o.fail(o.at(n), "expected the fields of %s, like %s: ...", o.kind, names[0])
		return
	}
	var merges []*yaml.Node
	for i := 0; i+1 < len(n.Content) && !o.stopped(); i += 2 {
		key, value := o.visit(n.Content[i]), o.visit(n.Content[i+1])
		name := yamlfile.Name(key)
		if short, ok := synonyms[name]; ok {
			name = short
		}
		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				merges = append(merges, o.visit(item))
			}
		case key.Tag == "!!merge":
			merges = append(merges, value)
		case !slices.Contains(names, name):
			o.fail(o.at(key), "%.64q is not a field of %s; %s", key.Value, o.kind, suggest(name, names))
		case o.fields[name] == nil:
			o.fields[name] = value
		case depth == 0:
			o.fail(o.at(key), "%s is given twice; keep one, or start a new item with a dash", name)
		}
	}
	for _, merge := range merges {
		if depth == maxMergeDepth {
			o.fail(o.at(merge), "merges with << are nested over the limit of %d", maxMergeDepth)
			return
		}
		if !o.stopped() {
			o.gather(merge, names, depth+1)
		}
	}
}

func suggest(word string, names []string) string {
	near := usertext.Closest(word, names)
	for _, name := range names {
		if near == "" && len(word) >= 3 && strings.HasPrefix(name, word+"_") {
			near = name
		}
	}
	if near != "" {
		return "did you mean " + near + "?"
	}
	return "the fields are " + strings.Join(names, ", ")
}

// where returns the place of a field, or else of the object.
func (o object) where(name string) place {
	if n := o.fields[name]; n != nil {
		return o.at(n)
	}
	return o.place
}

// get returns nil for a field that is absent or null. One with nothing after the colon is a fault: the
// file was cut there, or a template lost a value, and taking it for absent could widen a rule.
func (o object) get(name string) *yaml.Node {
	n := o.fields[name]
	if n == nil || !yamlfile.IsNull(n) {
		return n
	}
	if n.Value == "" {
		o.fail(o.at(n), "%s has no value; give it one, write [] for an empty list, or remove it", name)
	}
	return nil
}

func (o object) require(names ...string) {
	for _, name := range names {
		// An object with no fields at all has been reported as something else.
		if n := o.fields[name]; n == nil && (len(o.fields) > 0 || len(o.faults) == 0) {
			o.fail(o.place, "%s needs %s", o.kind, name)
		} else if n != nil && yamlfile.IsNull(n) && n.Value != "" {
			o.fail(o.at(n), "%s needs %s; put %s in quotes if it is meant as text", o.kind, name, n.Value)
		}
	}
}

// scalar returns a value as it was written, whatever type YAML would give it.
func (r *reader) scalar(n *yaml.Node, name string) string {
	text := n.Value
	if n.Style == 0 {
		text = strings.TrimSpace(text)
	}
	switch {
	case n.Kind != yaml.ScalarNode:
		r.fail(r.at(n), "%s takes a single value here, not a list or fields", name)
	case strings.TrimSpace(text) == "":
		r.fail(r.at(n), "%s is empty; give it a value or remove it", name)
	case len(text) > maxIDLength:
		r.fail(r.at(n), "%s is over the limit of %d bytes", name, maxIDLength)
	case strings.ContainsRune(text, unicode.ReplacementChar):
		r.fail(r.at(n), "%s is not UTF-8; save the file in that encoding", name)
	case n.Style == 0 && (strings.HasPrefix(text, "“") || strings.HasPrefix(text, "‘")):
		r.fail(r.at(n), `%s is in typographic quotes; use " instead`, name)
	default:
		return text
	}
	return ""
}

func (o object) text(name string) string {
	if n := o.get(name); n != nil {
		return o.scalar(n, name)
	}
	return ""
}

// textOrEmpty is text for a field that may be given as "".
func (o object) textOrEmpty(name string) string {
	if n := o.fields[name]; n != nil && n.Kind == yaml.ScalarNode && n.Value == "" && !yamlfile.IsNull(n) {
		return ""
	}
	return o.text(name)
}

func (o object) flag(name string) (value, set bool) {
	text := o.text(name)
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "":
		return false, false
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
	default:
		o.fail(o.where(name), "%s: %q is neither true nor false", name, text)
	}
	return false, true
}

// on reads a flag that is true by default.
func (o object) on(name string) bool {
	value, set := o.flag(name)
	return value || !set
}

// number reads decimal, so that 010 is ten and not, as in YAML 1.1, eight.
func (o object) number(name string, lo, hi int64) (value int64, set bool) {
	text := o.text(name)
	if text == "" {
		return 0, false
	}
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < lo || n > hi {
		o.fail(o.where(name), "%s: %q is not a whole number from %d to %d", name, text, lo, hi)
		return lo, true
	}
	return n, true
}

// each visits the items of a list. A single value counts as a list of one.
func (o object) each(name string, visit func(*yaml.Node)) {
	switch n := o.get(name); {
	case n == nil:
	case n.Kind == yaml.ScalarNode:
		visit(n)
	case n.Kind != yaml.SequenceNode:
		o.fail(o.at(n), "%s is a list; start each item with a dash", name)
	default:
		for _, item := range n.Content {
			item = o.visit(item)
			if o.stopped() {
				return
			}
			visit(item)
		}
	}
}
