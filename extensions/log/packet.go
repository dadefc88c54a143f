package log

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

var be = binary.BigEndian

// maxHeaders bounds the stacked VLAN tags, and the IPv6 extension headers, that are read.
const maxHeaders = 8

// description gathers a packet's headers in the notation of os-ken, which Neutron's lines are in.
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

func mac(b []byte) net.HardwareAddr { return b[:6] }
func ip4(b []byte) netip.Addr       { return netip.AddrFrom4([4]byte(b)) }
func ip6(b []byte) netip.Addr       { return netip.AddrFrom16([16]byte(b)) }

func (d *description) ethernet(b []byte) {
	if len(b) < 14 {
		return
	}
	kind := be.Uint16(b[12:])
	d.add("ethernet(dst='%s',ethertype=%d,src='%s')", mac(b), kind, mac(b[6:]))
	for b = b[14:]; kind == 0x8100 && len(b) >= 4 && len(d.headers) <= maxHeaders; b = b[4:] {
		kind = be.Uint16(b[2:])
		d.add("vlan(cfi=%d,ethertype=%d,pcp=%d,vid=%d)", b[0]>>4&1, kind, b[0]>>5, be.Uint16(b)&0xfff)
	}
	switch {
	case kind == 0x0800 && len(b) >= 20:
		d.ipv4(b)
	case kind == 0x86dd && len(b) >= 40:
		d.ipv6(b)
	case kind == 0x0806 && len(b) >= 28:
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
		d.transport(b[9], b[4*words:])
	}
}

func (d *description) ipv6(b []byte) {
	const hopByHop, routing, fragment, authentication, destination = 0, 43, 44, 51, 60
	first, next := be.Uint32(b), b[6]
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
		case hopByHop, routing, destination:
			size += 8 * int(b[1])
		case authentication:
			size += 4 * int(b[1])
		case fragment:
			d.later = be.Uint16(b[2:])>>3 != 0
		default:
			d.transport(next, b)
			return
		}
		next, b = b[0], b[min(size, len(b)):]
	}
}

func (d *description) transport(protocol byte, b []byte) {
	const icmp, tcp, udp, icmpv6, sctp = 1, 6, 17, 58, 132
	if len(b) < 8 {
		return
	}
	from, to := be.Uint16(b), be.Uint16(b[2:])
	echo := func(request, reply byte) string {
		if b[0] != request && b[0] != reply {
			return "None"
		}
		return fmt.Sprintf("echo(data=None,id=%d,seq=%d)", be.Uint16(b[4:]), be.Uint16(b[6:]))
	}
	switch {
	case protocol == tcp && len(b) >= 20:
		words := int(b[12] >> 4)
		d.add("tcp(ack=%d,bits=%d,csum=%d,dst_port=%d,offset=%d,option=%s,seq=%d,src_port=%d,urgent=%d,window_size=%d)",
			be.Uint32(b[8:]), b[13]&0x3f, be.Uint16(b[16:]), to, words, tcpOptions(b[20:min(max(4*words, 20), len(b))]),
			be.Uint32(b[4:]), from, be.Uint16(b[18:]), be.Uint16(b[14:]))
	case protocol == udp:
		d.add("udp(csum=%d,dst_port=%d,src_port=%d,total_length=%d)", be.Uint16(b[6:]), to, from, be.Uint16(b[4:]))
	case protocol == sctp && len(b) >= 12:
		d.add("sctp(chunks=[],csum=%d,dst_port=%d,src_port=%d,vtag=%d)", be.Uint32(b[8:]), to, from, be.Uint32(b[4:]))
	case protocol == icmp:
		d.add("icmp(code=%d,csum=%d,data=%s,type=%d)", b[1], be.Uint16(b[2:]), echo(8, 0), b[0])
	case protocol == icmpv6:
		d.add("icmpv6(code=%d,csum=%d,data=%s,type_=%d)", b[1], be.Uint16(b[2:]), echo(128, 129), b[0])
	}
}

// tcpOptions lists those that open a usual connection, and passes over the rest.
func tcpOptions(b []byte) string {
	var list []string
	for len(b) > 0 && b[0] != 0 {
		kind, size := b[0], 1
		if kind != 1 {
			if len(b) < 2 || b[1] < 2 || int(b[1]) > len(b) {
				break
			}
			size = int(b[1])
		}
		switch {
		case kind == 1:
			list = append(list, "TCPOptionNoOperation(kind=1,length=1)")
		case kind == 2 && size == 4:
			list = append(list, fmt.Sprintf("TCPOptionMaximumSegmentSize(kind=2,length=4,max_seg_size=%d)", be.Uint16(b[2:])))
		case kind == 3 && size == 3:
			list = append(list, fmt.Sprintf("TCPOptionWindowScale(kind=3,length=3,shift_cnt=%d)", b[2]))
		case kind == 4 && size == 2:
			list = append(list, "TCPOptionSACKPermitted(kind=4,length=2)")
		case kind == 8 && size == 10:
			list = append(list, fmt.Sprintf("TCPOptionTimestamps(kind=8,length=10,ts_ecr=%d,ts_val=%d)", be.Uint32(b[6:]), be.Uint32(b[2:])))
		}
		b = b[size:]
	}
	if len(list) == 0 {
		return "None"
	}
	return "[" + strings.Join(list, ", ") + "]"
}
