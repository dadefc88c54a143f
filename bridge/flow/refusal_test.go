package flow

import (
	"errors"
	"net/netip"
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
		"mpls_label=1,actions=drop":              "docs/reference/flows.md lists the fields",
		"actions=outptu:1":                       "did you mean output?",
		"actions=nromal":                         "did you mean normal?",
		"actions=set_field:1->tun-id":            "did you mean tun_id?",
		"actions=pop_mpls:0x800":                 "docs/reference/flows.md lists the actions",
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
	} {
		_, err := Parse(text)
		wantError(t, text, err, part)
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
		"by value":           {Actions: Actions{&Output{1}}},
		"has no field":       {Actions: Actions{SetReg(-1, 0)}},
		"does not fit":       {Actions: Actions{PushVLAN{}, SetVLAN(4096)}},
		"cannot be nested":   {Actions: Actions{Clone{Actions{Goto(1)}}}},
		"has bits 0..31":     {Actions: Actions{Push{FieldReg0.Bits(8, 40)}}},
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

	{"in_port=ANY actions=", true}, {"in_port=0xff01 actions=", true}, {"actions=output:0", true}, {"actions=goto_table:255", true},
	{"vlan_vid=5 actions=", true}, {"ip,ip_frag=2 actions=", true}, {"nw_src=0.0.0.0/0 actions=", true},
	{"ip,ct_state=+est,ct_tp_dst=1 actions=", true}, {"ip,ct_state=+est,ct_nw_proto=0 actions=", true},
	{"actions=resubmit:IN_PORT", true}, {"actions=resubmit(,254)", true},
	{"actions=goto_table:254", true}, {"ip actions=ct(table=254)", true}, {"actions=learn(table=254)", true},
	{"actions=clone(conjunction(1,1/2))", true}, {"ip actions=pop:ct_mark", true},
	{"actions=learn(ct_state[]=0x100)", true}, {"actions=learn(dl_type=0x800,ip_frag=2)", true}, {"actions=learn(in_port_oxm=0x10001)", true},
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
