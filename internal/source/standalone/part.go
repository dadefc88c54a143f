package standalone

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"

	"go.yaml.in/yaml/v3"
)

// part is what is remembered of one file. Its zero value stands for a file that is not there.
type part struct {
	cost cost
	// symbols holds the hashes of what the file defines.
	symbols []uint64
	// remote holds the ports of other hosts, and rest stands for all other items.
	remote []footprint
	rest   outline
}

func (s symbol) hash() uint64 { return maphash.Comparable(hashSeed, s) }

// outline tells whether some items are written as they were, apart from comments and layout. It is zero for no items.
type outline struct {
	checksum [sha256.Size]byte
	// hasAlias is true if the items depend on text that the checksum may not cover.
	hasAlias bool
}

func (o outline) same(other outline) bool { return o == other && !o.hasAlias }

// split returns the ports of other hosts than self, and the outline of the other items.
func (c content) split(self string) (remote []*port, rest outline) {
	var text []byte
	for _, item := range c.items {
		if item.port != nil && item.port.host != self {
			remote = append(remote, item.port)
			continue
		}
		text = append(text[:0], rest.checksum[:]...)
		text = appendText(text, item.section)
		text = rest.appendNode(text, item.node)
		rest.checksum = sha256.Sum256(text)
	}
	return remote, rest
}

func (o *outline) appendNode(text []byte, n *yaml.Node) []byte {
	o.hasAlias = o.hasAlias || n.Kind == yaml.AliasNode
	text = binary.AppendUvarint(text, uint64(n.Kind))
	text = binary.AppendUvarint(text, uint64(n.Style))
	text = appendText(text, n.Tag)
	text = appendText(text, n.Value)
	text = binary.AppendUvarint(text, uint64(len(n.Content)))
	for _, child := range n.Content {
		text = o.appendNode(text, child)
	}
	return text
}

func appendText(text []byte, s string) []byte {
	text = binary.AppendUvarint(text, uint64(len(s)))
	return append(text, s...)
}
