package flow

import (
	"fmt"
	"net/netip"
	"slices"
)

// Match is the conditions that a packet must all meet. Their order does not
// matter, and an empty Match takes every packet.
type Match []Condition

// Condition is a test of one field. A constructor that is given a bad argument
// returns a Condition that makes Validate and AppendBinary fail.
type Condition struct {
	value, mask Value
	// text is the TLV of an opaque field, or the complaint of a constructor.
	text  string
	field Field
}

// Is matches any field exactly.
func Is(f Field, v Value) Condition {
	if !f.known() {
		return invalid("%s is not a field; use one of the Field constants", f)
	}
	return Condition{field: f, value: v, mask: fields[f].exact}
}

func is[T unsigned](f Field, n T) Condition {
	return Condition{field: f, value: Value{Lo: uint64(n)}, mask: fields[f].exact}
}

func invalid(format string, args ...any) Condition {
	return Condition{text: fmt.Sprintf(format, args...)}
}

// Masked narrows the test to the bits that are set in mask.
func (c Condition) Masked(mask uint64) Condition { return c.MaskedBy(Uint(mask)) }

// MaskedBy is Masked for addresses and for masks of more than 64 bits.
func (c Condition) MaskedBy(mask Value) Condition {
	c.value = c.value.clear(c.mask.clear(mask)) // bits beyond the field stay, to be refused
	c.mask = c.mask.and(mask)
	return c
}

// Lookup returns what m asks of a field, however it was spelt: FieldVLANID
// answers for vlan_tci, with bit 0x1000 for "tagged", and a register for an
// xreg. ok is false if m is malformed or leaves the field open, and for the
// views (FieldInPort16, FieldVLANTCI, FieldTOS, and the wide registers).
func (m Match) Lookup(f Field) (value, mask Value, ok bool) {
	var k key
	if !f.known() || f.isView() || k.fill(m) != nil {
		return Value{}, Value{}, false
	}
	if f == FieldPacketType && k.isEthernet() {
		return Uint(uint64(HeaderEthernet)), fields[f].exact, true
	}
	if !k.has(f) {
		return Value{}, Value{}, false
	}
	return k.slots[f].value, k.slots[f].mask, true
}

// Complete returns m, with icmpv6_code=0 added if it tests a field of neighbour discovery. Only such packets have
// those fields, so the meaning is the same. But without the code, Open vSwitch leaves the fields out of the flow
// that it caches in the kernel, and the first packet's fate becomes that of all. The bridges complete every match.
func (m Match) Complete() Match {
	var discovery, code bool
	for _, c := range m {
		discovery = discovery || c.field == FieldNDTarget || c.field == FieldNDSLL || c.field == FieldNDTLL
		code = code || c.field == FieldICMPv6Code
	}
	if !discovery || code {
		return m
	}
	return append(slices.Clip(m), ICMPv6Code(0))
}

// Exact returns the low 64 bits of a field that m matches with no mask.
func (m Match) Exact(f Field) (uint64, bool) {
	value, mask, ok := m.Lookup(f)
	if !ok || mask != fields[f].exact {
		return 0, false
	}
	return value.Lo, true
}

// InPort returns the ingress port that m asks for.
func (m Match) InPort() (OFPort, bool) {
	n, ok := m.Exact(FieldInPort)
	return OFPort(n), ok
}

// VLAN returns the VLAN ID that m asks for.
func (m Match) VLAN() (VLAN, bool) {
	n, _ := m.Exact(FieldVLANID)
	return VLAN(n &^ tagPresent), n&tagPresent != 0
}

const (
	etherIPv4          = 0x0800
	etherARP           = 0x0806
	etherRARP          = 0x8035
	etherIPv6          = 0x86dd
	etherMPLS          = 0x8847
	etherMPLSMulticast = 0x8848
	etherNSH           = 0x894f

	protoICMP   = 1
	protoTCP    = 6
	protoUDP    = 17
	protoICMPv6 = 58
	protoSCTP   = 132
)

// ConnState is a set of the flags that connection tracking gives a packet.
type ConnState uint8

// The flags of ct_state.
const (
	StateNew ConnState = 1 << iota
	StateEstablished
	StateRelated
	StateReply
	StateInvalid
	StateTracked
	StateSNAT
	StateDNAT
)

// CTState matches ct_state=+set-unset.
func CTState(set, unset ConnState) Condition {
	if set&unset != 0 {
		return invalid("ct_state has flags %#x both set and unset; choose one", uint8(set&unset))
	}
	return is(FieldCTState, set).Masked(uint64(set | unset))
}

// TCPFlags matches tcp_flags=+set-unset, with the bits of the TCP header.
func TCPFlags(set, unset uint16) Condition {
	if set&unset != 0 {
		return invalid("tcp_flags has flags %#x both set and unset; choose one", set&unset)
	}
	return is(FieldTCPFlags, set).Masked(uint64(set | unset))
}

// Fragment is a kind of IP fragment.
type Fragment uint8

// The values of ip_frag.
const (
	FragmentNo Fragment = iota
	FragmentYes
	FragmentFirst
	FragmentLater
	FragmentNotLater
)

const fragLater = 2

var fragments = [...]struct {
	name        string
	value, mask uint64
}{{"no", 0, 3}, {"yes", 1, 1}, {"first", 1, 3}, {"later", 3, 3}, {"not_later", 0, 2}}

// IPFrag matches ip_frag.
func IPFrag(f Fragment) Condition {
	if int(f) >= len(fragments) {
		return invalid("ip_frag %d is unknown; use one of the Fragment constants", f)
	}
	return is(FieldIPFrag, fragments[f].value).Masked(fragments[f].mask)
}

// VLANID matches frames tagged with v.
func VLANID(v VLAN) Condition {
	if v >= tagPresent {
		return invalid("VLAN %d is out of range; use 0 to 4095", v)
	}
	return is(FieldVLANID, v|tagPresent)
}

// Reg matches register n, 0 to 15.
func Reg(n int, v uint32) Condition { return register(FieldReg0, 16, n, Uint(uint64(v))) }

// XReg matches the 64-bit register n, 0 to 7, which overlays two registers.
func XReg(n int, v uint64) Condition { return register(FieldXReg0, 8, n, Uint(v)) }

// XXReg matches the 128-bit register n, 0 to 3, which overlays four registers.
func XXReg(n int, v Value) Condition { return register(FieldXXReg0, 4, n, v) }

func register(first Field, count, n int, v Value) Condition {
	if n < 0 || n >= count {
		return invalid("there is no register %d; use %s to %s", n, first, first+Field(count-1))
	}
	return Is(first+Field(n), v)
}

// addressField picks v4 or v6 by the family of addr; 0 stands for "none".
func addressField(v4, v6 Field, addr netip.Addr) Field {
	switch {
	case addr.Is4():
		return v4
	case addr.Is6():
		return v6
	}
	return 0
}

func address(v4, v6 Field, addr netip.Addr) Condition {
	f := addressField(v4, v6, addr)
	if f == 0 {
		return invalid("%s cannot match %s; give an address of its family", max(v4, v6), addr)
	}
	return Is(f, AddrValue(addr))
}

func network(v4, v6 Field, p netip.Prefix) Condition {
	if !p.IsValid() {
		return invalid("%s cannot match an invalid prefix; give an address and a length", max(v4, v6))
	}
	return address(v4, v6, p.Addr()).MaskedBy(prefixMask(uint(p.Addr().BitLen()), uint(p.Bits())))
}

func prefixMask(width, length uint) Value { return ones(width).clear(ones(width - length)) }
