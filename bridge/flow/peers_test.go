package flow

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/digitalocean/go-openvswitch/ovs"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

func goOVSMatches(t *testing.T) map[ovs.Protocol][][]ovs.Match {
	mac := net.HardwareAddr(someMAC[:])
	each := func(beside []ovs.Match, matches ...ovs.Match) (out [][]ovs.Match) {
		for _, m := range matches {
			out = append(out, append(slices.Clone(beside), m))
		}
		return out
	}
	ranges := func(rangers ...ovs.TransportPortRanger) (out [][]ovs.Match) {
		for _, ranger := range rangers {
			masked, err := ranger.MaskedPorts()
			must(t, err, "port range")
			out = append(out, each(nil, masked...)...)
		}
		return out
	}
	return map[ovs.Protocol][][]ovs.Match{
		"": each(nil, ovs.DataLinkSource("fa:16:3e:00:00:01"), ovs.DataLinkDestination("01:00:00:00:00:00/01:00:00:00:00:00"),
			ovs.DataLinkType(0x88cc), ovs.DataLinkVLAN(5), ovs.DataLinkVLAN(0), ovs.DataLinkVLAN(ovs.VLANNone), ovs.DataLinkVLANPCP(3),
			ovs.VLANTCI(0x1000, 0x1000), ovs.VLANTCI(0x3005, 0), ovs.VLANTCI(0, 0), ovs.InPortMatch(4), ovs.ConjunctionID(7),
			ovs.TunnelGBP(3), ovs.TunnelGbpFlags(8), ovs.TunnelFlags(1), ovs.TunnelID(9), ovs.TunnelIDWithMask(8, 0xc),
			ovs.TunnelSrc("192.0.2.1"), ovs.TunnelDst("192.0.2.0/24"), ovs.Metadata(1), ovs.MetadataWithMask(2, 3),
			ovs.ConnectionTrackingMark(1, 0), ovs.ConnectionTrackingMark(1, 3), ovs.ConnectionTrackingZone(5), ovs.FieldMatch("reg3", "0x10/0xf0"),
			ovs.ConnectionTrackingState(ovs.SetState(ovs.CTStateTracked), ovs.UnsetState(ovs.CTStateNew))),
		ovs.ProtocolIPv4: each(nil, ovs.NetworkSource("192.0.2.9/24"), ovs.NetworkDestination("192.0.2.1"), ovs.NetworkECN(1),
			ovs.NetworkTOS(8), ovs.NetworkTTL(9), ovs.NetworkProtocol(47), ovs.IPFrag(ovs.IPFragFlagNotLater), ovs.IPFrag(ovs.IPFragFlagFirst)),
		ovs.ProtocolIPv6:   each(nil, ovs.IPv6Source("2001:db8::/32"), ovs.IPv6Destination("2001:db8::1"), ovs.IPv6Label(5, 0), ovs.IPv6Label(4, 0xc)),
		ovs.ProtocolICMPv4: each(nil, ovs.ICMPType(8), ovs.ICMPCode(1)),
		ovs.ProtocolICMPv6: slices.Concat(each(nil, ovs.ICMPType(128), ovs.ICMP6Code(1)),
			each([]ovs.Match{ovs.ICMP6Type(135)}, ovs.NeighborDiscoveryTarget("2001:db8::1"), ovs.NeighborDiscoverySourceLinkLayer(mac)),
			each([]ovs.Match{ovs.ICMP6Type(136)}, ovs.NeighborDiscoveryTargetLinkLayer(mac))),
		ovs.ProtocolARP: each(nil, ovs.ARPOperation(1), ovs.ArpOp(2), ovs.ARPSourceHardwareAddress(mac), ovs.ARPTargetHardwareAddress(mac),
			ovs.ARPSourceProtocolAddress("192.0.2.1"), ovs.ARPTargetProtocolAddress("192.0.2.0/24"), ovs.NetworkSource("192.0.2.1")),
		ovs.ProtocolTCPv4: each(nil, ovs.TransportSourcePort(1), ovs.TransportDestinationPort(2), ovs.TransportSourceMaskedPort(16, 0xfff0),
			ovs.TransportDestinationMaskedPort(16, 0xfff0), ovs.TCPFlags(ovs.SetTCPFlag(ovs.TCPFlagSYN), ovs.UnsetTCPFlag(ovs.TCPFlagACK))),
		ovs.ProtocolTCPv6: ranges(ovs.TransportSourcePortRange(15, 17), ovs.TransportDestinationPortRange(15, 17)),
		ovs.ProtocolUDPv4: each(nil, ovs.UDPSourcePort(1), ovs.UDPDestinationPort(2), ovs.UDPSourceMaskedPort(16, 0xfff0),
			ovs.UDPDestinationMaskedPort(16, 0xfff0), ovs.TransportDestinationPort(53)),
		ovs.ProtocolUDPv6: ranges(ovs.UDPSourcePortRange(15, 17), ovs.UDPDestinationPortRange(15, 17)),
	}
}

func marshal(t *testing.T, v interface{ MarshalText() ([]byte, error) }) string {
	t.Helper()
	text, err := v.MarshalText()
	must(t, err, "go-openvswitch")
	return string(text)
}

func TestGoOpenvswitchMatches(t *testing.T) {
	r, drop := newRig(t), []ovs.Action{ovs.Drop()}
	bystander := mustParse(t, "table=3,cookie=5,dl_type=0x9000,actions=drop")
	for protocol, list := range goOVSMatches(t) {
		for _, matches := range list {
			text := marshal(t, &ovs.Flow{Priority: 7, Protocol: protocol, Matches: matches, Table: 3, IdleTimeout: 600, Cookie: 5, Actions: drop})
			f := mustParse(t, text)
			r.agree(t, f, text)

			text = marshal(t, &ovs.MatchFlow{Protocol: protocol, Matches: matches, Table: 3, Cookie: 5})
			s, err := ParseSelector(text)
			must(t, err, text)
			must(t, r.replace(wire(t, f), wire(t, bystander)), text)
			r.Ofctl("--no-names", "del-flows", "br0", text)
			if left, _ := r.only(t); left != wire(t, bystander) || !s.Selects(f) || s.Selects(bystander) {
				t.Errorf("%s does not pick just %s", text, f)
			}
		}
	}
	for name, m := range map[string]ovs.Match{"tun_ttl": ovs.TunnelTTL(1), "tun_tos": ovs.TunnelTOS(4), "vlan_tci1": ovs.VLANTCI1(0x1000, 0x1000)} {
		_, err := Parse(marshal(t, &ovs.Flow{Matches: []ovs.Match{m}, Actions: drop}))
		wantError(t, name, err, "cannot express "+name)
		_, err = ParseSelector(marshal(t, &ovs.MatchFlow{Matches: []ovs.Match{m}}))
		wantError(t, name, err, "cannot express "+name)
	}
	s, err := ParseSelector(marshal(t, &ovs.MatchFlow{InPort: ovs.PortLOCAL, Table: ovs.AnyTable, Cookie: 0x10, CookieMask: 0xf0}))
	must(t, err, "any table")
	if marshal(t, s) != "cookie=0x10/0xf0,in_port=LOCAL" {
		t.Errorf("got %s", marshal(t, s))
	}
}

func TestGoOpenvswitchActions(t *testing.T) {
	r, mac, ip := newRig(t), net.HardwareAddr(someMAC[:]), net.IP(someV4.AsSlice())
	for _, a := range []ovs.Action{
		ovs.All(), ovs.Drop(), ovs.Flood(), ovs.InPort(), ovs.Local(), ovs.Normal(), ovs.StripVLAN(), ovs.DecTTL(),
		ovs.ConnectionTracking("commit,zone=5,exec(set_field:1->ct_mark)"), ovs.ModDataLinkDestination(mac), ovs.ModDataLinkSource(mac),
		ovs.ModNetworkDestination(ip), ovs.ModNetworkSource(ip), ovs.ModTransportDestinationPort(1), ovs.ModTransportSourcePort(2),
		ovs.ModVLANVID(7), ovs.Output(3), ovs.OutputField("in_port"), ovs.OutputField("NXM_NX_REG0[]"),
		ovs.Multipath("symmetric_l3l4+udp", 1024, "hrw", 2, 0, "reg0"), ovs.Conjunction(1, 2, 2), ovs.Resubmit(0, 4), ovs.Resubmit(2, 0),
		ovs.Resubmit(2, 4), ovs.ResubmitPort(3), ovs.SetField("192.0.2.1", "nw_dst"), ovs.Load("0x2", "NXM_NX_REG0[4..7]"),
		ovs.SetTunnel(1 << 40), ovs.Move("nw_src", "nw_dst"),
		ovs.Learn(&ovs.LearnedFlow{
			Priority: 5, InPort: ovs.PortLOCAL, Table: 9, IdleTimeout: 1, FinHardTimeout: 2, HardTimeout: 3, Limit: 4, DeleteLearned: true, Cookie: 6,
			Matches: []ovs.Match{ovs.DataLinkType(0x800), ovs.NetworkProtocol(17), ovs.FieldMatch("nw_dst", "nw_src"), ovs.UDPSourcePort(53)},
			Actions: []ovs.Action{ovs.Load("2", "NXM_NX_REG0[]"), ovs.OutputField("in_port")},
		}),
	} {
		text := marshal(t, &ovs.Flow{Protocol: ovs.ProtocolUDPv4, InPort: ovs.PortLOCAL, Matches: []ovs.Match{ovs.DataLinkVLAN(5)}, Actions: []ovs.Action{a}})
		r.agree(t, mustParse(t, text), text)
	}
	_, err := Parse(marshal(t, &ovs.Flow{Actions: []ovs.Action{ovs.StripVLAN()}}))
	wantError(t, "strip_vlan with no tag", err, "match dl_vlan")
}

// These have the shapes of the Python agent's flows: its learn action, its ARP responder and its firewall.
var pythonFlows = []string{
	"table=10,priority=1,actions=learn(table=20,hard_timeout=300,priority=1,cookie=0xabc,NXM_OF_VLAN_TCI[0..11]," +
		"NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],load:0->NXM_OF_VLAN_TCI[],load:NXM_NX_TUN_ID[]->NXM_NX_TUN_ID[],output:OXM_OF_IN_PORT[]),output:1",
	"table=21,priority=1,arp,dl_vlan=1,arp_tpa=192.0.2.1,actions=load:0x2->NXM_OF_ARP_OP[],move:NXM_NX_ARP_SHA[]->NXM_NX_ARP_THA[]," +
		"move:NXM_OF_ARP_SPA[]->NXM_OF_ARP_TPA[],load:0xfa163e000001->NXM_NX_ARP_SHA[],load:0xc0000201->NXM_OF_ARP_SPA[]," +
		"move:NXM_OF_ETH_SRC[]->NXM_OF_ETH_DST[],mod_dl_src:fa:16:3e:00:00:01,IN_PORT",
	"table=22,priority=1,dl_vlan=1,actions=strip_vlan,load:0x64->NXM_NX_TUN_ID[],output:2,output:3",
	"table=4,priority=1,tun_id=0x64,actions=mod_vlan_vid:1,resubmit(,10)",
	"table=0,priority=3,in_port=1,vlan_tci=0x0000/0x1fff,actions=mod_vlan_vid:1,resubmit(,60)",
	"table=0,priority=65535,dl_vlan=4095,actions=drop",
	"table=60,priority=100,in_port=3,actions=set_field:3->reg5,set_field:1->reg6,resubmit(,71)",
	"table=60,priority=90,dl_dst=fa:16:3e:00:00:01,dl_vlan=0x1,actions=set_field:3->reg5,set_field:1->reg6,strip_vlan,resubmit(,81)",
	"table=71,priority=110,ct_state=+trk,actions=ct_clear,resubmit(,71)",
	"table=71,priority=95,in_port=3,reg5=3,dl_type=0x86dd,nw_proto=58,icmp_type=136,nd_target=2001:db8::1,actions=resubmit(,94)",
	"table=71,priority=80,reg5=3,dl_type=0x0800,nw_proto=17,tp_src=68,tp_dst=67,actions=resubmit(,73)",
	"table=71,priority=65,reg5=3,dl_type=0x0800,nw_src=192.0.2.1/32,actions=ct(table=72,zone=NXM_NX_REG6[0..15])",
	"table=72,priority=40,ip,reg5=3,ct_state=+est,actions=ct(commit,zone=NXM_NX_REG6[0..15],exec(set_field:0x1->ct_mark))",
	"table=72,priority=50,reg5=3,ct_state=+est-rel+rpl,ct_zone=1,ct_mark=0,actions=resubmit(,94)",
	"table=82,priority=73,ct_state=+new-est,reg5=3,dl_type=0x0800,nw_proto=6,tcp_dst=0x0400/0xfc00,actions=conjunction(9,2/2),conjunction(17,2/2)",
	"table=82,priority=70,conj_id=9,ip,ct_state=+new-est,actions=ct(commit,zone=NXM_NX_REG6[0..15]),output:3,resubmit(,92)",
	"table=94,priority=10,reg6=1,dl_src=fa:16:3e:00:00:01,dl_dst=00:00:00:00:00:00/01:00:00:00:00:00,actions=mod_vlan_vid:1,output:1",
}

func TestPythonFlowsCanonicalise(t *testing.T) {
	r := newRig(t)
	for _, version := range []string{"OpenFlow10", "OpenFlow13", "OpenFlow14"} {
		must(t, r.replaceByOfctl(t, version, pythonFlows...), version)
		_, flows := r.dump(t)
		var got []openflow.FlowMod
		for _, f := range flows {
			must(t, f.Validate(), f.String())
			got = append(got, wire(t, f))
		}
		_, dump, _ := strings.Cut(r.Ofctl("--no-names", "dump-flows", "br0"), "\n")
		for _, text := range append(strings.Split(dump, "\n"), pythonFlows...) {
			if !slices.Contains(got, wire(t, mustParse(t, text))) {
				t.Errorf("%s: %s is not among\n%s", version, text, flows)
			}
		}
	}
}

func TestOpaquePartsSurvive(t *testing.T) {
	r := newRig(t)
	r.Ofctl("add-tlv-map", "br0", "{class=0xffff,type=0,len=4}->tun_metadata20")
	for _, text := range []string{
		"tun_metadata20=5,tun_id=3,reg1=2,actions=move:tun_metadata20[0..31]->reg0,set_field:7->tun_metadata20",
		"packet_type=(1,0x800),tun_gtpu_flags=0x30,in_port=2,actions=encap(ethernet),output:1",
		"icmp6,icmp_type=135,nd_options_type=1,actions=set_field:3->nd_reserved",
		"actions=meter:1,output:1,clear_actions,write_actions(set_field:7->tun_metadata20,output:2),write_metadata:1,goto_table:3",
		"tcp,actions=clone(fin_timeout(idle_timeout=5),exit),dec_ttl(1,2),delete_field:tun_metadata20",
		"actions=learn(reg0=tun_metadata20[0..31]),sample(probability=1,sampling_port=0)",
	} {
		must(t, r.replaceByOfctl(t, "OpenFlow14", text), text)
		want, f := r.only(t)
		if !strings.Contains(f.String(), "unknown_") {
			t.Errorf("%s is shown as %s", text, f)
		}
		wantError(t, text, f.Validate(), "not supported")
		if !(Selector{Match: f.Match, Strict: true, Priority: f.Priority}).Selects(f) {
			t.Errorf("%s does not select itself", f)
		}
		must(t, r.replace(wire(t, f)), text)
		if got, _ := r.only(t); got != want {
			t.Errorf("%s\nwas %x\nis  %x", text, want, got)
		}
	}
}

func TestTunnelMetadata(t *testing.T) {
	r := newRig(t)
	r.Ofctl("add-tlv-map", "br0", "{class=0xffff,type=0,len=4}->tun_metadata0,{class=0xffff,type=1,len=4}->tun_metadata15")
	for _, text := range []string{
		"tun_metadata15=0,tun_metadata0=0x500/0xff00,tun_id=3,reg1=2,actions=move:tun_metadata0[0..31]->reg0,move:reg1[0..7]->tun_metadata15[8..15]",
		"tun_metadata0=0xffffffff,tun_erspan_idx=1,actions=set_field:7->tun_metadata0,set_field:0->tun_metadata15,set_field:0x10000000->tun_metadata0",
		"actions=set_field:0x100/0xff00->tun_metadata0,output:1,load:0->tun_metadata15[30..31],output:2,load:5->tun_metadata0[0..31]",
		"actions=delete_field:tun_metadata15,output:1,delete_field:tun_metadata0",
		"actions=learn(table=1,tun_metadata0[0..31],load:tun_metadata15[0..7]->reg0[0..7]),push:tun_metadata0[0..31],pop:tun_metadata15[0..31]",
	} {
		f := mustParse(t, text)
		must(t, r.replace(wire(t, f)), text)
		dumped, read := r.only(t)
		if dumped != wire(t, f) || read.String() != f.String() {
			t.Errorf("%s\nsent   %x\ndumped %x\nas %s", text, wire(t, f), dumped, read)
		}
		must(t, r.replaceByOfctl(t, "OpenFlow14", text), text)
		if _, theirs := r.only(t); theirs.String() != f.String() {
			t.Errorf("ovs-ofctl makes %s\nof %s", theirs, f)
		}
	}
}
