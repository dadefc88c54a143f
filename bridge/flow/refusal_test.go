package flow

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

func TestSlipsSayHowToMend(t *testing.T) {
	for text, part := range map[string]string{
		"ip,nw_scr=192.0.2.1,actions=drop":       "did you mean nw_src?",
		"priorty=1,actions=drop":                 "did you mean priority?",
		"tpc,actions=drop":                       "did you mean tcp?",
		"tcp,actoins=drop":                       "did you mean actions?",
		"vxlan_vni=1,actions=drop":               "docs/reference/flows.md lists the fields",
		"actions=outptu:1":                       "did you mean output?",
		"actions=nromal":                         "did you mean normal?",
		"actions=set_field:1->tun-id":            "did you mean tun_id?",
		"actions=copy_ttl_out:1":                 "docs/reference/flows.md lists the actions",
		"tcp,tp_dst=22":                          `end it with "actions=..."`,
		"tcp,drop":                               `put "actions=" before it`,
		"tcp,output:1":                           `put "actions=" before it`,
		"tcp,actions:drop":                       "with an equals sign",
		"actions=drop,priority=5":                `move it before "actions="`,
		"actions=drop\nip,actions=drop":          `move it before "actions="`,
		"in_port=tap0,actions=drop":              "ovs-vsctl get Interface NAME ofport",
		`actions=output:"tap0"`:                  `"tap0" is not a port number`,
		"actions=tap0":                           "a port needs its number",
		"tp_dst=22,actions=drop":                 "add tcp",
		"ip,tp_dst=22,actions=drop":              "add tcp",
		"tcp,tp_dst=70000,actions=drop":          "70000 is out of range; the most is 65535",
		"tcp,tp_dst=1-5,actions=drop":            "not a number",
		"tcp,tp_dst=010,actions=drop":            "drop the leading zero",
		"tcp,udp,actions=drop":                   "contradicts",
		"ip,nw_src=2001:db8::1,actions=drop":     "use an IPv6 field",
		"ip,nw_src=192.0.2.0/33,actions=drop":    "use 0 to 32",
		"nw_src=0.0.0.0/0,actions=drop":          "add ip",
		"ipv6,nw_src=0.0.0.0/0,actions=drop":     "add ip",
		"dl_vlan=4096,actions=drop":              "use 0 to 4095",
		"actions=drop,normal":                    "only action",
		"ip,actions=ct(commit":                   "parentheses",
		"ip,actions=ct(comit)":                   "unknown option",
		"ip,actions=ct(nat(src=192.0.2.1:5-0))":  "backwards",
		"actions=goto_table:1,normal":            "come last",
		"priority=1,priority=2,actions=drop":     "given twice",
		"actions=load:256->NXM_NX_REG0[0..7]":    "does not fit",
		"actions=move:reg0[0..3]->NXM_NX_REG1[]": "as many on both sides",

		"dl_vlan=0xffff,dl_vlan_pcp=1,actions=drop": "for no tag, contradicts",
		"reg0[0..3]=16,actions=drop":                "name more bits",
		"packet_type=0x800,actions=drop":            "like (1,0x894f)",
		"actions=output(port=1)":                    "max_len=BYTES",
		"actions=output(port=1,max_len=0)":          "at least 14",
		"actions=output(port=1,max_len=13)":         "at least 14",
		"actions=output(port=NORMAL,max_len=99)":    "number or LOCAL",
		"actions=resubmit(,9,nat)":                  "resubmit(port,table,ct)",
		"actions=check_pkt_larger(1400)":            "->field[bit]",
		"actions=check_pkt_larger(1400)->reg3":      "name one bit",
		"actions=push_mpls:0x800":                   "0x8847 or 0x8848",
		"actions=encap(vxlan)":                      "use ethernet, nsh",
		"actions=encap(nsh,md_type=1)":              "encap(nsh(md_type=1))",
		"actions=encap(nsh(md_type=3))":             "use 1 or 2",
		"actions=encap(nsh(tlv(0x1,2,0x03)))":       "needs md_type=2",
		"actions=encap(mpls(md_type=1))":            "encap(nsh) alone",
		"actions=decap(packet_type(ns=1))":          "type=0x800",
		"actions=sample(collector_set_id=1)":        "needs a probability",
		"actions=bundle(eth_src,0,hrw,ofport,1)":    "members:port",
		"actions=write_actions()":                   "has no actions",
		"actions=clone(write_actions(1))":           "cannot be nested",

		"dl_type=0x894f,actions=multipath(eth_src,0,hrw,2,0,nsh_c1)": "use a register",
		"dl_type=0x894f,actions=learn(reg0=nsh_c1)":                  "use a register",
		"ip,actions=ct(zone=tun_erspan_idx[0..15])":                  "use a register",
	} {
		_, err := Parse(text)
		wantError(t, text, err, part)
	}
}

// What Open vSwitch has and we lack is no slip, so the error must not look for one.
func TestUnsupportedIsRefusedByName(t *testing.T) {
	for text, name := range map[string]string{
		"tun_metadata16=1,actions=drop":                     "tun_metadata",
		"tun_metadata63,actions=drop":                       "tun_metadata",
		"tun_metadata17[0..7]=1,actions=drop":               "tun_metadata",
		"actions=set_field:1->tun_metadata16":               "tun_metadata",
		"actions=move:NXM_NX_TUN_METADATA16[0..31]->reg0":   "tun_metadata",
		"actions=output:tun_metadata16":                     "tun_metadata",
		"actions=learn(reg0=tun_metadata16[0..31])":         "tun_metadata",
		"tun_gtpu_flags=0x30,actions=drop":                  "tun_gtpu_flags",
		"icmp6,icmp_type=135,nd_reserved=1,actions=drop":    "nd_reserved",
		"tun_erspan_hwid=1,actions=drop":                    "tun_erspan_hwid",
		"actions=output:tun_metadata0[32..63]":              "four bytes",
		"tun_metadata0=0x100000000,actions=drop":            "four bytes",
		"actions=set_field:0x100000000->tun_metadata0":      "four bytes",
		"tun_metadata0,actions=drop":                        "without a value",
		"tcp,actions=fin_timeout(idle_timeout=1)":           "fin_timeout",
		"actions=debug_slow":                                "debug_slow",
		"ip,actions=dec_ttl(1,2)":                           "dec_ttl with controller IDs",
		"actions=sample(probability=1,obs_point_id=reg0[])": "sample with an ID from a field",
	} {
		_, err := Parse(text)
		wantError(t, text, err, name+" is not supported")
	}
}

func TestSpellings(t *testing.T) {
	const want = "table=0, priority=5,tcp,nw_src=192.0.2.0/24,tp_dst=22 actions=resubmit(,3),NORMAL"
	for _, text := range []string{
		"\ufeffPriority=5, TCP, NW_SRC=192.0.2.9/24, tp_dst=0x16, Actions=Resubmit(,3), Normal\r\n",
		"priority = 5 tcp\tip_src = 192.0.2.0 / 255.255.255.0 tcp_dst=22 actions = resubmit( , 3 ) , output: NORMAL",
		" cookie=0x0, duration=3.2s, table=0, n_packets=4, n_bytes=240, idle_age=1, hard_age=2, reset_counts " + want[9:],
		"eth,dl_type=0x800,nw_proto=6,in_port=*,dl_vlan=*," + want,
	} {
		if got := mustParse(t, text).String(); got != want {
			t.Errorf("%q reads as %s", text, got)
		}
	}
}

// A selector that is not understood in full would delete more than was meant.
func TestSelectorsNeverWiden(t *testing.T) {
	for text, part := range map[string]string{
		"tp_dst=22": "add tcp", "nw_src=0.0.0.0/0": "add ip", "n_packets=0": "counters", "idle_timeout=0": "timeouts",
		"out_port=1": "not supported", "actions=drop": "by their actions", "table=254": "reserved", "in_port=": "missing",
	} {
		_, err := ParseSelector(text)
		wantError(t, text, err, part)
	}
	for part, s := range map[string]Selector{
		"reserved": {Tables: []Table{255}}, "Strict": {Priority: 5}, "CookieMask": {Cookie: 5},
		"empty Condition": {Match: Match{{}}}, "add ipv6": {Match: Match{IPv4(), IPSrcNet(netip.PrefixFrom(someV6, 0))}},
	} {
		_, err := s.MarshalText()
		wantError(t, part, err, part)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for part, f := range map[string]Flow{
		"no register 16":     {Match: Match{Reg(16, 0)}},
		"invalid prefix":     {Match: Match{IPv4(), IPSrcNet(netip.Prefix{})}},
		"of its family":      {Match: Match{ARP(), ARPSPA(someV6)}},
		"both set and unset": {Match: Match{CTState(StateNew, StateNew)}},
		"takes no mask":      {Match: Match{InPort(1).Masked(1)}},
		"out of range":       {Match: Match{IPv4(), DSCP(64)}},
		"not a field":        {Match: Match{Is(200, Value{})}},
		"<nil> is not":       {Actions: Actions{nil}},
		"by value":           {Actions: Actions{&Output{Port: 1}}},
		"has no field":       {Actions: Actions{SetReg(-1, 0)}},
		"does not fit":       {Actions: Actions{PushVLAN{}, SetVLAN(4096)}},
		"cannot be nested":   {Actions: Actions{Clone{Actions{Goto(1)}}}},
		"has bits 0..31":     {Actions: Actions{Push{FieldReg0.Bits(8, 40)}}},
		"has bits 0..19":     {Actions: Actions{PushMPLS{}, SetMPLSLabel(1 << 20)}},
		"cannot add":         {Actions: Actions{Encap{Header: HeaderIPv4}}},
		"two inner headers":  {Actions: Actions{Decap{Inner: HeaderIPv4, InnerEthernet: true}}},
		"a tlv of 0 bytes":   {Actions: Actions{Encap{Header: HeaderNSH, MDType: 2, TLVs: []NSHTLV{{}}}}},
		"NSH has room":       {Actions: Actions{Encap{Header: HeaderNSH, MDType: 2, TLVs: slices.Repeat([]NSHTLV{{Data: "a"}}, 31)}}},
	} {
		wantError(t, f.String(), f.Validate(), part)
	}
}

// refusals are flows that can be encoded, yet fail Validate. The switch takes
// those marked stricter, and docs/reference/flows.md says why we do not.
var refusals = []struct {
	text     string
	stricter bool
}{
	{text: "tp_dst=1 actions="}, {text: "nw_src=192.0.2.1 actions="}, {text: "ip,ipv6_src=::1 actions="}, {text: "ip,arp_op=1 actions="},
	{text: "nw_ttl=1 actions="}, {text: "ip,udp_dst=1 actions="}, {text: "ip,sctp_dst=1 actions="}, {text: "ip,icmp_type=1 actions="},
	{text: "icmp6,nd_target=::1 actions="}, {text: "icmp6,icmp_type=136,nd_sll=0:0:0:0:0:1 actions="},
	{text: "icmp6,icmp_type=135,nd_tll=0:0:0:0:0:1 actions="}, {text: "tcp,ip_frag=later,tp_dst=1 actions="},
	{text: "ip,ct_nw_proto=6 actions="}, {text: "ip,ct_state=+trk,ct_nw_proto=6 actions="}, {text: "arp,arp_op=256 actions="},
	{text: "tcp,tcp_flags=0x1000 actions="}, {text: "ct_state=+est,ct_nw_src=192.0.2.1 actions="}, {text: "in_port=0x10000 actions="},
	{text: "table=254 actions="}, {text: "table=2 actions=goto_table:2"}, {text: "recirc_id=1 actions="}, {text: "dp_hash=1 actions="},
	{text: "actions=pop_vlan"}, {text: "actions=set_field:0x1001->vlan_vid"}, {text: "actions=set_field:1->vlan_pcp"},
	{text: "actions=dec_ttl"}, {text: "actions=mod_nw_ttl:1"}, {text: "ip actions=mod_tp_dst:1"}, {text: "actions=output:ANY"},
	{text: "actions=push:nw_src"}, {text: "actions=pop:dl_type"}, {text: "actions=move:nw_src->reg0"}, {text: "actions=output:tcp_dst"},
	{text: "actions=ct"}, {text: "ip actions=ct(force)"}, {text: "ip actions=ct(exec(set_field:1->ct_mark))"},
	{text: "ip actions=ct(commit,exec(output:1))"}, {text: "ip actions=ct(commit,exec(set_field:1->reg0))"},
	{text: "ip actions=set_field:1->ct_mark"}, {text: "ip actions=nat"}, {text: "ip actions=ct(nat(src=192.0.2.1))"},
	{text: "ipv6 actions=ct(commit,nat(src=192.0.2.1))"}, {text: "udp actions=ct(commit,alg=ftp)"},
	{text: "ip,ct_state=+trk+inv actions=ct(commit)"}, {text: "actions=conjunction(1,1/2),output:1"},
	{text: "actions=meter:0"}, {text: "actions=group:0xffffff01"}, {text: "actions=learn(nw_src=192.0.2.1)"},
	{text: "actions=learn(reg0=nw_src)"}, {text: "actions=learn(load:1->dl_type)"},
	{text: "actions=push_vlan:0x8100,push_vlan:0x8100,push_vlan:0x8100"},
	{text: "ip,mpls_label=1 actions="}, {text: "ip actions=pop_mpls:0x800"}, {text: "actions=dec_mpls_ttl"}, {text: "actions=set_mpls_ttl:1"},
	{text: "mpls actions=pop_mpls:0x800,set_mpls_tc:1"}, {text: "ip actions=push_mpls:0x8847,dec_ttl"}, {text: "mpls actions=pop:mpls_bos"},
	{text: "tcp actions=push_mpls:0x8847,pop_mpls:0x800,set_field:1->tcp_dst"}, {text: "actions=clone(push_mpls:0x8847),dec_mpls_ttl"},
	{text: "packet_type=(1,0x800) actions=push_mpls:0x8847"}, {text: "packet_type=(1,0x8847) actions=pop_mpls:0x800"},
	{text: "packet_type=(1,0x800),ip actions="}, {text: "packet_type=(1,0x800),dl_vlan=1 actions="}, {text: "nsh_spi=1 actions="},
	{text: "dl_type=0x894f,nsh_ttl=64 actions="}, {text: "dl_type=0x894f,nsh_mdtype=3 actions="}, {text: "ip actions=dec_nsh_ttl"},
	{text: "ip actions=decap(),mod_dl_dst:0:0:0:0:0:1"}, {text: "ip actions=encap(nsh),dec_ttl"},
	{text: "dl_type=0x894f actions=decap(),decap(packet_type(ns=1,type=0x800)),dec_ttl"},
	{text: "packet_type=(1,0x800) actions=encap(ethernet),dec_ttl"}, {text: "ip actions=resubmit(,3,ct)"},
	{text: "actions=check_pkt_larger(1)->dl_type[0]"}, {text: "actions=bundle_load(eth_src,0,hrw,ofport,nw_src,members:1)"},
	{text: "packet_type=(1,0x800),ct_state=+est,ct_nw_src=192.0.2.1 actions="},
	{text: "dl_vlan=1 actions=decap(),set_field:1->vlan_pcp"},
	{text: "actions=write_actions(clone(1))"}, {text: "actions=write_actions(output(port=1,max_len=99))"},

	{"in_port=ANY actions=", true}, {"in_port=0xff01 actions=", true}, {"actions=output:0", true}, {"actions=goto_table:255", true},
	{"vlan_vid=5 actions=", true}, {"ip,ip_frag=2 actions=", true}, {"nw_src=0.0.0.0/0 actions=", true},
	{"ip,ct_state=+est,ct_tp_dst=1 actions=", true}, {"ip,ct_state=+est,ct_nw_proto=0 actions=", true},
	{"actions=resubmit:IN_PORT", true}, {"actions=resubmit(,254)", true},
	{"actions=goto_table:254", true}, {"ip actions=ct(table=254)", true}, {"actions=learn(table=254)", true},
	{"actions=clone(conjunction(1,1/2))", true}, {"ip actions=pop:ct_mark", true},
	{"actions=learn(ct_state[]=0x100)", true}, {"actions=learn(dl_type=0x800,ip_frag=2)", true}, {"actions=learn(in_port_oxm=0x10001)", true},
	{"actions=output(port=IN_PORT,max_len=99)", true}, {"mpls actions=pop_mpls:0", true}, {"tun_erspan_ver=1 actions=", true},
	{"packet_type=(1,0x800) actions=push_vlan:0x8100", true},
	{"actions=write_actions(pop_vlan)", true}, {"actions=check_pkt_larger(1)->ct_mark[0]", true},
}

func TestSwitchRefusesWhatValidateDoes(t *testing.T) {
	r := newRig(t)
	for _, tc := range refusals {
		h, err := parseHead(tc.text, false)
		must(t, err, tc.text)
		h.Actions, err = parseActions(h.actions, scope{hasMatch: true})
		must(t, err, tc.text)
		if err := h.Validate(); err == nil || !strings.Contains(err.Error(), "; ") {
			t.Errorf("%s: got %v, want an error with a remedy", tc.text, err)
		}
		err = r.replace(wire(t, h.Flow))
		if _, refused := errors.AsType[*openflow.RejectedError](err); refused == tc.stricter || !refused && err != nil {
			t.Errorf("%s: the switch answers %v", tc.text, err)
		}
	}
}
