package firewall

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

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

func ethernet(src end, dst resource.MAC, etherType uint16, payload []byte) []byte {
	b := slices.Concat(dst[:], src.mac[:])
	if src.vlan != 0 {
		b = be.AppendUint16(be.AppendUint16(b, 0x8100), src.vlan)
	}
	return append(be.AppendUint16(b, etherType), payload...)
}

func arp(src end, dst resource.MAC, etherType uint16) []byte {
	return ethernet(src, dst, etherType, slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, src.mac[:], src.ip.AsSlice(), make([]byte, 10)))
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

func checksum(parts ...[]byte) uint16 {
	var sum uint32
	for i, b := range slices.Concat(parts...) {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

func (p packet) transport() []byte {
	var sumAt int
	b := be.AppendUint16(be.AppendUint16(nil, p.sport), p.dport)
	switch p.protocol {
	case protoTCP:
		var seq, acked, bits byte = 1, 0, 0
		if p.syn {
			seq, bits = 0, 0x02
		}
		if p.ack {
			acked, bits = 1, bits|0x10
		}
		b, sumAt = append(b, 0, 0, 1, seq, 0, 0, 1, acked, 5<<4, bits, 0xff, 0xff, 0, 0, 0, 0), 16
	case protoUDP:
		b, sumAt = append(be.AppendUint16(b, uint16(8+len(p.payload))), 0, 0), 6
	case protoICMP, protoICMPv6:
		b, sumAt = append(be.AppendUint16([]byte{p.kind, p.code, 0, 0}, p.sport), 0, 0), 2
	case protoSCTP:
		// An INIT, or its acknowledgement under the tag that the INIT chose.
		var tag, chunk byte = 0, 1
		if p.ack {
			tag, chunk = 1, 2
		}
		b = append(b, 0, 0, 0, tag, 0, 0, 0, 0, chunk, 0, 0, 20, 0, 0, 0, 1, 0, 0, 0xff, 0xff, 0, 1, 0, 1, 0, 0, 0, 1)
		binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
		return b
	default:
		return make([]byte, 8)
	}
	b = append(b, p.payload...)
	var pseudo []byte
	if p.protocol != protoICMP {
		pseudo = be.AppendUint16(slices.Concat(p.src.ip.AsSlice(), p.dst.ip.AsSlice(), []byte{0, p.protocol}), uint16(len(b)))
	}
	be.PutUint16(b[sumAt:], checksum(pseudo, b))
	return b
}

// ip puts a header on the part of the transport's bytes that begins at offset.
func (p packet) ip(data []byte, offset int, more bool) []byte {
	addrs := slices.Concat(p.src.ip.AsSlice(), p.dst.ip.AsSlice())
	var moreBit uint16
	if more {
		moreBit = 1
	}
	if p.src.ip.Is6() {
		next := p.protocol
		if more || offset > 0 {
			header := be.AppendUint32(be.AppendUint16([]byte{next, 0}, uint16(offset)|moreBit), uint32(p.sport))
			next, data = 44, append(header, data...)
		}
		return slices.Concat(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(data))), []byte{next, 255}, addrs, data)
	}
	b := be.AppendUint16(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(data))), p.sport)
	b = slices.Concat(be.AppendUint16(b, uint16(offset/8)|moreBit<<13), []byte{64, p.protocol, 0, 0}, addrs)
	be.PutUint16(b[10:], checksum(b))
	return append(b, data...)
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
