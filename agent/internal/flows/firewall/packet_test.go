package firewall

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	be        = binary.BigEndian
	broadcast = resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	allNodes  = end{mac: resource.MAC{0x33, 0x33, 0, 0, 0, 1}, ip: netip.MustParseAddr("ff02::1")}
)

// end is where a packet comes from or goes to: an interface, the tag that its frames bear, and addresses.
type end struct {
	port string
	vlan uint16
	mac  resource.MAC
	ip   netip.Addr
}

func (e end) at(ip string) end {
	e.ip = netip.MustParseAddr(ip)
	return e
}

func (e end) as(mac resource.MAC) end {
	e.mac = mac
	return e
}

func (e end) tagged(vlan uint16) end {
	e.vlan = vlan
	return e
}

// packet is an IP packet. For ICMP echo, sport is the identifier.
type packet struct {
	src, dst     end
	protocol     uint8
	sport, dport uint16
	kind, code   uint8
	syn, ack     bool
	payload      []byte
}

func (p packet) icmp() bool { return p.protocol == protoICMP || p.protocol == protoICMPv6 }

func (p packet) reply() packet {
	p.src, p.dst, p.ack = p.dst, p.src, true
	if p.icmp() {
		p.kind = map[uint8]uint8{8: 0, 13: 14, 128: 129}[p.kind]
	} else {
		p.sport, p.dport = p.dport, p.sport
	}
	return p
}

// serialize fills in lengths and checksums.
func serialize(parts ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func ethernet(src end, dst resource.MAC, etherType uint16, payload []byte) []byte {
	header := &layers.Ethernet{SrcMAC: src.mac[:], DstMAC: dst[:], EthernetType: layers.EthernetType(etherType)}
	if src.vlan == 0 {
		return serialize(header, gopacket.Payload(payload))
	}
	tag := &layers.Dot1Q{Priority: uint8(src.vlan >> 13), VLANIdentifier: src.vlan & 0xfff, Type: header.EthernetType}
	header.EthernetType = layers.EthernetTypeDot1Q
	return serialize(header, tag, gopacket.Payload(payload))
}

func arp(src end, dst resource.MAC, etherType uint16) []byte {
	return ethernet(src, dst, etherType, serialize(&layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: src.mac[:], SourceProtAddress: src.ip.AsSlice(), DstHwAddress: make([]byte, 6), DstProtAddress: make([]byte, 4),
	}))
}

// discovery returns an ICMPv6 message of the layout of neighbour discovery.
func discovery(src, dst end, kind uint8, target netip.Addr) packet {
	return packet{src: src, dst: dst, protocol: protoICMPv6, kind: kind, payload: target.AsSlice()}
}

// unreachable returns the ICMP error that src would send about p.
func unreachable(src end, p packet) packet {
	e := packet{src: src, dst: p.src, protocol: protoICMP, kind: 3, code: 4, payload: p.ip(p.transport(), 0, false)}
	if p.src.ip.Is6() {
		e.protocol, e.kind, e.code = protoICMPv6, 2, 0
	}
	return e
}

func (p packet) ipv4() *layers.IPv4 {
	return &layers.IPv4{Version: 4, Id: p.sport, TTL: 64, Protocol: layers.IPProtocol(p.protocol), SrcIP: p.src.ip.AsSlice(), DstIP: p.dst.ip.AsSlice()}
}

func (p packet) ipv6() *layers.IPv6 {
	return &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: layers.IPProtocol(p.protocol), SrcIP: p.src.ip.AsSlice(), DstIP: p.dst.ip.AsSlice()}
}

func (p packet) transport() []byte {
	var network gopacket.NetworkLayer = p.ipv4()
	if p.src.ip.Is6() {
		network = p.ipv6()
	}
	payload := gopacket.Payload(p.payload)
	switch p.protocol {
	case protoTCP:
		tcp := &layers.TCP{SrcPort: layers.TCPPort(p.sport), DstPort: layers.TCPPort(p.dport), SYN: p.syn, ACK: p.ack, Seq: 256, Ack: 256, Window: 0xffff}
		if !p.syn {
			tcp.Seq++
		}
		if p.ack {
			tcp.Ack++
		}
		_ = tcp.SetNetworkLayerForChecksum(network) // It takes either version of IP.
		return serialize(tcp, payload)
	case protoUDP:
		udp := &layers.UDP{SrcPort: layers.UDPPort(p.sport), DstPort: layers.UDPPort(p.dport)}
		_ = udp.SetNetworkLayerForChecksum(network)
		return serialize(udp, payload)
	case protoICMP:
		return serialize(&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(p.kind, p.code), Id: p.sport}, payload)
	case protoICMPv6:
		icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(p.kind, p.code)}
		_ = icmp.SetNetworkLayerForChecksum(network)
		return serialize(icmp, &layers.ICMPv6Echo{Identifier: p.sport}, payload)
	case protoSCTP:
		// An INIT, or its acknowledgement under the tag that the INIT chose.
		sctp := &layers.SCTP{SrcPort: layers.SCTPPort(p.sport), DstPort: layers.SCTPPort(p.dport)}
		chunk := &layers.SCTPInit{InitiateTag: 1, AdvertisedReceiverWindowCredit: 0xffff, OutboundStreams: 1, InboundStreams: 1, InitialTSN: 1}
		chunk.Type = layers.SCTPChunkTypeInit
		if p.ack {
			sctp.VerificationTag = chunk.InitiateTag
			chunk.Type = layers.SCTPChunkTypeInitAck
		}
		return serialize(sctp, chunk)
	default:
		return make([]byte, 8)
	}
}

// ip puts a header on the part of the transport's bytes that begins at offset.
func (p packet) ip(data []byte, offset int, more bool) []byte {
	if p.src.ip.Is4() {
		ip := p.ipv4()
		ip.FragOffset = uint16(offset / 8)
		if more {
			ip.Flags = layers.IPv4MoreFragments
		}
		return serialize(ip, gopacket.Payload(data))
	}
	ip := p.ipv6()
	if offset == 0 && !more {
		return serialize(ip, gopacket.Payload(data))
	}
	fragment := &layers.IPv6Fragment{NextHeader: ip.NextHeader, FragmentOffset: uint16(offset / 8), MoreFragments: more, Identification: uint32(p.sport)}
	ip.NextHeader = layers.IPProtocolIPv6Fragment
	return serialize(ip, fragment, gopacket.Payload(data))
}

func (p packet) wrap(ip []byte) []byte {
	if p.src.ip.Is6() {
		return ethernet(p.src, p.dst.mac, 0x86dd, ip)
	}
	return ethernet(p.src, p.dst.mac, 0x0800, ip)
}

func (p packet) frame() []byte { return p.wrap(p.ip(p.transport(), 0, false)) }

// fragments returns p, made large, in two frames.
func (p packet) fragments() [][]byte {
	const cut = 1400
	p.payload = make([]byte, 2000)
	data := p.transport()
	return [][]byte{p.wrap(p.ip(data[:cut], 0, true)), p.wrap(p.ip(data[cut:], cut, false))}
}
