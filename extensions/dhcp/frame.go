package dhcp

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	ethernetSize, ipv4Size, ipv6Size, udpSize, arpSize = 14, 20, 40, 8, 28

	typeIPv4, typeIPv6, typeARP = 0x0800, 0x86dd, 0x0806

	protoUDP             = 17
	arpRequest, arpReply = 1, 2
	hopLimit             = 64
	// maxPacket is the size of the largest IP packet that is read or sent.
	maxPacket = 1500
)

var (
	// serverMAC is the one that Neutron's extension answers from by default. It never leaves a guest's own port.
	serverMAC       = resource.MAC{0xfa, 0x16, 0x3e, 0, 0, 0}
	serverLinkLocal = netip.MustParseAddr("fe80::f816:3eff:fe00:0")

	broadcastMAC = resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	broadcastIP  = netip.AddrFrom4([4]byte{255, 255, 255, 255})

	be = binary.BigEndian
)

// readUDP returns the source and payload of a whole datagram. It passes over checksums, which a guest may
// have left for hardware to fill in.
func readUDP(frame []byte) (source netip.Addr, payload []byte, ok bool) {
	if len(frame) < ethernetSize+ipv4Size {
		return source, nil, false
	}
	var start, end int
	ip := frame[ethernetSize:]
	const fragmentBits = 0x3fff
	switch kind := be.Uint16(frame[12:]); {
	case kind == typeIPv4 && ip[9] == protoUDP && be.Uint16(ip[6:])&fragmentBits == 0:
		source, start, end = netip.AddrFrom4([4]byte(ip[12:])), int(ip[0]&0xf)*4, int(be.Uint16(ip[2:]))
	case kind == typeIPv6 && len(ip) >= ipv6Size && ip[6] == protoUDP:
		source, start, end = netip.AddrFrom16([16]byte(ip[8:])), ipv6Size, ipv6Size+int(be.Uint16(ip[4:]))
	}
	if start < ipv4Size || start+udpSize > end || end > min(len(ip), maxPacket) {
		return source, nil, false
	}
	udp := ip[start:end]
	length := int(be.Uint16(udp[4:]))
	if length < udpSize || length > len(udp) {
		return source, nil, false
	}
	return source, udp[udpSize:length], true
}

func ethernet(to resource.MAC, kind uint16) []byte {
	return be.AppendUint16(slices.Concat(to[:], serverMAC[:]), kind)
}

func udpFrame(mac resource.MAC, from, to netip.AddrPort, payload []byte) []byte {
	addrs := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice())
	length := uint16(udpSize + len(payload))
	udp := slices.Concat(words(from.Port(), to.Port(), length, 0), payload)
	sum := checksum(slices.Concat(addrs, words(protoUDP, length), udp))
	if sum == 0 {
		sum = 0xffff // Zero means that there is none.
	}
	be.PutUint16(udp[6:], sum)
	if from.Addr().Is6() {
		return slices.Concat(ethernet(mac, typeIPv6), words(0x6000, 0, length, protoUDP<<8|hopLimit), addrs, udp)
	}
	ip := append(words(0x4500, ipv4Size+length, 0, 0, hopLimit<<8|protoUDP, 0), addrs...)
	be.PutUint16(ip[10:], checksum(ip))
	return slices.Concat(ethernet(mac, typeIPv4), ip, udp)
}

// answerARP returns the reply if frame asks for server's MAC address, and otherwise nil.
func answerARP(frame []byte, guest resource.MAC, server netip.Addr) []byte {
	head := func(op uint16) []byte { return words(1, typeIPv4, 6<<8|4, op) }
	if len(frame) < ethernetSize+arpSize || be.Uint16(frame[12:]) != typeARP {
		return nil
	}
	arp := frame[ethernetSize:]
	if !bytes.HasPrefix(arp, head(arpRequest)) || netip.AddrFrom4([4]byte(arp[24:])) != server {
		return nil
	}
	return slices.Concat(ethernet(guest, typeARP), head(arpReply), serverMAC[:], server.AsSlice(), guest[:], arp[14:18])
}

func words(values ...uint16) []byte {
	var b []byte
	for _, v := range values {
		b = be.AppendUint16(b, v)
	}
	return b
}

// checksum is that of RFC 1071.
func checksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
