package log

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

var be = binary.BigEndian

// maxHeaders bounds the stacked VLAN tags, and the IPv6 extension headers, that are read.
const maxHeaders = 8

// description gathers a packet's headers in the notation of os-ken, which Neutron's lines are in.
//
// ARP and IP are read here and not by gopacket, which gives up at a bad IP option and believes the length
// fields. The switch judges such a packet all the same, and a guest could keep its addresses out of the log.
type description struct {
	headers []string
	later   bool
}

// describe returns a frame's headers up to the first that is unknown or cut short, and whether it is a
// fragment other than the first. It never shows a payload, which is the tenant's.
func describe(frame []byte) (text string, laterFragment bool) {
	var d description
	d.ethernet(frame)
	return strings.Join(d.headers, ", "), d.later
}

func (d *description) add(format string, args ...any) {
	d.headers = append(d.headers, fmt.Sprintf(format, args...))
}

// decode reports whether b holds the fixed part of a header, of this size. gopacket has read that part by the time
// that it finds fault with a length in it.
func decode(layer gopacket.DecodingLayer, b []byte, size int) bool {
	if len(b) < size {
		return false
	}
	_ = layer.DecodeFromBytes(b, gopacket.NilDecodeFeedback)
	return true
}

// bits makes a number of flags, the highest first.
func bits(flags ...bool) (n int) {
	for _, set := range flags {
		n <<= 1
		if set {
			n |= 1
		}
	}
	return n
}

func mac(b []byte) net.HardwareAddr { return b[:6] }
func ip4(b []byte) netip.Addr       { return netip.AddrFrom4([4]byte(b)) }
func ip6(b []byte) netip.Addr       { return netip.AddrFrom16([16]byte(b)) }

func (d *description) ethernet(frame []byte) {
	var eth layers.Ethernet
	if !decode(&eth, frame, 14) {
		return
	}
	kind, b := eth.EthernetType, eth.Payload
	d.add("ethernet(dst='%s',ethertype=%d,src='%s')", eth.DstMAC, cmp.Or(uint16(kind), eth.Length), eth.SrcMAC)
	var tag layers.Dot1Q
	for kind == layers.EthernetTypeDot1Q && len(d.headers) <= maxHeaders && decode(&tag, b, 4) {
		d.add("vlan(cfi=%d,ethertype=%d,pcp=%d,vid=%d)", bits(tag.DropEligible), tag.Type, tag.Priority, tag.VLANIdentifier)
		kind, b = tag.Type, tag.Payload
	}
	switch {
	case kind == layers.EthernetTypeIPv4 && len(b) >= 20:
		d.ipv4(b)
	case kind == layers.EthernetTypeIPv6 && len(b) >= 40:
		d.ipv6(b)
	case kind == layers.EthernetTypeARP && len(b) >= 28:
		d.add("arp(dst_ip='%s',dst_mac='%s',hlen=%d,hwtype=%d,opcode=%d,plen=%d,proto=%d,src_ip='%s',src_mac='%s')",
			ip4(b[24:]), mac(b[18:]), b[4], be.Uint16(b), be.Uint16(b[6:]), b[5], be.Uint16(b[2:]), ip4(b[14:]), mac(b[8:]))
	}
}

func (d *description) ipv4(b []byte) {
	words, total, offset := int(b[0]&0xf), int(be.Uint16(b[2:])), be.Uint16(b[6:])&0x1fff
	d.add("ipv4(csum=%d,dst='%s',flags=%d,header_length=%d,identification=%d,offset=%d,option=None,proto=%d,src='%s',tos=%d,total_length=%d,ttl=%d,version=%d)",
		be.Uint16(b[10:]), ip4(b[16:]), b[6]>>5, words, be.Uint16(b[4:]), offset, b[9], ip4(b[12:]), b[1], total, b[8], b[0]>>4)
	d.later = offset != 0
	if !d.later && words >= 5 && 4*words <= len(b) {
		d.transport(layers.IPProtocol(b[9]), b[4*words:])
	}
}

func (d *description) ipv6(b []byte) {
	first, next := be.Uint32(b), layers.IPProtocol(b[6])
	d.add("ipv6(dst='%s',ext_hdrs=[],flow_label=%d,hop_limit=%d,nxt=%d,payload_length=%d,src='%s',traffic_class=%d,version=%d)",
		ip6(b[24:]), first&0xfffff, b[7], next, be.Uint16(b[4:]), ip6(b[8:]), first>>20&0xff, first>>28)
	b = b[40:]
	// Extension headers must not hide the ports.
	for range maxHeaders {
		if len(b) < 8 || d.later {
			return
		}
		size := 8
		switch next {
		case layers.IPProtocolIPv6HopByHop, layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination:
			size += 8 * int(b[1])
		case layers.IPProtocolAH:
			size += 4 * int(b[1])
		case layers.IPProtocolIPv6Fragment:
			d.later = be.Uint16(b[2:])>>3 != 0
		default:
			d.transport(next, b)
			return
		}
		next, b = layers.IPProtocol(b[0]), b[min(size, len(b)):]
	}
}

func (d *description) transport(protocol layers.IPProtocol, b []byte) {
	var (
		tcp  layers.TCP
		udp  layers.UDP
		sctp layers.SCTP
		// The first eight bytes of ICMPv6 are laid out as ICMP's are.
		icmp layers.ICMPv4
	)
	switch {
	case protocol == layers.IPProtocolTCP && decode(&tcp, b, 20):
		d.add("tcp(ack=%d,bits=%d,csum=%d,dst_port=%d,offset=%d,option=%s,seq=%d,src_port=%d,urgent=%d,window_size=%d)",
			tcp.Ack, bits(tcp.URG, tcp.ACK, tcp.PSH, tcp.RST, tcp.SYN, tcp.FIN), tcp.Checksum, tcp.DstPort, tcp.DataOffset,
			tcpOptions(tcp.Options), tcp.Seq, tcp.SrcPort, tcp.Urgent, tcp.Window)
	case protocol == layers.IPProtocolUDP && decode(&udp, b, 8):
		d.add("udp(csum=%d,dst_port=%d,src_port=%d,total_length=%d)", udp.Checksum, udp.DstPort, udp.SrcPort, udp.Length)
	case protocol == layers.IPProtocolSCTP && decode(&sctp, b, 12):
		d.add("sctp(chunks=[],csum=%d,dst_port=%d,src_port=%d,vtag=%d)", sctp.Checksum, sctp.DstPort, sctp.SrcPort, sctp.VerificationTag)
	case protocol == layers.IPProtocolICMPv4 && decode(&icmp, b, 8):
		data := echo(icmp, layers.ICMPv4TypeEchoRequest, layers.ICMPv4TypeEchoReply)
		d.add("icmp(code=%d,csum=%d,data=%s,type=%d)", icmp.TypeCode.Code(), icmp.Checksum, data, icmp.TypeCode.Type())
	case protocol == layers.IPProtocolICMPv6 && decode(&icmp, b, 8):
		data := echo(icmp, layers.ICMPv6TypeEchoRequest, layers.ICMPv6TypeEchoReply)
		d.add("icmpv6(code=%d,csum=%d,data=%s,type_=%d)", icmp.TypeCode.Code(), icmp.Checksum, data, icmp.TypeCode.Type())
	}
}

func echo(icmp layers.ICMPv4, request, reply uint8) string {
	if kind := icmp.TypeCode.Type(); kind != request && kind != reply {
		return "None"
	}
	return fmt.Sprintf("echo(data=None,id=%d,seq=%d)", icmp.Id, icmp.Seq)
}

// tcpOptions lists those that open a usual connection, and passes over the rest.
func tcpOptions(options []layers.TCPOption) string {
	var list []string
	for _, o := range options {
		switch kind, data := o.OptionType, o.OptionData; {
		case kind == layers.TCPOptionKindNop:
			list = append(list, "TCPOptionNoOperation(kind=1,length=1)")
		case kind == layers.TCPOptionKindMSS && len(data) == 2:
			list = append(list, fmt.Sprintf("TCPOptionMaximumSegmentSize(kind=2,length=4,max_seg_size=%d)", be.Uint16(data)))
		case kind == layers.TCPOptionKindWindowScale && len(data) == 1:
			list = append(list, fmt.Sprintf("TCPOptionWindowScale(kind=3,length=3,shift_cnt=%d)", data[0]))
		case kind == layers.TCPOptionKindSACKPermitted && o.OptionLength == 2:
			list = append(list, "TCPOptionSACKPermitted(kind=4,length=2)")
		case kind == layers.TCPOptionKindTimestamps && len(data) == 8:
			list = append(list, fmt.Sprintf("TCPOptionTimestamps(kind=8,length=10,ts_ecr=%d,ts_val=%d)", be.Uint32(data[4:]), be.Uint32(data)))
		}
	}
	if len(list) == 0 {
		return "None"
	}
	return "[" + strings.Join(list, ", ") + "]"
}
