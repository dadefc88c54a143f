package staticflows

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/yamlfile"
)

const (
	formatVersion = "1"
	maxFileSize   = 32 << 20
	maxEntries    = 1_000_000
	// chunkSize is how much of a list with over yamlfile.MaxItems is parsed at a time. A YAML tree takes some twenty times the
	// room of its text.
	chunkSize = 128 << 10
)

var (
	errTooMany  = fmt.Errorf("the file is over the limit of %d entries", maxEntries)
	errNotPlain = fmt.Errorf("the file is %w; a plain list with no aliases, and each dash in the first column, may have more", yamlfile.ErrTooLarge)
)

// fault is something wrong at a line of the file.
type fault struct {
	line int
	err  error
}

// parseFile reads the entries. An error means that the file as a whole cannot be read.
func parseFile(data []byte) (entries []entry, faults []fault, err error) {
	text := yamlfile.Text(data)
	if strings.Count(text, "\n- ") > maxEntries {
		return nil, nil, errTooMany
	}
	var r reader
	if yamlfile.Fits(text) {
		err = r.read(text)
	} else {
		err = r.readLongList(text)
	}
	if err == nil && !r.sawList {
		err = errors.New("the file is empty; write [] to have no flows")
	}
	return r.entries, r.faults, err
}

type reader struct {
	entries []entry
	faults  []fault
	// offset is the number of lines before the text in hand.
	offset  int
	sawList bool
	// filled is the size of the fields read so far, in which an alias counts anew.
	filled int
}

// count holds a node, which is about to be read, against the limits.
func (r *reader) count(node *yaml.Node) error {
	for _, child := range node.Content {
		r.filled += max(1, len(yamlfile.Resolve(child).Value))
	}
	if r.filled > maxFileSize {
		return fmt.Errorf("with its aliases filled in, the file is over the limit of %d MiB", maxFileSize>>20)
	}
	return nil
}

// readLongList reads a file whose tree would not fit in memory, which the format allows for a plain list. It cuts
// the text before a dash in the first column, since the library can only return whole trees.
func (r *reader) readLongList(text string) error {
	for text != "" {
		end := len(text)
		if i := strings.Index(text[min(chunkSize, end):], "\n- "); i >= 0 {
			end = chunkSize + i + 1
		}
		err := r.read(text[:end])
		if syntax, ok := errors.AsType[*yamlfile.SyntaxError](err); ok {
			syntax.Line += r.offset
			return fmt.Errorf("%w (read as such a list, it fails at %w)", errNotPlain, syntax)
		}
		if errors.Is(err, yamlfile.ErrTooLarge) {
			return errNotPlain
		}
		if err != nil {
			return err
		}
		r.offset += strings.Count(text[:end], "\n")
		text = text[end:]
	}
	return nil
}

func (r *reader) read(text string) error {
	roots, err := new(yamlfile.Parser).Parse(text)
	if err != nil {
		return err
	}
	for _, root := range roots {
		if err := r.readDocument(root); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readDocument(root *yaml.Node) error {
	if err := r.count(root); err != nil {
		return err
	}
	list, err := unwrap(root)
	if err != nil {
		return err
	}
	r.sawList = true
	for _, node := range list.Content {
		if len(r.entries)+len(r.faults) == maxEntries {
			return errTooMany
		}
		node = yamlfile.Resolve(node)
		if err := r.count(node); err != nil {
			return err
		}
		e, line, err := readEntry(node)
		if err != nil {
			r.faults = append(r.faults, fault{line + r.offset, err})
			continue
		}
		e.line += r.offset
		r.entries = append(r.entries, e)
	}
	return nil
}

// unwrap finds the list of entries: the document itself, or its "flows" if it states a version.
func unwrap(doc *yaml.Node) (*yaml.Node, error) {
	list := doc
	for i := 0; doc.Kind == yaml.MappingNode && i < len(doc.Content); i += 2 {
		key, value := doc.Content[i], yamlfile.Resolve(doc.Content[i+1])
		switch yamlfile.Name(key) {
		case "flows":
			list = value
		case "version":
			if strings.TrimSpace(value.Value) != formatVersion {
				return nil, fmt.Errorf("line %d: format version %.64q is not known here; this agent reads version %s", value.Line, value.Value, formatVersion)
			}
		default:
			return nil, fmt.Errorf("line %d: %.64q is not expected here; each entry starts with a dash, as in \"- bridge: br-int\"", key.Line, key.Value)
		}
	}
	if list.Kind != yaml.SequenceNode {
		return nil, fmt.Errorf("line %d: expected a list of entries, each with bridge and flow", list.Line)
	}
	return list, nil
}

// readEntry returns an entry, or what is wrong with it and where.
func readEntry(node *yaml.Node) (e entry, line int, err error) {
	if node.Kind != yaml.MappingNode {
		return e, node.Line, errors.New("an entry needs the fields bridge and flow")
	}
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], yamlfile.Resolve(node.Content[i+1])
		name := yamlfile.Name(key)
		if seen[name] {
			return e, key.Line, fmt.Errorf("%s is given twice; is a dash missing before a new entry?", name)
		}
		seen[name] = true
		if value.Kind != yaml.ScalarNode {
			return e, key.Line, fmt.Errorf("%.64q must be plain text; put it in quotes", key.Value)
		}
		switch name {
		case "bridge":
			e.bridge = strings.TrimSpace(value.Value)
		case "flow":
			e.text = oneLine(value.Value)
			e.line = key.Line
		case "each_port":
			if err := extensions.Bool(&e.eachPort)(value.Value); err != nil {
				return e, key.Line, fmt.Errorf("each_port: %w", err)
			}
		case "bypasses_filters":
			if err := extensions.Bool(&e.bypasses)(value.Value); err != nil {
				return e, key.Line, fmt.Errorf("bypasses_filters: %w", err)
			}
		default:
			return e, key.Line, fmt.Errorf("unknown field %.64q; the fields are bridge, flow, each_port and bypasses_filters", key.Value)
		}
	}
	if e.bridge == "" || e.text == "" {
		return e, node.Line, errors.New("an entry needs both bridge and flow")
	}
	return e, 0, nil
}

// oneLine leaves single spaces between words, without a list of them, which could be many times the text's size.
func oneLine(text string) string {
	var line strings.Builder
	line.Grow(len(text) + 1)
	for word := range strings.FieldsSeq(text) {
		line.WriteString(word)
		line.WriteByte(' ')
	}
	return strings.TrimSuffix(line.String(), " ")
}
