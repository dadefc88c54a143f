package dhcp

import (
	"bytes"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	ipv4Size, udpSize = 20, 8

	hopLimit = 64
	// maxPacket is the size of the largest IP packet that is read or sent.
	maxPacket = 1500
)

var (
	// serverMAC is the one that Neutron's extension answers from by default. It never leaves a guest's own port.
	serverMAC       = resource.MAC{0xfa, 0x16, 0x3e, 0, 0, 0}
	serverLinkLocal = netip.MustParseAddr("fe80::f816:3eff:fe00:0")

	broadcastMAC = resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	broadcastIP  = netip.AddrFrom4([4]byte{255, 255, 255, 255})
)

// truncation hears of a length field that promises more than there is, which to gopacket is no error.
type truncation bool

func (t *truncation) SetTruncated() { *t = true }

// decode reads one whole layer. Layers are decoded one by one, so that a guest reaches no other decoder of gopacket's.
func decode(layer gopacket.DecodingLayer, data []byte) bool {
	var truncated truncation
	err := layer.DecodeFromBytes(data, &truncated)
	return err == nil && !bool(truncated)
}

// readUDP returns the source and payload of a whole datagram. It passes over checksums, which a guest may
// have left for hardware to fill in.
func readUDP(frame []byte) (source netip.Addr, payload []byte, ok bool) {
	var (
		eth layers.Ethernet
		v4  layers.IPv4
		v6  layers.IPv6
		udp layers.UDP
	)
	if !decode(&eth, frame) {
		return source, nil, false
	}
	var ip gopacket.NetworkLayer
	switch {
	case eth.EthernetType == layers.EthernetTypeIPv4 && decode(&v4, eth.Payload) && isWholeUDP(&v4):
		ip = &v4
	case eth.EthernetType == layers.EthernetTypeIPv6 && decode(&v6, eth.Payload) && v6.NextHeader == layers.IPProtocolUDP:
		ip = &v6
	default:
		return source, nil, false
	}
	if len(ip.LayerContents())+len(ip.LayerPayload()) > maxPacket || !decode(&udp, ip.LayerPayload()) || udp.Length == 0 {
		return source, nil, false
	}
	source, ok = netip.AddrFromSlice(ip.NetworkFlow().Src().Raw())
	return source, udp.Payload, ok
}

func isWholeUDP(ip *layers.IPv4) bool {
	// gopacket puts the size of the data in the place of a length of zero.
	statesLength := be.Uint16(ip.Contents[2:]) != 0
	return ip.Protocol == layers.IPProtocolUDP && ip.Flags&layers.IPv4MoreFragments == 0 && ip.FragOffset == 0 && statesLength
}

// newFrame returns a frame from the server, or nil if the layers cannot make one.
func newFrame(to resource.MAC, kind layers.EthernetType, inner ...gopacket.SerializableLayer) []byte {
	all := append([]gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: serverMAC[:], DstMAC: to[:], EthernetType: kind}}, inner...)
	buffer := gopacket.NewSerializeBuffer()
	if gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...) != nil {
		return nil
	}
	return buffer.Bytes()
}

func udpFrame(mac resource.MAC, from, to netip.AddrPort, payload []byte) []byte {
	src, dst := from.Addr().AsSlice(), to.Addr().AsSlice()
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}
	if from.Addr().Is6() {
		ip := &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolUDP, HopLimit: hopLimit, SrcIP: src, DstIP: dst}
		_ = udp.SetNetworkLayerForChecksum(ip) // It takes either version of IP.
		return newFrame(mac, layers.EthernetTypeIPv6, ip, udp, gopacket.Payload(payload))
	}
	ip := &layers.IPv4{Version: 4, Protocol: layers.IPProtocolUDP, TTL: hopLimit, SrcIP: src, DstIP: dst}
	_ = udp.SetNetworkLayerForChecksum(ip)
	return newFrame(mac, layers.EthernetTypeIPv4, ip, udp, gopacket.Payload(payload))
}

// answerARP returns the reply if frame asks for server's MAC address, and otherwise nil.
func answerARP(frame []byte, guest resource.MAC, server netip.Addr) []byte {
	var eth layers.Ethernet
	var arp layers.ARP
	if !decode(&eth, frame) || eth.EthernetType != layers.EthernetTypeARP || !decode(&arp, eth.Payload) {
		return nil
	}
	ipOverEthernet := arp.AddrType == layers.LinkTypeEthernet && arp.HwAddressSize == 6 &&
		arp.Protocol == layers.EthernetTypeIPv4 && arp.ProtAddressSize == 4
	if !ipOverEthernet || arp.Operation != layers.ARPRequest || !bytes.Equal(arp.DstProtAddress, server.AsSlice()) {
		return nil
	}
	return newFrame(guest, layers.EthernetTypeARP, &layers.ARP{
		AddrType: arp.AddrType, Protocol: arp.Protocol, Operation: layers.ARPReply,
		SourceHwAddress: serverMAC[:], SourceProtAddress: server.AsSlice(),
		DstHwAddress: guest[:], DstProtAddress: arp.SourceProtAddress,
	})
}
