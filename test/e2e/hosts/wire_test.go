package hosts_test

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
)

// envelope is what surrounds a guest's frame on a cable.
type envelope struct {
	VLAN      int
	Tunnel    string
	Key       int
	From, To  netip.Addr
	UDPPort   int
	DSCP      int
	DF, Sum   bool
	InnerVLAN int
}

// envelopeOf reads the headers of a frame from a cable, which carries the probe.
func envelopeOf(frame []byte, p probe) envelope {
	e := envelope{VLAN: testlab.VLANOf(frame)}
	const tagLength = 4
	if len(frame) <= len(p.frame)+tagLength {
		return e
	}
	packet := testlab.Decode(frame)
	var protocol layers.IPProtocol
	var from, to, payload []byte
	switch ip := packet.NetworkLayer().(type) {
	case *layers.IPv4:
		from, to, protocol, payload = ip.SrcIP, ip.DstIP, ip.Protocol, ip.Payload
		e.DSCP, e.DF = int(ip.TOS>>2), ip.Flags&layers.IPv4DontFragment != 0
	case *layers.IPv6:
		from, to, protocol, payload = ip.SrcIP, ip.DstIP, ip.NextHeader, ip.Payload
		e.DSCP = int(ip.TrafficClass >> 2)
	}
	e.From, _ = netip.AddrFromSlice(from)
	e.To, _ = netip.AddrFromSlice(to)

	var gre layers.GRE
	var udp layers.UDP
	switch {
	case protocol == layers.IPProtocolGRE && gre.DecodeFromBytes(payload, gopacket.NilDecodeFeedback) == nil:
		e.Tunnel, e.Key, e.Sum, e.InnerVLAN = "gre", int(gre.Key), gre.ChecksumPresent, testlab.VLANOf(gre.Payload)
	case protocol == layers.IPProtocolUDP && udp.DecodeFromBytes(payload, gopacket.NilDecodeFeedback) == nil:
		e.UDPPort, e.Sum = int(udp.DstPort), udp.Checksum != 0
		// The UDP port is an option, and so tells nothing. Geneve's header never starts with VXLAN's flag.
		var vxlan layers.VXLAN
		var geneve layers.Geneve
		if vxlan.DecodeFromBytes(udp.Payload, gopacket.NilDecodeFeedback) == nil && vxlan.ValidIDFlag {
			e.Tunnel, e.Key, e.InnerVLAN = "vxlan", int(vxlan.VNI), testlab.VLANOf(vxlan.Payload)
		} else if geneve.DecodeFromBytes(udp.Payload, gopacket.NilDecodeFeedback) == nil {
			e.Tunnel, e.Key, e.InnerVLAN = "geneve", int(geneve.VNI), testlab.VLANOf(geneve.Payload)
		}
	}
	return e
}

// usualEnvelope is that of a frame between two guests when no option is set.
func (c *cloud) usualEnvelope(from, to *guest) envelope {
	n := from.network
	if n.physical != "" {
		return envelope{VLAN: n.segment}
	}
	return envelope{
		Tunnel: n.kind, Key: n.segment, From: c.endpoint(from.host), To: c.endpoint(to.host),
		UDPPort: map[string]int{"vxlan": 4789, "geneve": 6081}[n.kind], DF: !c.config.IPv6Tunnels,
		// UDP over IPv6 has one, but for the kernel datapath of Open vSwitch before 3.4.
		Sum: c.config.IPv6Tunnels && n.kind != "gre" && (testlab.UserspaceDatapath.Present || testlab.CurrentRelease.Present),
	}
}
