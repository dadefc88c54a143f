package flow

import (
	"net/netip"
	"testing"
)

// These constructors are for extensions: the agent's own flows do not use them.
func TestConstructorsAgreeWithTheText(t *testing.T) {
	net4, net6, tracked := netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/32"), CTState(StateTracked|StateNew, 0)
	for text, f := range map[string]Flow{
		"icmp6,icmpv6_type=135,nd_sll=fa:16:3e:00:00:01": {Match: Match{IPv6(), ICMPv6(), ICMPv6Type(135), NDSLL(someMAC)}},
		"sctp":                       {Match: Match{IPv4(), SCTP()}},
		"icmp":                       {Match: Match{IPv4(), ICMP()}},
		"tcp6,ipv6_label=7,tp_src=9": {Match: Match{IPv6(), TCP(), IPv6Label(7), TCPSrc(9)}},
		"pkt_mark=3,xxreg1=5":        {Match: Match{PacketMark(3), XXReg(1, Uint(5))}},
		"arp,arp_tpa=192.0.2.0/24":   {Match: Match{ARP(), ARPTPANet(net4)}},
		"tun_dst=192.0.2.1":          {Match: Match{TunnelDst(someV4)}},
		"tun_ipv6_dst=2001:db8::1":   {Match: Match{TunnelDst(someV6)}},

		"ip,ct_state=+trk+new,ct_nw_src=192.0.2.1,ct_nw_dst=192.0.2.0/24":          {Match: Match{IPv4(), tracked, CTSrc(someV4), CTDstNet(net4)}},
		"ipv6,ct_state=+trk+new,ct_ipv6_src=2001:db8::/32,ct_ipv6_dst=2001:db8::1": {Match: Match{IPv6(), tracked, CTSrcNet(net6), CTDst(someV6)}},
	} {
		if want, err := Parse("priority=0," + text + ",actions=drop"); err != nil || f.String() != want.String() {
			t.Errorf("got %s, want %s: %v", f, text, err)
		}
	}
	const text = "set_field:192.0.2.1->ip_src,set_field:2001:db8::1->ipv6_src,set_field:192.0.2.1->tun_dst"
	if got := (Actions{SetIPSrc(someV4), SetIPSrc(someV6), SetTunnelDst(someV4)}).String(); got != text {
		t.Errorf("got %s, want %s", got, text)
	}
}
