package flow

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"
)

var (
	someMAC = [6]byte{0xfa, 0x16, 0x3e, 0, 0, 1}
	someV4  = netip.MustParseAddr("192.0.2.1")
	someV6  = netip.MustParseAddr("2001:db8::1")
)

const someV6Hex = "20010db8 00000000 00000000 00000001"

type matchCase struct {
	match      Match
	text, wire string
}

// matchCases is a function because the constructors work only after the package's init.
func matchCases() []matchCase {
	return []matchCase{
		{nil, "", ""},
		{Match{InPort(65534)}, "in_port=LOCAL", "80000004 fffffffe"},
		{Match{PacketType(HeaderEthernet), InPort(1)}, "eth,in_port=1", "80005804 00000000  80000004 00000001"},
		{Match{EthSrc(someMAC), Multicast()}, "dl_src=fa:16:3e:00:00:01,dl_dst=01:00:00:00:00:00/01:00:00:00:00:00",
			"80000806 fa163e000001  8000070c 010000000000 010000000000"},
		{Match{NoVLAN()}, "vlan_tci=0x0000/0x1fff", "80000c02 0000"},
		{Match{VLANTCI(0)}, "vlan_tci=0x0000/0x1fff", "80000c02 0000"},
		{Match{AnyVLAN()}, "vlan_tci=0x1000/0x1000", "80000d04 1000 1000"},
		{Match{VLANPCP(3), VLANID(5)}, "dl_vlan=5,dl_vlan_pcp=3", "80000c02 1005  80000e01 03"},
		{Match{TCPDst(22), TCP(), IPSrcNet(netip.PrefixFrom(someV4, 24)), IPv4()}, "tcp,nw_src=192.0.2.0/24,tp_dst=22",
			"80000a02 0800  80001708 c0000200 ffffff00  80001401 06  80001c02 0016"},
		{Match{IPv4(), IPDstNet(netip.PrefixFrom(someV4, 0)), DSCP(2), ECN(1), TTL(9), IPFrag(FragmentYes)}, "ip,nw_frag=yes,nw_tos=8,nw_ecn=1,nw_ttl=9",
			"80000a02 0800  00013502 01 01  80001001 02  80001201 01  00013a01 09"},
		{Match{IPv4(), TCP(), TCPFlags(2, 16)}, "tcp,tcp_flags=+syn-ack", "80000a02 0800  80001401 06  ffff5508 4f4e4600 0002 0012"},
		{Match{IPv6(), UDP(), IPDst(someV6), UDPSrc(0x40).Masked(0xffc0)}, "udp6,ipv6_dst=2001:db8::1,tp_src=0x40/0xffc0",
			"80000a02 86dd  80003610" + someV6Hex + "80001401 11  80001f04 0040 ffc0"},
		{Match{IPv6(), ICMPv6(), ICMPv6Type(136), NDTarget(someV6), NDTLL(someMAC)}, "icmp6,icmpv6_type=136,nd_target=2001:db8::1,nd_tll=fa:16:3e:00:00:01",
			"80000a02 86dd  80001401 3a  80003a01 88  80003e10" + someV6Hex + "80004206 fa163e000001"},
		{Match{ARP(), ARPOp(1), ARPTPA(someV4), ARPSHA(someMAC)}, "arp,arp_op=1,arp_tpa=192.0.2.1,arp_sha=fa:16:3e:00:00:01",
			"80000a02 0806  80002a02 0001  80002e04 c0000201  80003006 fa163e000001"},
		{Match{Metadata(3), TunnelSrc(someV4), TunnelID(9), ConjID(4)}, "conj_id=4,tun_id=0x9,tun_src=192.0.2.1,metadata=0x3",
			"00014a04 00000004  80004c08 0000000000000009  00013e04 c0000201  80000408 0000000000000003"},
		{Match{XReg(1, 5<<32|6)}, "reg2=0x5,reg3=0x6", "00010404 00000005  00010604 00000006"},
		{Match{CTMark(1), CTZone(7), CTState(StateTracked, StateNew)}, "ct_state=-new+trk,ct_zone=7,ct_mark=0x1",
			"0001d308 00000020 00000021  0001d402 0007  0001d604 00000001"},
		{Match{MPLSLabel(5), MPLSTTL(9), MPLSBottom(true), MPLSTC(2), MPLS()}, "mpls,mpls_tc=2,mpls_bos=1,mpls_ttl=9,mpls_label=5",
			"80000a02 8847  80004601 02  80004801 01  00013c01 09  80004404 00000005"},
		{Match{NSHSI(254), NSHSPI(7), NSHMDType(1), NSH()}, "dl_type=0x894f,nsh_mdtype=1,nsh_spi=0x7,nsh_si=254",
			"80000a02 894f  ffff0405 005ad650 01  ffff0808 005ad650 00000007  ffff0a05 005ad650 fe"},
		{Match{Reg(0, 1), Is(FieldNSHC1, Uint(1)).Masked(3), PacketType(HeaderNSH)}, "packet_type=(1,0x894f),nsh_c1=0x1/0x3,reg0=0x1",
			"80005804 0001894f  ffff0d0c 005ad650 00000001 00000003  00010004 00000001"},
	}
}

func TestMatchBytes(t *testing.T) {
	for _, tc := range matchCases() {
		want := unhex(tc.wire)
		var decoded Match
		must(t, decoded.UnmarshalBinary(want), tc.text)
		for _, m := range []Match{tc.match, decoded, mustParse(t, tc.text+" actions=").Match} {
			if got, err := m.AppendBinary(nil); err != nil || !bytes.Equal(got, want) || m.String() != tc.text {
				t.Errorf("%s\ngot %s as %x (%v)\nwant %x", tc.text, m, got, err, want)
			}
		}
	}
}

// apply wraps actions in an apply-actions instruction.
func apply(actions string) []byte {
	b := unhex(actions)
	return append(be.AppendUint64(nil, uint64(instApply<<16|(8+len(b)))<<32), b...)
}

const output3 = "00000010 00000003 0000 000000000000"

var actionCases = []struct {
	actions Actions
	text    string
	wire    []byte
}{
	{nil, "drop", nil},
	{Actions{Output{Port: 3}, Normal()}, "output:3,NORMAL", apply(output3 + "00000010 fffffffa 0000 000000000000")},
	{Actions{Output{Port: PortController}}, "CONTROLLER:65535", apply("00000010 fffffffd ffff 000000000000")},
	{Actions{Controller{ID: 2, MaxLen: 9}}, "controller(max_len=9,id=2)", apply("ffff0010 00002320 0014 0009 0002 01 00")},
	{Actions{Controller{MaxLen: wholePacket, UserData: "a", MeterID: 1}}, "controller(userdata=61,meter_id=1)",
		apply("ffff0020 00002320 0025 000000000000  00030005 61000000  00050008 00000001")},
	{Actions{OutputField{FieldReg0.Bits(0, 15)}}, "output:NXM_NX_REG0[0..15]", apply("ffff0018 00002320 000f 000f 00010004 ffff 000000000000")},
	{Actions{Resubmit{Table: 4}}, "resubmit(,4)", apply("ffff0010 00002320 000e fff8 04 000000")},
	{Actions{Resubmit{Port: 3, Table: SameTable}}, "resubmit:3", apply("ffff0010 00002320 0001 0003 00 000000")},
	{Actions{PushVLAN{}, SetVLAN(5), PopVLAN{}}, "push_vlan:0x8100,set_field:4101->vlan_vid,pop_vlan",
		apply("00110008 8100 0000  00190010 80000c02 1005 000000000000  00120008 00000000")},
	{Actions{Load(7, FieldReg6.All())}, "set_field:0x7->reg6", apply("00190010 00010c04 00000007 00000000")},
	{Actions{Load(1, FieldReg6.Bits(4, 5)), Load(1, FieldReg6.Bits(6, 7))}, "load:0x5->NXM_NX_REG6[4..7]",
		apply("ffff0018 00002320 0007 0103 00010c04 0000000000000005")},
	{Actions{Move{FieldEthSrc.All(), FieldEthDst.All()}}, "move:NXM_OF_ETH_SRC[]->NXM_OF_ETH_DST[]",
		apply("ffff0018 00002320 0006 0030 0000 0000 00000406 00000206")},
	{Actions{Push{FieldReg1.Bits(2, 4)}, Pop{FieldReg0.Bits(0, 2)}}, "push:NXM_NX_REG1[2..4],pop:NXM_NX_REG0[0..2]",
		apply("ffff0018 00002320 001b 0002 00010204 0003 000000000000  ffff0018 00002320 001c 0000 00010004 0003 000000000000")},
	{Actions{DecTTL{}, SetQueue{2}, PopQueue{}, CTClear{}, Group{6}}, "dec_ttl,set_queue:2,pop_queue,ct_clear,group:6",
		apply("00180008 00000000  00150008 00000002  ffff0010 00002320 0005 000000000000  ffff0010 00002320 002b 000000000000  00160008 00000006")},
	{Actions{CT{Table: 7, ZoneField: FieldReg6.Bits(0, 15)}}, "ct(table=7,zone=NXM_NX_REG6[0..15])",
		apply("ffff0018 00002320 0023 0000 00010c04 000f 07 000000 0000")},
	{Actions{CT{Commit: true, Zone: 5, Exec: Actions{NAT{Src: true, Addr: someV4, Port: 8}}}}, "ct(commit,zone=5,nat(src=192.0.2.1:8))",
		apply("ffff0030 00002320 0023 0001 00000000 0005 ff 000000 0000  ffff0018 00002320 0024 0000 0001 0011 c0000201 0008 0000")},
	{Actions{Learn{Table: 20, Priority: 1, HardTimeout: 300, Cookie: 5, Specs: []LearnSpec{
		{Src: FieldEthSrc.All(), Dst: FieldEthDst.All()}, {Kind: LearnLoad, Dst: FieldVLANTCI.All()}, {Kind: LearnOutput, Src: FieldInPort.All()}}}},
		"learn(table=20,hard_timeout=300,priority=1,cookie=0x5,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],load:0->NXM_OF_VLAN_TCI[],output:OXM_OF_IN_PORT[])",
		apply(`ffff0040 00002320 0010 0000 012c 0001 0000000000000005 0000 14 00 0000 0000
			0030 00000406 0000 00000206 0000  2810 0000 00000802 0000  1020 80000004 0000`)},
	{Actions{Conjunction{9, 1, 2}, Note{"abcdef"}}, "conjunction(9,1/2),note:61.62.63.64.65.66",
		apply("ffff0010 00002320 0022 00 02 00000009  ffff0010 00002320 0008 616263646566")},
	{Actions{Clone{Actions{Output{Port: 3}}}}, "clone(output:3)", apply("ffff0020 00002320 002a 000000000000" + output3)},
	{Actions{Multipath{"symmetric_l4", "hrw", 50, 12, 0, FieldReg0.Bits(0, 3)}}, "multipath(symmetric_l4,50,hrw,12,0,NXM_NX_REG0[0..3])",
		apply("ffff0020 00002320 000a 0001 0032 0000 0002 000b 00000000 0000 0003 00010004")},
	{Actions{Output{Port: 7, MaxLen: 128}}, "output(port=7,max_len=128)", apply("ffff0010 00002320 0027 0007 00000080")},
	{Actions{Resubmit{Table: 9, CT: true}}, "resubmit(,9,ct)", apply("ffff0010 00002320 002c fff8 09 000000")},
	{Actions{Resubmit{Port: 3, Table: SameTable, CT: true}}, "resubmit(3,,ct)", apply("ffff0010 00002320 002c 0003 ff 000000")},
	{Actions{CheckPacketLarger{Length: 1400, Dst: FieldReg3.Bits(2, 2)}}, "check_pkt_larger(1400)->NXM_NX_REG3[2]",
		apply("ffff0018 00002320 0031 0578 0002 00010604 000000000000")},
	{Actions{PushMPLS{}, SetMPLSLabel(5), SetMPLSTC(1), SetMPLSTTL(9), DecMPLSTTL{}, PopMPLS{EtherType: 0x800}},
		"push_mpls:0x8847,set_field:5->mpls_label,set_field:1->mpls_tc,set_field:9->mpls_ttl,dec_mpls_ttl,pop_mpls:0x800",
		apply(`00130008 8847 0000  00190010 80004404 00000005 00000000  00190010 80004601 01 00000000000000
			00190010 00013c01 09 00000000000000  00100008 00000000  00140008 0800 0000`)},
	{Actions{Encap{Header: HeaderNSH, MDType: 2, TLVs: []NSHTLV{{Class: 1, Type: 2, Data: "\x00a"}}}, Encap{Header: HeaderEthernet}},
		"encap(nsh(md_type=2,tlv(0x0001,2,0x0061))),encap(ethernet)",
		apply("ffff0028 00002320 002e 0000 0001894f 00040105 02000000 00040210 0001 02 02 0061000000000000  ffff0010 00002320 002e 0000 00000000")},
	{Actions{SetNSHSPI(7), SetNSHSI(3), DecNSHTTL{}}, "set_field:0x7->nsh_spi,set_field:3->nsh_si,dec_nsh_ttl",
		apply("00190010 ffff0808 005ad650 00000007  00190010 ffff0a05 005ad650 03000000  ffff0010 00002320 0030 000000000000")},
	{Actions{Decap{}, Decap{InnerEthernet: true}, Decap{Inner: HeaderIPv6}}, "decap(),decap(packet_type(ns=0,type=0)),decap(packet_type(ns=1,type=0x86dd))",
		apply("ffff0010 00002320 002f 0000 0000fffe  ffff0010 00002320 002f 0000 00000000  ffff0010 00002320 002f 0000 000186dd")},
	{Actions{Sample{Probability: 1, CollectorSetID: 2, DomainID: 3, PointID: 4, Port: 5, Egress: true}},
		"sample(probability=1,collector_set_id=2,obs_domain_id=3,obs_point_id=4,sampling_port=5,egress)",
		apply("ffff0020 00002320 0029 0001 00000002 00000003 00000004 0005 02 0000000000")},
	{Actions{Bundle{Fields: "nw_src", Algorithm: "hrw", Basis: 7, Members: []OFPort{2, 3}}}, "bundle(nw_src,7,hrw,ofport,members:2,3)",
		apply("ffff0028 00002320 000c 0001 0004 0007 00000002 0002 0000 00000000 00000000  0002 0003 00000000")},
	{Actions{ClearActions{}, WriteActions{Actions{Output{Port: 3}}}}, "clear_actions,write_actions(output:3)",
		unhex("00050008 00000000  00030018 00000000" + output3)},
	{Actions{Meter{2}, Output{Port: 3}, WriteMetadata{1, 3}, Goto(9)}, "meter:2,output:3,write_metadata:0x1/0x3,goto_table:9",
		unhex("00060008 00000002  00040018 00000000" + output3 + "00020018 00000000 0000000000000001 0000000000000003  00010008 09000000")},
}

func TestActionBytes(t *testing.T) {
	for _, tc := range actionCases {
		var decoded Actions
		must(t, decoded.UnmarshalBinary(tc.wire), tc.text)
		parsed, err := parseBareActions(tc.text)
		must(t, err, tc.text)
		for _, a := range []Actions{tc.actions, decoded, parsed} {
			if got, err := a.AppendBinary(nil); err != nil || !bytes.Equal(got, tc.wire) || a.String() != tc.text {
				t.Errorf("%s\ngot %s as %x (%v)\nwant %x", tc.text, a, got, err, tc.wire)
			}
		}
	}
}

func TestBrokenBytesAreRefused(t *testing.T) {
	for _, data := range []string{"80", "80000004 0000", "80000004 00000001 80"} {
		wantError(t, data, new(Match).UnmarshalBinary(unhex(data)), "middle")
	}
	for _, data := range []string{"0001", "00010000 00000000", "0001000c 00000000 00000000", "00040010 00000000 00000010 00000003"} {
		wantError(t, data, new(Actions).UnmarshalBinary(unhex(data)), "middle")
	}
}

func nested(depth int) string {
	return strings.Repeat("clone(", depth) + "output:3" + strings.Repeat(")", depth)
}

func TestLimits(t *testing.T) {
	r := newRig(t)
	r.agree(t, mustParse(t, "actions="+nested(maxDepth)), "actions="+nested(maxDepth))
	// Eight bytes more would not fit.
	largest := "ip actions=" + strings.Repeat("output:3,", 4090)
	want := wire(t, mustParse(t, largest))
	must(t, r.replace(want), "the largest flow")
	if raw, _ := r.only(t); raw != want {
		t.Error("the largest flow was dumped differently")
	}
	for text, part := range map[string]string{
		largest + "dec_ttl":                             "65,535",
		"actions=" + strings.Repeat("1,", 100_000):      "65,535",
		"actions=note:" + strings.Repeat("00", 70_000):  "65,535",
		"actions=" + nested(maxDepth+1):                 "32 deep",
		"actions=" + nested(100_000):                    "32 deep",
		"actions=drop" + strings.Repeat(",", maxText+1): "limit",
	} {
		_, err := Parse(text)
		wantError(t, text, err, part)
	}

	loop := make(Actions, 2)
	loop[0], loop[1] = Clone{loop}, Clone{loop}
	wantError(t, "a list that holds itself", Flow{Actions: loop}.Validate(), "32 deep")

	deep := unhex(output3)
	for range 1000 {
		deep, _ = finish(append(begin(nil, codeClone, 16), deep...), 0)
	}
	deep, _ = finish(append(begin(nil, instApply, 8), deep...), 0)
	var a Actions
	must(t, a.UnmarshalBinary(deep), "deep clones")
	if got, err := a.AppendBinary(nil); err != nil || !bytes.Equal(got, deep) {
		t.Errorf("deep clones were not kept: %v", err)
	}
}

// parseBareActions reads what follows "actions=", with no match to go by.
func parseBareActions(text string) (Actions, error) {
	text, err := tidy(text)
	if err != nil {
		return nil, err
	}
	actions, err := parseActions(text, scope{})
	if err == nil {
		_, err = actions.AppendBinary(nil)
	}
	if err != nil {
		return nil, err
	}
	return actions, nil
}
