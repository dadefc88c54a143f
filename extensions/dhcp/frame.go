package dhcp

import (
	"bytes"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/extensions/datagram"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	ipv4Size, udpSize = 20, 8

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

// readUDP returns the source and payload of a whole datagram that is not too large.
func readUDP(frame []byte) (source netip.Addr, payload []byte, ok bool) {
	d, ok := datagram.Parse(frame)
	return d.From.Addr(), d.Payload, ok && d.PacketSize() <= maxPacket
}

func udpFrame(mac resource.MAC, from, to netip.AddrPort, payload []byte) []byte {
	return datagram.Datagram{FromMAC: serverMAC, ToMAC: mac, From: from, To: to, Payload: payload}.Frame()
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

// answerARP returns the reply if frame asks for server's MAC address, and otherwise nil.
func answerARP(frame []byte, guest resource.MAC, server netip.Addr) []byte {
	var eth layers.Ethernet
	var arp layers.ARP
	if eth.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) != nil || eth.EthernetType != layers.EthernetTypeARP || arp.DecodeFromBytes(eth.Payload, gopacket.NilDecodeFeedback) != nil {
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
