package testlab

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/rpc/resource"
)

// Endpoint is one end of a conversation. Its port's id and its interface are both called Name.
type Endpoint struct {
	Name string
	MAC  resource.MAC
	IP   netip.Addr
}

// NewEndpoint returns an endpoint with addresses made from n, which is from 1 to 254.
func NewEndpoint(name string, n byte) Endpoint {
	return Endpoint{name, resource.MAC{0xfa, 0x16, 0x3e, 0, 0, n}, netip.AddrFrom4([4]byte{203, 0, 113, n})}
}

// Everyone is the destination of a broadcast.
var Everyone = Endpoint{MAC: resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, IP: netip.MustParseAddr("203.0.113.255")}

// At returns the endpoint with another address.
func (e Endpoint) At(ip netip.Addr) Endpoint {
	e.IP = ip
	return e
}

// Find returns the one among frames that is a copy of sent, VLAN tags and tunnel headers aside, or nil.
// Frames made here all end differently.
func Find(frames [][]byte, sent []byte) []byte {
	if i := slices.IndexFunc(frames, func(f []byte) bool { return bytes.HasSuffix(f, sent[max(0, len(sent)-markLength):]) }); i >= 0 {
		return frames[i]
	}
	return nil
}

const markLength = 24

var marks atomic.Uint64

// Frame is [Serialize] with a payload at the end that no other frame has, for [Find].
func Frame(parts ...gopacket.SerializableLayer) []byte {
	mark := gopacket.Payload(fmt.Sprintf("frame %0*d", markLength-len("frame "), marks.Add(1)))
	return Serialize(append(parts, mark)...)
}

// Serialize joins layers, and fills in their lengths and checksums.
func Serialize(parts ...gopacket.SerializableLayer) []byte {
	var network gopacket.NetworkLayer
	for _, part := range parts {
		switch layer := part.(type) {
		case gopacket.NetworkLayer:
			network = layer
		case withPseudoHeader:
			_ = layer.SetNetworkLayerForChecksum(network) // If there is none, serializing fails.
		}
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, parts...); err != nil {
		panic(err) // Only a mistake in a test can cause it.
	}
	return buffer.Bytes()
}

type withPseudoHeader interface {
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

// Decode takes an Ethernet frame apart.
func Decode(frame []byte) gopacket.Packet {
	return gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.DecodeOptions{NoCopy: true})
}

// Layer returns a frame's outermost layer of a type, as in Layer[*layers.ARP](frame), or nil.
func Layer[L gopacket.Layer](frame []byte) (none L) {
	for _, layer := range Decode(frame).Layers() {
		if found, ok := layer.(L); ok {
			return found
		}
	}
	return none
}

// Ethernet returns the header of a frame between two endpoints.
func Ethernet(from, to Endpoint, kind layers.EthernetType) *layers.Ethernet {
	return &layers.Ethernet{SrcMAC: from.MAC[:], DstMAC: to.MAC[:], EthernetType: kind}
}

// TCP returns a SYN to a port.
func TCP(from, to Endpoint, port uint16) []byte {
	return IPFrame(from, to, layers.IPProtocolTCP, &layers.TCP{SrcPort: 40000, DstPort: layers.TCPPort(port), SYN: true, Window: 1024})
}

// UDP returns a datagram to a port.
func UDP(from, to Endpoint, port uint16) []byte {
	return IPFrame(from, to, layers.IPProtocolUDP, &layers.UDP{SrcPort: 40000, DstPort: layers.UDPPort(port)})
}

// IPFrame returns a [Frame] with these layers over IPv4 or IPv6, as the sender's address is.
func IPFrame(from, to Endpoint, protocol layers.IPProtocol, parts ...gopacket.SerializableLayer) []byte {
	src, dst := from.IP.AsSlice(), to.IP.AsSlice()
	headers := []gopacket.SerializableLayer{
		Ethernet(from, to, layers.EthernetTypeIPv4), &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: src, DstIP: dst},
	}
	if from.IP.Is6() {
		headers = []gopacket.SerializableLayer{
			Ethernet(from, to, layers.EthernetTypeIPv6), &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: src, DstIP: dst},
		}
	}
	return Frame(append(headers, parts...)...)
}

// Ping returns an echo request.
func Ping(from, to Endpoint) []byte {
	if from.IP.Is6() {
		icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeEchoRequest, 0)}
		return IPFrame(from, to, layers.IPProtocolICMPv6, icmp, &layers.ICMPv6Echo{Identifier: 1})
	}
	return IPFrame(from, to, layers.IPProtocolICMPv4, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0), Id: 1})
}

// EchoRequest returns the message that a raw ICMP socket sends to an address.
func EchoRequest(to netip.Addr, id, sequence uint16, payload []byte) []byte {
	kind := uint8(layers.ICMPv4TypeEchoRequest)
	if to.Is6() {
		kind = layers.ICMPv6TypeEchoRequest // The header is alike, and the kernel mends the checksum.
	}
	return Serialize(&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, 0), Id: id, Seq: sequence}, gopacket.Payload(payload))
}

// AllNodes is the destination of an unsolicited neighbour advertisement.
var AllNodes = Endpoint{MAC: resource.MAC{0x33, 0x33, 5: 1}, IP: netip.IPv6LinkLocalAllNodes()}

// Advertisement returns a neighbour advertisement for an address.
func Advertisement(from, to Endpoint, target netip.Addr, flags uint8) []byte {
	// The frame's mark becomes the body of an option of an experimental type, whose length is in eights of bytes.
	const experimental, length = 253, 1 + markLength/8
	return Frame(Ethernet(from, to, layers.EthernetTypeIPv6),
		&layers.IPv6{Version: 6, HopLimit: 255, NextHeader: layers.IPProtocolICMPv6, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice()},
		&layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborAdvertisement, 0)},
		&layers.ICMPv6NeighborAdvertisement{Flags: flags, TargetAddress: target.AsSlice()},
		gopacket.Payload{experimental, length, 7: 0})
}

// ARP returns a broadcast request for an address.
func ARP(from Endpoint, target netip.Addr) []byte {
	return Frame(Ethernet(from, Everyone, layers.EthernetTypeARP), &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: from.MAC[:], SourceProtAddress: from.IP.AsSlice(), DstHwAddress: make(net.HardwareAddr, 6), DstProtAddress: target.AsSlice(),
	})
}

// Tagged returns a copy of a frame with a VLAN tag.
func Tagged(frame []byte, vlan int) []byte {
	var ethernet layers.Ethernet
	if err := ethernet.DecodeFromBytes(frame, gopacket.NilDecodeFeedback); err != nil {
		panic(err) // Only a mistake in a test can cause it.
	}
	tag := &layers.Dot1Q{VLANIdentifier: uint16(vlan), Type: ethernet.EthernetType}
	ethernet.EthernetType = layers.EthernetTypeDot1Q
	return Serialize(&ethernet, tag, gopacket.Payload(ethernet.Payload))
}

// VLANOf returns a frame's VLAN id, or 0 if it has no tag. One inside a tunnel does not count.
func VLANOf(frame []byte) int {
	if Layer[*layers.Ethernet](frame).EthernetType != layers.EthernetTypeDot1Q {
		return 0
	}
	return int(Layer[*layers.Dot1Q](frame).VLANIdentifier)
}
