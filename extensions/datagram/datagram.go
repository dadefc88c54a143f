// Package datagram reads and makes the Ethernet frames of UDP datagrams, for extensions that answer guests.
package datagram

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/rpc/resource"
)

const hopLimit = 64

// Datagram is one over IPv4 or IPv6, as its addresses are.
type Datagram struct {
	FromMAC, ToMAC resource.MAC
	From, To       netip.AddrPort
	Payload        []byte
}

// truncation hears of a length field that promises more than there is, which to gopacket is no error.
type truncation bool

func (t *truncation) SetTruncated() { *t = true }

// decode reads one whole layer. Layers are decoded one by one, so that a guest reaches no other decoder of gopacket's.
func decode(layer gopacket.DecodingLayer, data []byte) bool {
	var truncated truncation
	err := layer.DecodeFromBytes(data, &truncated)
	return err == nil && !bool(truncated)
}

// Parse reads an untagged frame that holds a whole datagram. It passes over checksums, which a guest may
// have left for hardware to fill in. The payload is a part of the frame.
func Parse(frame []byte) (d Datagram, ok bool) {
	var (
		eth layers.Ethernet
		v4  layers.IPv4
		v6  layers.IPv6
		udp layers.UDP
	)
	if !decode(&eth, frame) {
		return d, false
	}
	var ip gopacket.NetworkLayer
	switch {
	case eth.EthernetType == layers.EthernetTypeIPv4 && decode(&v4, eth.Payload) && isWholeUDP(&v4):
		ip = &v4
	case eth.EthernetType == layers.EthernetTypeIPv6 && decode(&v6, eth.Payload) && v6.NextHeader == layers.IPProtocolUDP:
		ip = &v6
	default:
		return d, false
	}
	if !decode(&udp, ip.LayerPayload()) || udp.Length == 0 {
		return d, false
	}
	from, _ := netip.AddrFromSlice(ip.NetworkFlow().Src().Raw())
	to, ok := netip.AddrFromSlice(ip.NetworkFlow().Dst().Raw())
	return Datagram{
		FromMAC: resource.MAC(eth.SrcMAC), ToMAC: resource.MAC(eth.DstMAC), Payload: udp.Payload,
		From: netip.AddrPortFrom(from, uint16(udp.SrcPort)), To: netip.AddrPortFrom(to, uint16(udp.DstPort)),
	}, ok
}

func isWholeUDP(ip *layers.IPv4) bool {
	// gopacket puts the size of the data in the place of a length of zero.
	statesLength := binary.BigEndian.Uint16(ip.Contents[2:]) != 0
	return ip.Protocol == layers.IPProtocolUDP && ip.Flags&layers.IPv4MoreFragments == 0 && ip.FragOffset == 0 && statesLength
}

// Answer returns the datagram that goes back, with a payload.
func (d Datagram) Answer(payload []byte) Datagram {
	return Datagram{FromMAC: d.ToMAC, ToMAC: d.FromMAC, From: d.To, To: d.From, Payload: payload}
}

// PacketSize is that of its IP packet without options, to compare with an MTU.
func (d Datagram) PacketSize() int {
	const ipv4Size, ipv6Size, udpSize = 20, 40, 8
	if d.From.Addr().Is6() {
		return ipv6Size + udpSize + len(d.Payload)
	}
	return ipv4Size + udpSize + len(d.Payload)
}

// Frame returns its frame, or nil if its addresses make none.
func (d Datagram) Frame() []byte {
	from, to := d.From.Addr().AsSlice(), d.To.Addr().AsSlice()
	eth := &layers.Ethernet{SrcMAC: d.FromMAC[:], DstMAC: d.ToMAC[:], EthernetType: layers.EthernetTypeIPv4}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, Protocol: layers.IPProtocolUDP, TTL: hopLimit, SrcIP: from, DstIP: to}
	if d.From.Addr().Is6() {
		eth.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolUDP, HopLimit: hopLimit, SrcIP: from, DstIP: to}
	}
	udp := &layers.UDP{SrcPort: layers.UDPPort(d.From.Port()), DstPort: layers.UDPPort(d.To.Port())}
	_ = udp.SetNetworkLayerForChecksum(ip) // It takes either version of IP.
	buffer := gopacket.NewSerializeBuffer()
	if gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, eth, ip, udp, gopacket.Payload(d.Payload)) != nil {
		return nil
	}
	return buffer.Bytes()
}
