package cloudlab

import (
	"net/netip"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// VIF is one of a guest's ports, for frames that are made by hand: a trunk's subports need no VLAN device so.
type VIF struct {
	Guest *Guest
	Port  Port
	// VLAN is the guest's tag for the port, or 0.
	VLAN int
}

// Subport describes the VIF to its trunk.
func (s VIF) Subport() Subport {
	return Subport{PortID: s.Port.ID, Type: "vlan", VLAN: s.VLAN}
}

// Addresses returns the port's MAC and first address.
func (s VIF) Addresses() testlab.Endpoint {
	mac, _ := resource.ParseMAC(s.Port.MAC) // The server has checked it.
	return testlab.Endpoint{MAC: mac, IP: netip.MustParseAddr(s.Port.FixedIPs[0].IP)}
}

// Tag returns a frame as it is on the guest's cable.
func (s VIF) Tag(frame []byte) []byte {
	if s.VLAN == 0 {
		return frame
	}
	return testlab.Tagged(frame, s.VLAN)
}

// Datagram returns a frame for a UDP port of another VIF, with the sender's tag.
func (s VIF) Datagram(to VIF, port uint16) []byte {
	src, dst := s.Addresses(), to.Addresses()
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: src.IP.AsSlice(), DstIP: dst.IP.AsSlice()}
	udp := &layers.UDP{SrcPort: 40000, DstPort: layers.UDPPort(port)}
	_ = udp.SetNetworkLayerForChecksum(ip) // It takes any IPv4 layer.
	return s.Tag(testlab.Frame(testlab.Ethernet(src, dst, layers.EthernetTypeIPv4), ip, udp))
}
