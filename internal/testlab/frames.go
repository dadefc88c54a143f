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
)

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

// Frame joins layers, and a payload that no other frame has.
func Frame(parts ...gopacket.SerializableLayer) []byte {
	mark := gopacket.Payload(fmt.Sprintf("frame %0*d", markLength-len("frame "), marks.Add(1)))
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, append(parts, mark)...); err != nil {
		panic(err) // Only a mistake in a test can cause it.
	}
	return buffer.Bytes()
}

// Ethernet returns the header of a frame between two ends.
func Ethernet(from, to Endpoint, kind layers.EthernetType) *layers.Ethernet {
	return &layers.Ethernet{SrcMAC: from.MAC[:], DstMAC: to.MAC[:], EthernetType: kind}
}

// TCP returns a SYN to a port.
func TCP(from, to Endpoint, port uint16) []byte {
	return overIP(from, to, layers.IPProtocolTCP, &layers.TCP{SrcPort: 40000, DstPort: layers.TCPPort(port), SYN: true, Window: 1024})
}

// UDP returns a datagram to a port.
func UDP(from, to Endpoint, port uint16) []byte {
	return overIP(from, to, layers.IPProtocolUDP, &layers.UDP{SrcPort: 40000, DstPort: layers.UDPPort(port)})
}

type transport interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func overIP(from, to Endpoint, protocol layers.IPProtocol, t transport) []byte {
	if from.IP.Is6() {
		ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice()}
		_ = t.SetNetworkLayerForChecksum(ip) // It takes any IP layer.
		return Frame(Ethernet(from, to, layers.EthernetTypeIPv6), ip, t)
	}
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice()}
	_ = t.SetNetworkLayerForChecksum(ip) // It takes any IP layer.
	return Frame(Ethernet(from, to, layers.EthernetTypeIPv4), ip, t)
}

// ARP returns a broadcast request for an address.
func ARP(from Endpoint, target netip.Addr) []byte {
	return Frame(Ethernet(from, Endpoint{MAC: [6]byte(layers.EthernetBroadcast)}, layers.EthernetTypeARP), &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: from.MAC[:], SourceProtAddress: from.IP.AsSlice(), DstHwAddress: make(net.HardwareAddr, 6), DstProtAddress: target.AsSlice(),
	})
}

const macsLength = 12

// Tagged returns a copy of a frame with a VLAN tag.
func Tagged(frame []byte, vlan int) []byte {
	return slices.Concat(frame[:macsLength], []byte{0x81, 0, byte(vlan >> 8), byte(vlan)}, frame[macsLength:])
}

// VLANOf returns a frame's VLAN id, or 0 if it has no tag.
func VLANOf(frame []byte) int {
	if tag := frame[macsLength:]; tag[0] == 0x81 && tag[1] == 0 {
		return int(tag[2]&0xf)<<8 | int(tag[3])
	}
	return 0
}
