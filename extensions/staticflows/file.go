package staticflows

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/l2agent/l2agent/extensions"
)

const (
	formatVersion = "1"
	maxFileSize   = 32 << 20
	maxEntries    = 1_000_000
	// maxMarks bounds the tree of what is parsed at a time.
	maxMarks = 1_000_000
	// chunkSize is how much of a long file is parsed at a time. A YAML tree takes some twenty times the
	// room of its text.
	chunkSize = 128 << 10
)

var errTooMany = fmt.Errorf("the file is over the limit of %d entries", maxEntries)

// fault is something wrong at a line of the file.
type fault struct {
	line int
	err  error
}

// parseFile reads the entries. An error means that the file as a whole cannot be read.
func parseFile(data []byte) (entries []entry, faults []fault, err error) {
	if bytes.Count(data, []byte("\n- ")) > maxEntries {
		return nil, nil, errTooMany
	}
	if entries, ok := readRegular(data); ok {
		return entries, nil, nil
	}
	return parseYAML(data)
}

func parseYAML(data []byte) (entries []entry, faults []fault, err error) {
	r := reader{}
	if !r.inChunks(data) {
		r = reader{}
		err = r.read(data)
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
		r.filled += max(1, len(resolve(child).Value))
	}
	if r.filled > maxFileSize {
		return fmt.Errorf("with its aliases filled in, the file is over the limit of %d MiB", maxFileSize>>20)
	}
	return nil
}

// inChunks reads a long list in pieces, cut before a dash in the first column. It reports false for a
// file that is short, or whose pieces do not all stand alone.
func (r *reader) inChunks(data []byte) bool {
	if len(data) < 2*chunkSize {
		return false
	}
	for len(data) > 0 {
		end := len(data)
		if end > chunkSize {
			if i := bytes.Index(data[chunkSize:], []byte("\n- ")); i >= 0 {
				end = chunkSize + i + 1
			}
		}
		if r.read(data[:end]) != nil {
			return false
		}
		r.offset += bytes.Count(data[:end], []byte("\n"))
		data = data[end:]
	}
	return true
}

func (r *reader) read(data []byte) error {
	if marks(data) > maxMarks {
		return fmt.Errorf("the file is over the limit of %d fields and list items; "+
			"a plain list with no aliases, and each dash in the first column, may have more", maxMarks)
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s; %s", strings.TrimPrefix(err.Error(), "yaml: "), remedy(data))
		}
		if len(doc.Content) == 0 || doc.Content[0].Tag == "!!null" {
			continue
		}
		if err := r.count(doc.Content[0]); err != nil {
			return err
		}
		list, err := unwrap(doc.Content[0])
		if err != nil {
			return err
		}
		r.sawList = true
		for _, node := range list.Content {
			if len(r.entries)+len(r.faults) == maxEntries {
				return errTooMany
			}
			if err := r.count(resolve(node)); err != nil {
				return err
			}
			if e, line, err := readEntry(resolve(node)); err != nil {
				r.faults = append(r.faults, fault{line + r.offset, err})
			} else {
				e.line += r.offset
				r.entries = append(r.entries, e)
			}
		}
	}
}

// marks counts the punctuation that can begin a field, a list item or a document, each worth about two nodes
// of a YAML tree. A dash or a colon can only before white space, some of which lies beyond ASCII.
func marks(data []byte) (n int) {
	var last byte
	for _, c := range data {
		if c == ',' || c == '[' || c == '{' || c == '?' || (last == '-' || last == ':') && (c <= ' ' || c > '~') {
			n++
		}
		last = c
	}
	return n
}

// remedy guesses why a text is not YAML, from the slips that are hard to see.
func remedy(data []byte) string {
	switch {
	case bytes.Contains(data, []byte("```")):
		return "remove the lines of backticks that came with a copy from a web page"
	case bytes.ContainsRune(data, '\u00a0'):
		return "the file has no-break spaces; replace them with plain ones"
	case bytes.Contains(data, []byte("\n\t")):
		return "indent with spaces, not tabs"
	default:
		return `a flow that starts with a brace or holds ": " needs quotes`
	}
}

// unwrap finds the list of entries: the document itself, or its "flows" if it states a version.
func unwrap(doc *yaml.Node) (*yaml.Node, error) {
	list := doc
	for i := 0; doc.Kind == yaml.MappingNode && i < len(doc.Content); i += 2 {
		switch key, value := doc.Content[i], resolve(doc.Content[i+1]); fold(key.Value) {
		case "flows":
			list = value
		case "version":
			if fold(value.Value) != formatVersion {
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
		key, value := node.Content[i], resolve(node.Content[i+1])
		name := fold(key.Value)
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
			e.text, e.line = oneLine(value.Value), key.Line
		case "each_port":
			if err := extensions.Bool(&e.eachPort)(value.Value); err != nil {
				return e, key.Line, fmt.Errorf("each_port: %w", err)
			}
		default:
			return e, key.Line, fmt.Errorf("unknown field %.64q; the fields are bridge, flow and each_port", key.Value)
		}
	}
	if e.bridge == "" || e.text == "" {
		return e, node.Line, errors.New("an entry needs both bridge and flow")
	}
	return e, 0, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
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

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }
