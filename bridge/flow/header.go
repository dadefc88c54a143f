package flow

import (
	"errors"
	"fmt"
	"strings"
)

// Header is the kind of a packet's outermost header, which OpenFlow calls its
// packet type: a namespace in the high 16 bits, and a type in the low ones.
type Header uint32

// The usual headers. HeaderOf gives others.
const (
	HeaderEthernet      Header = 0
	HeaderIPv4                 = byEtherType | etherIPv4
	HeaderIPv6                 = byEtherType | etherIPv6
	HeaderMPLS                 = byEtherType | etherMPLS
	HeaderMPLSMulticast        = byEtherType | etherMPLSMulticast
	HeaderNSH                  = byEtherType | etherNSH

	byEtherType   Header = 1 << 16
	headerNext    Header = 0xfffe // whatever the header that is removed says
	headerUnknown Header = 0xffffffff
	namespaces           = 5
)

// HeaderOf returns the header that has an Ethernet type.
func HeaderOf(etherType uint16) Header { return byEtherType | Header(etherType) }

// PacketType matches the outermost header. With any but HeaderEthernet, it takes
// the place of a condition such as IPv4, and the packet has no Ethernet fields.
func PacketType(h Header) Condition { return is(FieldPacketType, h) }

func (h Header) namespace() uint16 { return uint16(h >> 16) }

// etherType returns the Ethernet type of a packet that starts with h. frameType is the one in its Ethernet header.
func (h Header) etherType(frameType uint16) uint16 {
	switch {
	case h == HeaderEthernet:
		return frameType
	case h.namespace() == byEtherType.namespace():
		return uint16(h)
	}
	return 0
}

// String returns h as a match shows it, such as (1,0x894f).
func (h Header) String() string { return string(h.format(nil)) }

func (h Header) format(b []byte) []byte {
	b = append(appendNumber(b, "(", h.namespace()), ',')
	return append(appendHex(b, uint64(uint16(h))), ')')
}

func parseHeader(s string) (Header, error) {
	inner, opened := strings.CutPrefix(s, "(")
	inner, closed := strings.CutSuffix(inner, ")")
	first, second, _ := strings.Cut(inner, ",")
	namespace, err1 := parseNumber[uint16](strings.TrimSpace(first))
	kind, err2 := parseNumber[uint16](strings.TrimSpace(second))
	if !opened || !closed || errors.Join(err1, err2) != nil {
		return 0, fmt.Errorf("%q is not a packet type; write (namespace,type), like (1,0x894f)", clip(s))
	}
	return Header(namespace)<<16 | Header(kind), nil
}
