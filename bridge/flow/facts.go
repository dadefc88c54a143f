package flow

import "fmt"

// prerequisite is what a match must establish before a field can be used.
type prerequisite uint8

const (
	needNothing prerequisite = iota
	needEthernet
	needTag
	needMPLS
	needNSH
	needIP
	needIPv4
	needIPv6
	needARP
	needTCP
	needUDP
	needSCTP
	needICMP
	needICMPv6
	needND
	needSolicit
	needAdvert
	needCT
)

var remedies = [...]string{
	needEthernet: "an Ethernet header; match no other packet_type, or use encap(ethernet) first",
	needMPLS:     "an MPLS label; add mpls to the match, or use push_mpls first",
	needNSH:      "an NSH header; add dl_type=0x894f or packet_type=(1,0x894f) to the match, or use encap(nsh) first",
	needTag:      "a VLAN tag; match dl_vlan or vlan_tci=0x1000/0x1000, or use push_vlan first",
	needIP:       "an IP packet; add ip or ipv6 to the match",
	needIPv4:     "IPv4; add ip to the match",
	needIPv6:     "IPv6; add ipv6 to the match",
	needARP:      "ARP; add arp to the match",
	needTCP:      "a protocol with that field; add tcp or tcp6 to the match (for tp_src and tp_dst, udp and sctp do too), without ip_frag=later",
	needUDP:      "UDP; add udp or udp6 to the match, without ip_frag=later",
	needSCTP:     "SCTP; add sctp or sctp6 to the match, without ip_frag=later",
	needICMP:     "ICMP; add icmp to the match",
	needICMPv6:   "ICMPv6; add icmp6 to the match",
	needND:       "neighbour discovery; add icmp6 with icmp_type=135 or 136 to the match, and no icmp_code but 0",
	needSolicit:  "a neighbour solicitation; add icmp6,icmp_type=135 to the match, and no icmp_code but 0",
	needAdvert:   "a neighbour advertisement; add icmp6,icmp_type=136 to the match, and no icmp_code but 0",
	needCT:       "a valid connection; add ct_state=+new, +est or +trk-inv to the match",
}

// facts is what the switch knows of every packet at some point in a flow.
type facts struct {
	header Header
	// ether is the type of what follows the Ethernet header, or of a packet that has none.
	// frameType is the dl_type that the switch assumes whenever there is such a header.
	ether, frameType          uint16
	proto, icmpType, icmpCode uint8
	state, stateMask          ConnState
	laterFragment             bool
	// tags has a bit for each VLAN tag known to be there, the outer lowest.
	tags uint8
}

func (k *key) facts() facts {
	frameType := uint16(k.low(FieldEthType))
	return facts{
		header: k.header(), ether: k.header().etherType(frameType), frameType: frameType,
		proto:    uint8(k.low(FieldIPProto)),
		icmpType: uint8(k.low(FieldICMPv6Type)), icmpCode: uint8(k.low(FieldICMPv6Code)),
		state: ConnState(k.low(FieldCTState)), stateMask: ConnState(k.slots[FieldCTState].mask.Lo),
		laterFragment: k.low(FieldIPFrag)&fragLater != 0,
		tags:          uint8(k.low(FieldVLANID) / tagPresent),
	}
}

func (f facts) tagged() bool { return f.tags&1 != 0 }

func (f facts) meet(p prerequisite) bool {
	switch p {
	case needEthernet:
		return f.header == HeaderEthernet
	case needTag:
		return f.tagged() && f.header == HeaderEthernet
	case needMPLS:
		return f.ether == etherMPLS || f.ether == etherMPLSMulticast
	case needNSH:
		return f.ether == etherNSH
	case needIP:
		return f.ether == etherIPv4 || f.ether == etherIPv6
	case needIPv4:
		return f.ether == etherIPv4
	case needIPv6:
		return f.ether == etherIPv6
	case needARP:
		return f.ether == etherARP || f.ether == etherRARP
	case needTCP:
		return f.hasPorts(protoTCP)
	case needUDP:
		return f.hasPorts(protoUDP)
	case needSCTP:
		return f.hasPorts(protoSCTP)
	case needICMP:
		return f.ether == etherIPv4 && f.proto == protoICMP
	case needICMPv6:
		return f.ether == etherIPv6 && f.proto == protoICMPv6
	case needND:
		return f.meet(needSolicit) || f.meet(needAdvert)
	case needSolicit:
		return f.meet(needICMPv6) && f.icmpCode == 0 && f.icmpType == 135
	case needAdvert:
		return f.meet(needICMPv6) && f.icmpCode == 0 && f.icmpType == 136
	case needCT:
		return f.state&^(StateTracked|StateInvalid) != 0 || f.state == StateTracked && f.stateMask&StateInvalid != 0
	default:
		return true
	}
}

func (f facts) hasPorts(proto uint8) bool {
	return f.meet(needIP) && f.proto == proto && !f.laterFragment
}

func (f facts) require(what string, p prerequisite) error {
	if p == needNothing || f.meet(p) {
		return nil
	}
	return fmt.Errorf("%s needs %s", what, remedies[p])
}

func (f facts) canRead(field Field) error { return f.require(fields[field].name, fields[field].needs) }

func (f facts) canWrite(field Field) error {
	if fields[field].flags&writable == 0 {
		return readOnly(field)
	}
	return f.canRead(field)
}

// after returns what is known once a has run.
func (f facts) after(a Action) facts {
	switch a := a.(type) {
	case PushVLAN:
		f.tags = f.tags<<1 | 1
	case PopVLAN:
		f.tags >>= 1
	case SetField:
		return f.afterSet(a)
	case PushMPLS:
		return f.reframed(f.header, a.etherType())
	case PopMPLS:
		return f.reframed(f.header, a.EtherType)
	case Encap:
		return f.reframed(a.Header, a.Header.etherType(f.frameType))
	case Decap:
		if f.header == HeaderEthernet {
			return f.reframed(HeaderOf(f.frameType), f.frameType)
		}
		return f.reframed(headerUnknown, 0) // the switch does not go by a.Inner
	}
	return f
}

// reframed returns what is known once the outer headers have changed.
func (f facts) reframed(header Header, frameType uint16) facts {
	f.header, f.frameType, f.ether = header, frameType, header.etherType(frameType)
	if !f.meet(needIP) {
		f.proto = 0
	}
	return f
}

// afterSet follows the switch, which takes each load into vlan_tci for the whole
// tag: only one that ends with the tag-present bit proves that there is a tag.
func (f facts) afterSet(a SetField) facts {
	if a.Field != FieldVLANTCI {
		return f
	}
	f.tags &^= 1
	for a = a.normal(); !a.Mask.isZero(); {
		n, dst, rest := a.cutLoad()
		f.tags, a = f.tags&^1|uint8(n<<dst.Offset>>12&1), rest
	}
	return f
}
