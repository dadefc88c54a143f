package drops

import (
	"fmt"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/rpc/resource"
)

// Packet is as much of one as a reason needs.
type Packet struct {
	SrcMAC, DstMAC resource.MAC
	Tagged         bool
	// Src and Dst are zero unless it is IP or ARP. Target is the address that neighbour discovery is about.
	Src, Dst, Target netip.Addr
	// Service is like "tcp/22" or "icmp echo". AnswersService is that of the packet that it would be a reply to.
	Service, AnswersService string
	srcPort                 uint16
}

func (p Packet) String() string {
	switch {
	case !p.Src.IsValid():
		return fmt.Sprintf("%s from %s to %s", p.Service, p.SrcMAC, p.DstMAC)
	case p.srcPort != 0:
		return fmt.Sprintf("%s from %s to %s", p.Service, netip.AddrPortFrom(p.Src, p.srcPort), p.Dst)
	}
	return fmt.Sprintf("%s from %s to %s", p.Service, p.Src, p.Dst)
}

// readPacket reads a frame as far as it is well formed, and not into what a tunnel or an error holds.
func readPacket(frame []byte) Packet {
	p := Packet{Service: "a frame that is cut short"}
	for _, layer := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
		if last := p.read(layer); last {
			break
		}
	}
	return p
}

func (p *Packet) read(layer gopacket.Layer) (last bool) {
	inIP := p.Src.IsValid()
	switch l := layer.(type) {
	case *layers.Ethernet:
		if inIP {
			return true
		}
		copy(p.SrcMAC[:], l.SrcMAC)
		copy(p.DstMAC[:], l.DstMAC)
		p.setService(fmt.Sprintf("ethertype %#04x", uint16(l.EthernetType)))
	case *layers.Dot1Q:
		p.Tagged = true
		p.setService(fmt.Sprintf("ethertype %#04x", uint16(l.Type)))
	case *layers.ARP:
		p.setAddresses("arp", l.SourceProtAddress, l.DstProtAddress)
	case *layers.IPv4:
		if inIP {
			return true
		}
		p.setAddresses(fmt.Sprint("protocol ", uint8(l.Protocol)), l.SrcIP, l.DstIP)
	case *layers.IPv6:
		if inIP {
			return true
		}
		p.setAddresses(fmt.Sprint("protocol ", uint8(l.NextHeader)), l.SrcIP, l.DstIP)
	case *layers.TCP:
		p.setPorts("tcp", uint16(l.SrcPort), uint16(l.DstPort))
		return true
	case *layers.UDP:
		p.setPorts("udp", uint16(l.SrcPort), uint16(l.DstPort))
		return true
	case *layers.SCTP:
		p.setPorts("sctp", uint16(l.SrcPort), uint16(l.DstPort))
		return true
	case *layers.ICMPv4:
		p.setICMP(l.TypeCode.Type(), layers.ICMPv4TypeEchoRequest, layers.ICMPv4TypeEchoReply)
		return true
	case *layers.ICMPv6:
		p.setICMP(l.TypeCode.Type(), layers.ICMPv6TypeEchoRequest, layers.ICMPv6TypeEchoReply)
	case *layers.ICMPv6NeighborSolicitation:
		p.Target, _ = netip.AddrFromSlice(l.TargetAddress)
	case *layers.ICMPv6NeighborAdvertisement:
		p.Target, _ = netip.AddrFromSlice(l.TargetAddress)
	case *gopacket.Fragment:
		p.setService("a fragment of " + p.Service)
	}
	return false
}

func (p *Packet) setService(service string) { p.Service, p.AnswersService = service, service }

func (p *Packet) setAddresses(service string, src, dst []byte) {
	p.setService(service)
	p.Src, _ = netip.AddrFromSlice(src)
	p.Dst, _ = netip.AddrFromSlice(dst)
}

func (p *Packet) setPorts(protocol string, src, dst uint16) {
	p.Service, p.AnswersService = fmt.Sprintf("%s/%d", protocol, dst), fmt.Sprintf("%s/%d", protocol, src)
	p.srcPort = src
}

func (p *Packet) setICMP(kind, echoRequest, echoReply uint8) {
	switch kind {
	case echoRequest:
		p.setService("icmp echo")
	case echoReply:
		p.Service, p.AnswersService = "icmp echo reply", "icmp echo"
	default:
		p.setService(fmt.Sprint("icmp type ", kind))
	}
}
