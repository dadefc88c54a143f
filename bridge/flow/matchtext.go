package flow

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// protocols are the shorthands for an Ethernet type and an IP protocol, the
// more specific first.
var protocols = [...]struct {
	name  string
	ether uint16
	proto uint8
}{
	{"tcp", etherIPv4, protoTCP}, {"udp", etherIPv4, protoUDP}, {"icmp", etherIPv4, protoICMP}, {"sctp", etherIPv4, protoSCTP},
	{"tcp6", etherIPv6, protoTCP}, {"udp6", etherIPv6, protoUDP}, {"icmp6", etherIPv6, protoICMPv6}, {"sctp6", etherIPv6, protoSCTP},
	{"ip", etherIPv4, 0}, {"ipv6", etherIPv6, 0}, {"arp", etherARP, 0}, {"rarp", etherRARP, 0},
	{"mpls", etherMPLS, 0}, {"mplsm", etherMPLSMulticast, 0},
	{"ipv4", etherIPv4, 0}, {"ip4", etherIPv4, 0}, {"ip6", etherIPv6, 0},
}

// String returns m in ovs-ofctl's syntax, the same text for equal matches.
func (m Match) String() string { return string(trimComma(m.format(nil))) }

// format appends each condition and a comma.
func (m Match) format(b []byte) []byte {
	var k key
	if k.fill(m) != nil {
		for _, c := range m {
			b = append(c.format(b), ',')
		}
		return b
	}
	var saidEther, saidProto bool
	for _, p := range protocols {
		if k.low(FieldEthType) == uint64(p.ether) && (p.proto == 0 || k.low(FieldIPProto) == uint64(p.proto)) {
			b = append(append(b, p.name...), ',')
			saidEther, saidProto = true, p.proto != 0
			break
		}
	}
	for f := k.next(0); f != 0; f = k.next(f) {
		if (f != FieldEthType || !saidEther) && (f != FieldIPProto || !saidProto) {
			b = append(Condition{field: f, value: k.slots[f].value, mask: k.slots[f].mask}.format(b), ',')
		}
	}
	for _, c := range m {
		if c.field == fieldOpaque {
			b = append(c.format(b), ',')
		}
	}
	return b
}

// String returns c in ovs-ofctl's syntax.
func (c Condition) String() string { return string(c.format(nil)) }

func (c Condition) format(b []byte) []byte {
	switch f, n := c.field, c.value.Lo; {
	case f == 0:
		return fmt.Appendf(b, "invalid(%q)", c.text)
	case f == FieldPacketType && c.value.isZero() && c.mask == fields[f].exact:
		return append(b, "eth"...)
	case f == fieldOpaque:
		return fmt.Appendf(b, "unknown_field(0x%x)=0x%x", c.text[:4], c.text[4:])
	case f == FieldVLANID && c.mask == fields[f].exact && n>>12 == 1:
		return appendNumber(b, "dl_vlan=", n&^tagPresent)
	case f == FieldVLANID:
		return fmt.Appendf(b, "vlan_tci=0x%04x/0x%04x", n, c.mask.Lo)
	case f == FieldDSCP && n < 64:
		return appendNumber(b, "nw_tos=", n<<2)
	}
	return appendField(append(append(b, c.field.matchName()...), '='), c.field, c.value, c.mask)
}

// appendCondition parses one term of a match. name is in lower case.
func appendCondition(m Match, name, value string) (Match, error) {
	if name == "eth" && value == "" {
		return append(m, PacketType(HeaderEthernet)), nil
	}
	if name == "dl_vlan" {
		if value == "*" {
			return m, nil
		}
		v, err := parseNumber[VLAN](value)
		if v == 0xffff {
			return append(m, NoVLAN()), err
		}
		return append(m, VLANID(v)), err
	}
	if f, ok := fieldsByName[name]; ok {
		if value == "*" {
			return m, nil
		}
		if f == FieldInPort16 {
			f = FieldInPort
		}
		c, err := parseField(f, value)
		return append(m, c), err
	}
	if strings.Contains(name, "[") {
		c, err := parseBitsCondition(name, value)
		return append(m, c), err
	}
	for _, p := range protocols {
		switch {
		case p.name != name:
		case value != "":
			return m, errors.New("a protocol takes no value; give it alone, and its fields after a comma")
		case p.proto == 0:
			return append(m, EthType(p.ether)), nil
		default:
			return append(m, EthType(p.ether), IPProto(p.proto)), nil
		}
	}
	return m, unknownInMatch(name)
}

// parseBitsCondition reads a condition on some bits of a field, such as reg0[4..7]=2.
func parseBitsCondition(name, value string) (Condition, error) {
	part, err := parseSubfield(name)
	if err != nil {
		return Condition{}, err
	}
	v, err := parseWide(value)
	if err != nil {
		return Condition{}, err
	}
	if !v.within(ones(part.width())) {
		return Condition{}, fmt.Errorf("the value does not fit the %d bits of %s; name more bits", part.width(), part)
	}
	offset := uint(part.Offset)
	return Is(part.Field, v.shl(offset)).MaskedBy(ones(part.width()).shl(offset)), nil
}

// resolveNames settles the names whose meaning depends on the protocol, such
// as tp_dst, and nw_src in an ARP match.
func resolveNames(m Match) {
	first := func(f Field) uint64 {
		if i := slices.IndexFunc(m, func(c Condition) bool { return c.field == f }); i >= 0 {
			return m[i].value.Lo
		}
		return 0
	}
	ether := Header(first(FieldPacketType)).etherType(uint16(first(FieldEthType)))
	proto := first(FieldIPProto)
	arp := ether == etherARP || ether == etherRARP
	for i := range m {
		switch c := &m[i]; {
		case c.field == FieldTCPSrc || c.field == FieldTCPDst:
			c.field = transportField(c.field, proto)
		case (c.field == FieldICMPType || c.field == FieldICMPCode) && ether == etherIPv6:
			c.field += FieldICMPv6Type - FieldICMPType
		case (c.field == FieldIPv4Src || c.field == FieldIPv4Dst) && arp:
			c.field += FieldARPSPA - FieldIPv4Src
		case c.field == FieldIPProto && arp && c.mask == fields[FieldIPProto].exact:
			*c = Is(FieldARPOp, c.value)
		}
	}
}

// transportField turns a TCP port field into that of proto, if it has ports.
func transportField(tcp Field, proto uint64) Field {
	switch proto {
	case protoUDP:
		return tcp + FieldUDPSrc - FieldTCPSrc
	case protoSCTP:
		return tcp + FieldSCTPSrc - FieldTCPSrc
	}
	return tcp
}
