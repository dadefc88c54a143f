package flow

import "net/netip"

// InPort matches the ingress port.
func InPort(p OFPort) Condition { return is(FieldInPort, p.wide()) }

// EthSrc matches the Ethernet source.
func EthSrc(mac [6]byte) Condition { return Is(FieldEthSrc, MACValue(mac)) }

// EthDst matches the Ethernet destination.
func EthDst(mac [6]byte) Condition { return Is(FieldEthDst, MACValue(mac)) }

// ARPSHA matches ARP's sender hardware address.
func ARPSHA(mac [6]byte) Condition { return Is(FieldARPSHA, MACValue(mac)) }

// ARPTHA matches ARP's target hardware address.
func ARPTHA(mac [6]byte) Condition { return Is(FieldARPTHA, MACValue(mac)) }

// NDSLL matches the link-layer address in a neighbour solicitation.
func NDSLL(mac [6]byte) Condition { return Is(FieldNDSLL, MACValue(mac)) }

// NDTLL matches the link-layer address in a neighbour advertisement.
func NDTLL(mac [6]byte) Condition { return Is(FieldNDTLL, MACValue(mac)) }

// Multicast matches broadcast and multicast frames.
func Multicast() Condition { return is(FieldEthDst, uint64(1<<40)).Masked(1 << 40) }

// Unicast matches frames that are neither broadcast nor multicast.
func Unicast() Condition { return is(FieldEthDst, uint64(0)).Masked(1 << 40) }

// NoVLAN matches untagged frames.
func NoVLAN() Condition { return is(FieldVLANID, VLAN(0)) }

// AnyVLAN matches tagged frames.
func AnyVLAN() Condition { return VLANID(0).Masked(tagPresent) }

// IPv4 matches IPv4 packets.
func IPv4() Condition { return EthType(etherIPv4) }

// IPv6 matches IPv6 packets.
func IPv6() Condition { return EthType(etherIPv6) }

// ARP matches ARP packets.
func ARP() Condition { return EthType(etherARP) }

// TCP matches the IP protocol TCP. It needs IPv4 or IPv6 beside it.
func TCP() Condition { return IPProto(protoTCP) }

// UDP matches the IP protocol UDP. It needs IPv4 or IPv6 beside it.
func UDP() Condition { return IPProto(protoUDP) }

// SCTP matches the IP protocol SCTP. It needs IPv4 or IPv6 beside it.
func SCTP() Condition { return IPProto(protoSCTP) }

// ICMP matches the IP protocol ICMP. It needs IPv4 beside it.
func ICMP() Condition { return IPProto(protoICMP) }

// ICMPv6 matches the IP protocol ICMPv6. It needs IPv6 beside it.
func ICMPv6() Condition { return IPProto(protoICMPv6) }

// EthType matches the Ethernet type.
func EthType(n uint16) Condition { return is(FieldEthType, n) }

// VLANPCP matches tagged frames of a priority, 0 to 7.
func VLANPCP(n uint8) Condition { return is(FieldVLANPCP, n) }

// VLANTCI matches the whole VLAN tag, where bit 0x1000 means "tagged".
func VLANTCI(n uint16) Condition { return is(FieldVLANTCI, n) }

// IPProto matches the IP protocol.
func IPProto(n uint8) Condition { return is(FieldIPProto, n) }

// DSCP matches the DSCP, 0 to 63.
func DSCP(n uint8) Condition { return is(FieldDSCP, n) }

// ECN matches the ECN bits, 0 to 3.
func ECN(n uint8) Condition { return is(FieldECN, n) }

// TTL matches the TTL or hop limit.
func TTL(n uint8) Condition { return is(FieldTTL, n) }

// IPv6Label matches the IPv6 flow label.
func IPv6Label(n uint32) Condition { return is(FieldIPv6Label, n) }

// TCPSrc matches the TCP source port.
func TCPSrc(n uint16) Condition { return is(FieldTCPSrc, n) }

// TCPDst matches the TCP destination port.
func TCPDst(n uint16) Condition { return is(FieldTCPDst, n) }

// UDPSrc matches the UDP source port.
func UDPSrc(n uint16) Condition { return is(FieldUDPSrc, n) }

// UDPDst matches the UDP destination port.
func UDPDst(n uint16) Condition { return is(FieldUDPDst, n) }

// SCTPSrc matches the SCTP source port.
func SCTPSrc(n uint16) Condition { return is(FieldSCTPSrc, n) }

// SCTPDst matches the SCTP destination port.
func SCTPDst(n uint16) Condition { return is(FieldSCTPDst, n) }

// ICMPType matches the ICMP type.
func ICMPType(n uint8) Condition { return is(FieldICMPType, n) }

// ICMPCode matches the ICMP code.
func ICMPCode(n uint8) Condition { return is(FieldICMPCode, n) }

// ICMPv6Type matches the ICMPv6 type.
func ICMPv6Type(n uint8) Condition { return is(FieldICMPv6Type, n) }

// ICMPv6Code matches the ICMPv6 code.
func ICMPv6Code(n uint8) Condition { return is(FieldICMPv6Code, n) }

// ARPOp matches the ARP operation: 1 is a request and 2 a reply.
func ARPOp(n uint16) Condition { return is(FieldARPOp, n) }

// TunnelID matches the VNI or GRE key.
func TunnelID(n uint64) Condition { return is(FieldTunnelID, n) }

// Metadata matches the OpenFlow metadata.
func Metadata(n uint64) Condition { return is(FieldMetadata, n) }

// PacketMark matches pkt_mark.
func PacketMark(n uint32) Condition { return is(FieldPacketMark, n) }

// ConjID matches packets that met every clause of a conjunction.
func ConjID(n uint32) Condition { return is(FieldConjID, n) }

// CTZone matches the connection tracking zone.
func CTZone(n uint16) Condition { return is(FieldCTZone, n) }

// CTMark matches the connection's mark.
func CTMark(n uint32) Condition { return is(FieldCTMark, n) }

// CTProto matches the connection's original IP protocol.
func CTProto(n uint8) Condition { return is(FieldCTProto, n) }

// CTSrcPort matches the connection's original source port. It needs CTProto beside it.
func CTSrcPort(n uint16) Condition { return is(FieldCTSrcPort, n) }

// CTDstPort matches the connection's original destination port. It needs CTProto beside it.
func CTDstPort(n uint16) Condition { return is(FieldCTDstPort, n) }

// CTLabel matches the connection's label.
func CTLabel(v Value) Condition { return Is(FieldCTLabel, v) }

// IPSrc matches the IPv4 or IPv6 source.
func IPSrc(addr netip.Addr) Condition { return address(FieldIPv4Src, FieldIPv6Src, addr) }

// IPSrcNet matches the IPv4 or IPv6 source by prefix.
func IPSrcNet(p netip.Prefix) Condition { return network(FieldIPv4Src, FieldIPv6Src, p) }

// IPDst matches the IPv4 or IPv6 destination.
func IPDst(addr netip.Addr) Condition { return address(FieldIPv4Dst, FieldIPv6Dst, addr) }

// IPDstNet matches the IPv4 or IPv6 destination by prefix.
func IPDstNet(p netip.Prefix) Condition { return network(FieldIPv4Dst, FieldIPv6Dst, p) }

// ARPSPA matches ARP's sender address.
func ARPSPA(addr netip.Addr) Condition { return address(FieldARPSPA, 0, addr) }

// ARPSPANet matches ARP's sender address by prefix.
func ARPSPANet(p netip.Prefix) Condition { return network(FieldARPSPA, 0, p) }

// ARPTPA matches ARP's target address.
func ARPTPA(addr netip.Addr) Condition { return address(FieldARPTPA, 0, addr) }

// ARPTPANet matches ARP's target address by prefix.
func ARPTPANet(p netip.Prefix) Condition { return network(FieldARPTPA, 0, p) }

// NDTarget matches the target of neighbour discovery.
func NDTarget(addr netip.Addr) Condition { return address(0, FieldNDTarget, addr) }

// NDTargetNet matches the target of neighbour discovery by prefix.
func NDTargetNet(p netip.Prefix) Condition { return network(0, FieldNDTarget, p) }

// TunnelSrc matches the tunnel's outer source.
func TunnelSrc(addr netip.Addr) Condition { return address(FieldTunnelSrc, FieldTunnelIPv6Src, addr) }

// TunnelDst matches the tunnel's outer destination.
func TunnelDst(addr netip.Addr) Condition { return address(FieldTunnelDst, FieldTunnelIPv6Dst, addr) }

// CTSrc matches the connection's original source.
func CTSrc(addr netip.Addr) Condition { return address(FieldCTIPv4Src, FieldCTIPv6Src, addr) }

// CTSrcNet matches the connection's original source by prefix.
func CTSrcNet(p netip.Prefix) Condition { return network(FieldCTIPv4Src, FieldCTIPv6Src, p) }

// CTDst matches the connection's original destination.
func CTDst(addr netip.Addr) Condition { return address(FieldCTIPv4Dst, FieldCTIPv6Dst, addr) }

// CTDstNet matches the connection's original destination by prefix.
func CTDstNet(p netip.Prefix) Condition { return network(FieldCTIPv4Dst, FieldCTIPv6Dst, p) }
