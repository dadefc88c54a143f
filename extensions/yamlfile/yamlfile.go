// Package yamlfile parses the YAML files that operators write, in bounded memory and with errors that name
// the line and a remedy. It returns trees, in which each value keeps its line and the text that was written.
//
// Package watchfile reads such a file from disk, and follows its edits.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxItems bounds the fields and list items that a Parser takes, counted by their punctuation. Nesting is
// bounded at 10,000 levels.
const MaxItems = 1_000_000

// ErrTooLarge is the error for a text that would take a Parser past MaxItems.
var ErrTooLarge = fmt.Errorf("over the limit of %d fields and list items", MaxItems)

// Text returns a file as UTF-8 with LF line ends. The file is UTF-8, or UTF-16 with a byte order mark. Other
// bytes become U+FFFD, so that a comment in a legacy code page does no harm; refuse that character in a name.
func Text(data []byte) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data)) // These replace, and never fail.
	text = strings.ToValidUTF8(text, "\ufffd")
	text = strings.ReplaceAll(text, "\ufeff", "") // Files joined with cat have a mark in the middle too.
	text = strings.ReplaceAll(text, "\r\n", "\n")
	return strings.ReplaceAll(text, "\r", "\n")
}

// Fits reports whether a text is within MaxItems.
func Fits(text string) bool { return countItems(text) <= MaxItems }

// Parser parses texts whose trees are kept together, and so share MaxItems. Its zero value is ready for use.
type Parser struct{ items int }

// Items returns how much of MaxItems the texts so far have taken.
func (p *Parser) Items() int { return p.items }

// Parse returns the root of each document of text that is not empty. The error is ErrTooLarge or a *SyntaxError.
//
// An alias stays one node, which may stand for a large tree or for its own parent. So whoever follows aliases
// has to bound the walk.
func (p *Parser) Parse(text string) ([]*yaml.Node, error) {
	p.items += countItems(text)
	if p.items > MaxItems {
		return nil, ErrTooLarge
	}
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return roots, nil
		}
		if err != nil {
			return nil, explain(text, err)
		}
		if len(doc.Content) == 1 && !IsNull(doc.Content[0]) {
			roots = append(roots, doc.Content[0])
		}
	}
}

// countItems counts the punctuation that can begin a field, a list item or a document. The library makes at
// most about two nodes for each, so the count bounds its memory before it runs.
func countItems(text string) (items int) {
	// A comma parts items only within brackets or braces, so before the first it is text.
	opened := false
	for i := range len(text) {
		switch text[i] {
		case '[', '{':
			opened = true
			items++
		case ',':
			if opened {
				items++
			}
		case '?':
			items++
		case '-', ':':
			// A tab ends these as a space does, and so do the line breaks beyond ASCII.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				items++
			}
		}
	}
	return items
}

// Resolve returns the node that an alias stands for, and any other node itself.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether a node is null, or has nothing after its colon.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// Name returns a key in the form in which to compare it: in lower case, without spaces around it.
func Name(key *yaml.Node) string { return strings.ToLower(strings.TrimSpace(key.Value)) }
