package flow

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

var (
	someProtocols = strings.Fields(`, eth ip ipv6 arp rarp dl_type=0x88cc tcp tcp,tcp_flags=syn|ack tcp6 udp udp6 sctp sctp6 icmp icmp6
		icmp6,icmp_type=135 icmp6,icmp_type=136 ip,ip_frag=later ipv6,ip_frag=first ip,nw_tos=8
		mpls mplsm dl_type=0x894f packet_type=(1,0x894f) packet_type=(1,0x8847) packet_type=(1,0x800),nw_proto=6,tp_dst=80
		packet_type=(1,0x86dd),nw_proto=58,icmp_type=135 packet_type=(1,0x806),nw_src=192.0.2.1`)
	someContexts = strings.Fields(`, dl_vlan=5 dl_vlan=0xffff vlan_tci=0 vlan_tci=0x1000/0x1000 vlan_tci=0x7005/0xffff dl_vlan_pcp=0
		ct_state=+trk+est,ct_nw_proto=6 ct_state=-trk in_port=LOCAL in_port=7 xreg1=0x100000002/0xf0000000f xxreg3=5
		actset_output=unset actset_output=LOCAL reg4[4..7]=3`)
	someActions = strings.Fields(`output:3 in_port normal flood local all output:NXM_NX_REG0[0..15] resubmit(,4) resubmit:3 group:1
		resubmit(2,0) resubmit(LOCAL,3) goto_table:9 write_metadata:1/3 write_metadata:7 mod_dl_src:0:0:0:0:0:1 mod_dl_dst:2:0:0:0:0:1
		mod_nw_src:192.0.2.2 mod_nw_dst:192.0.2.1 mod_nw_tos:8 mod_nw_ttl:3 mod_nw_ecn:1 mod_tp_src:4 mod_tp_dst:5 mod_vlan_vid:7
		mod_vlan_pcp:2 strip_vlan pop_vlan push_vlan:0x8100 push_vlan:0x88a8 set_tunnel:9 set_tunnel64:0x100000000 dec_ttl ct_clear
		set_field:0x15/0x35->reg2 load:0->NXM_OF_VLAN_TCI[] load:1->xxreg1[] set_queue:1 pop_queue note:01.02 controller controller:128
		controller(id=2) controller(meter_id=1) controller(id=3,userdata=01,reason=no_match,pause,max_len=9) clone(output:1,ct_clear)
		clone(clone(group:1),mod_vlan_vid:3) conjunction(1,1/2) ct(table=0,zone=5) ct(table=7) ct(nat) ct(commit,alg=ftp)
		ct(commit,alg=tftp) ct(commit,nat(dst=[2001:db8::1]-[2001:db8::2]:5)) ct(commit,nat(src=2001:db8::1,persistent,hash))
		ct(commit,nat(src)) ct(commit,exec(move:reg0->ct_mark,set_field:0x10/0xf0->ct_label))
		ct(commit,force,zone=NXM_NX_REG6[0..15],nat(src=192.0.2.1-192.0.2.2:5-6,random),exec(set_field:1->ct_mark,load:1->ct_label[]))
		learn(table=20,cookie=5,NXM_OF_VLAN_TCI[0..11],eth_dst=eth_src,load:0->NXM_OF_VLAN_TCI[],output:OXM_OF_IN_PORT[])
		learn(limit=3,result_dst=reg0[4],delete_learned,dl_type=0x800,nw_src=192.0.2.1,in_port=LOCAL,load:tun_id[]->tun_id[])
		learn(priority=2,idle_timeout=3,hard_timeout=4,fin_idle_timeout=5,fin_hard_timeout=6,send_flow_rem,reg1[3..9]=5)
		multipath(eth_src,50,hrw,12,0,NXM_NX_REG0[0..3]) multipath(symmetric_l3l4+udp,1,iter_hash,65536,2,reg1)
		push_mpls:0x8847 push_mpls:0x8848 pop_mpls:0x800 pop_mpls:0x8847 set_mpls_label:9 set_mpls_tc:2 set_mpls_ttl:3 dec_mpls_ttl
		encap(ethernet) encap(nsh) encap(nsh(md_type=1)) encap(nsh(md_type=2,tlv(0x1000,10,0x12345678),tlv(0x2,0,0x112233445566778899)))
		encap(mpls) encap(mpls_mc) decap decap(packet_type(ns=0,type=0)) decap(packet_type(ns=1,type=0x800)) dec_nsh_ttl
		set_field:0x105/0x10f->nsh_c2 load:7->nsh_spi[] set_field:2->tun_erspan_ver learn(limit=1,result_dst=nsh_c1[3],load:reg1->reg0)
		output(port=7,max_len=128) output(max_len=14,port=LOCAL) resubmit(,9,ct) resubmit(3,4,ct) check_pkt_larger(1400)->NXM_NX_REG3[0]
		check_pkt_larger(0)->nsh_c1[31] sample(probability=1) sample(probability=2,sampling_port=LOCAL) sample(probability=3,egress)
		sample(probability=65535,collector_set_id=1,obs_domain_id=2,obs_point_id=3,sampling_port=4,ingress) exit clear_actions
		bundle(eth_src,50,active_backup,ofport,members:1,2,LOCAL) bundle_load(nw_dst,0,hrw,ofport,reg0[0..15],members:) set_vlan_vid:4
		enqueue:1:2 enqueue(LOCAL,3) write_actions(group:1) write_actions(set_field:1->reg0,controller,output:2) set_vlan_pcp:1 set_nw_ttl:9 ct(commit,nat(src=0.0.0.0))`)
)

func drawValue(t *rapid.T, width uint) Value {
	return Value{rapid.Uint64().Draw(t, "hi"), rapid.Uint64().Draw(t, "lo")}.and(ones(width))
}

func drawSubfield(t *rapid.T, f Field) Subfield {
	first := rapid.Uint8Range(0, fields[f].bits-1).Draw(t, "first")
	return f.Bits(first, rapid.Uint8Range(first, fields[f].bits-1).Draw(t, "last"))
}

// drawAccess returns actions that read or write f.
func drawAccess(t *rapid.T, f Field) Actions {
	part := drawSubfield(t, f)
	if rapid.Bool().Draw(t, "whole") {
		part = f.All()
	}
	v, spare := drawValue(t, part.width()), FieldXXReg2.Bits(0, uint8(part.width()-1))
	return rapid.SampledFrom([]Actions{
		{load(v, part)}, {load(v, part)}, {Push{part}, Pop{part}}, {Move{part, spare}}, {Move{spare, part}}, {OutputField{part}},
		{Learn{Specs: []LearnSpec{{Src: part, Dst: spare}}}},
		{Learn{Specs: []LearnSpec{{Dst: part, Value: v}}}},
		{Learn{Specs: []LearnSpec{{Kind: LearnLoad, Dst: part, Value: v}}}},
	}).Draw(t, "access")
}

// drawFlow grows a flow by random parts, and keeps those that leave it valid.
func drawFlow(t *rapid.T) (Flow, string) {
	match := fmt.Sprintf("table=2,priority=%d,cookie=%#x,idle_timeout=%d,hard_timeout=%d,%s",
		rapid.Uint16().Draw(t, "priority"), rapid.Uint64().Draw(t, "cookie"),
		600*rapid.IntRange(0, 2).Draw(t, "idle"), 700*rapid.IntRange(0, 2).Draw(t, "hard"),
		rapid.SampledFrom(someProtocols).Draw(t, "protocol"))
	start := rapid.SampledFrom([]string{"", "", "meter:1,"}).Draw(t, "start")
	actions := start
	try := func(m, a string) {
		if _, err := Parse(match + m + " actions=" + actions + a); err == nil {
			match, actions = match+m, actions+a
		}
	}
	try(","+rapid.SampledFrom(someContexts).Draw(t, "context"), "")
	// Of tunnel metadata, ovs-ofctl sends other bytes than the switch dumps; see TestTunnelMetadata.
	for f := Field(1); f < fieldTunnelMetadata0; f++ {
		switch rapid.IntRange(0, 9).Draw(t, "use") {
		case 3, 4, 5:
			so := mustParse(t, match+" actions=")
			c := Is(f, drawValue(t, uint(fields[f].bits)))
			if fields[f].flags&maskable != 0 && rapid.Bool().Draw(t, "masked") {
				mask := drawValue(t, uint(fields[f].bits))
				if fields[f].syntax == asIPv6 {
					mask.Hi |= 0xf << 60 // ovs-ofctl takes a leading digit for a prefix length
				}
				c = c.MaskedBy(mask)
			}
			// On a repeat, ovs-ofctl keeps only the last. Without its prerequisite,
			// a name such as tp_dst would mean another field.
			_, _, used := so.Match.Lookup(f)
			if !used && !f.isView() && !c.mask.isZero() && (Selector{Match: append(so.Match, c)}).Validate() == nil {
				try(","+c.String(), "")
			}
		case 6, 7:
			try("", drawAccess(t, f).String()+",")
		}
	}
	if rapid.IntRange(0, 2).Draw(t, "start afresh") == 0 {
		actions = start
	}
	for _, a := range rapid.SliceOfN(rapid.SampledFrom(someActions), 0, 12).Draw(t, "actions") {
		try("", a+",")
	}
	text := match + " actions=" + actions
	return mustParse(t, text), text
}

func TestSwitchAgrees(t *testing.T) {
	r := newRig(t)
	rapid.Check(t, func(t *rapid.T) {
		f, text := drawFlow(t)
		r.agree(t, f, text)
		r.agree(t, f, f.String())
		if again := mustParse(t, f.String()); wire(t, again) != wire(t, f) {
			t.Fatalf("%s\nreads back as %s", f, again)
		}
	})
}

// The random flows may miss an action, or always find it invalid.
func TestEverySampleAgrees(t *testing.T) {
	r := newRig(t)
	for _, action := range append([]string{"meter:1", "meter:1,group:1,goto_table:3"}, someActions...) {
		i := slices.IndexFunc(sampleMatches, func(m string) bool { _, err := Parse(m + action); return err == nil })
		if i < 0 {
			t.Errorf("%s is never valid", action)
			continue
		}
		r.agreeBothWays(t, sampleMatches[i]+action)
	}
	for _, match := range slices.Concat(someProtocols, someContexts, []string{"eth,in_port=1", "eth,ip", "eth,dl_vlan=3", "eth,ct_state=+est,ct_nw_proto=6"}) {
		r.agreeBothWays(t, match+" actions=drop")
	}
}

var sampleMatches = []string{"actions=", "tcp,dl_vlan=5 actions=", "udp6 actions=", "mpls actions=", "dl_type=0x894f actions=", "ip,ct_state=+est actions="}

// agreeBothWays is agree, and checks that ovs-ofctl's dump line reads as the same flow.
func (r rig) agreeBothWays(t *testing.T, text string) {
	t.Helper()
	f := mustParse(t, text)
	r.agree(t, f, text)
	_, line, _ := strings.Cut(r.Ofctl("--no-names", "dump-flows", "br0"), "\n")
	if !strings.Contains(line, "n_packets=") {
		t.Fatalf("%q is no dump line with counters", line)
	}
	f.Match = slices.DeleteFunc(f.Match, func(c Condition) bool { return c == PacketType(HeaderEthernet) }) // ovs-ofctl does not show it
	if got := mustParse(t, line); wire(t, got) != wire(t, f) {
		t.Errorf("%s\nis dumped as %s\nwhich reads as %s", text, line, got)
	}
}

// A packet_type that a match only implies counts as much as one that it names.
func TestSelectorAgreesOnPacketTypes(t *testing.T) {
	r := newRig(t)
	const tracked = "ct_state=+est,ct_nw_proto=6"
	matches := []string{"", "eth", "ip", "eth,in_port=1", "packet_type=(1,0x800)", "packet_type=(1,0x894f)", tracked, "packet_type=(1,0x800)," + tracked}
	var mods []openflow.FlowMod
	for _, match := range matches {
		mods = append(mods, wire(t, mustParse(t, match+" actions=drop")))
	}
	for i, text := range matches {
		s, err := ParseSelector(text)
		must(t, err, text)
		remove := openflow.FlowMod{Command: openflow.Delete, Match: mods[i].Match}
		must(t, r.replace(mods...), "add")
		must(t, r.conn.Commit(r.ctx, []openflow.FlowMod{remove}), text)
		after, _ := r.dump(t)
		for j, match := range matches {
			gone := !slices.Contains(after, mods[j])
			if s.Selects(mustParse(t, match+" actions=drop")) != gone {
				t.Errorf("%q and %q: the switch deleted it: %t", text, match, gone)
			}
		}
	}
}

// matchParts has few values for each field, so that selectors and flows often meet.
var matchParts = [][]string{
	{"eth", "ip", "ipv6", "tcp", "tcp,tp_dst=80", "tcp,tp_dst=0x50/0xfff0", "udp,tp_dst=80", "ip,nw_src=192.0.2.0/24", "tcp,nw_src=192.0.2.1",
		"ip,nw_src=0.0.0.0/0", "arp,arp_spa=192.0.2.1", "ip,ip_frag=yes", "ip,ip_frag=first", "tcp,tcp_flags=+syn", "tcp,tcp_flags=syn",
		"ipv6,ipv6_dst=2001:db8::/32", "icmp6,ipv6_dst=2001:db8::1", "mpls", "mpls,mpls_label=5", "dl_type=0x894f,nsh_spi=5"},
	{"in_port=1", "in_port=LOCAL"},
	{"dl_vlan=5", "dl_vlan=0xffff", "vlan_tci=0x1000/0x1000", "vlan_tci=0/0x1000", "dl_vlan=5,dl_vlan_pcp=0", "dl_vlan_pcp=0", "vlan_tci=0x1005"},
	{"dl_dst=01:00:00:00:00:00/01:00:00:00:00:00", "dl_dst=ff:ff:ff:ff:ff:ff"},
	{"reg0=0", "reg0=1", "reg0=1/1", "xreg0=0x100000000", "reg1=0"},
	{"ct_state=+trk", "ct_state=+trk+est", "ct_state=+trk-est", "ct_state=trk"},
}

func drawMatch(t *rapid.T, odds int) (parts []string) {
	for _, choices := range matchParts {
		if rapid.IntRange(0, odds).Draw(t, "use") == 1 {
			parts = append(parts, rapid.SampledFrom(choices).Draw(t, "part"))
		}
	}
	return parts
}

func TestSelectorAgreesWithDelete(t *testing.T) {
	r := newRig(t)
	var picked, spared [2]int // loose and strict
	rapid.Check(t, func(t *rapid.T) {
		var mods []openflow.FlowMod
		var matches []string
		for range 40 {
			match := strings.Join(drawMatch(t, 2), ",")
			f := mustParse(t, fmt.Sprintf("table=%d,priority=%d,cookie=%d,%s actions=drop",
				rapid.IntRange(0, 1).Draw(t, "table"), rapid.IntRange(0, 1).Draw(t, "priority"), rapid.IntRange(0, 3).Draw(t, "cookie"), match))
			mods, matches = append(mods, wire(t, f)), append(matches, match)
		}
		must(t, r.replace(mods...), "add")
		_, before := r.dump(t)

		text := rapid.SampledFrom([]string{"", "", "table=0,", "table=1,"}).Draw(t, "table") +
			rapid.SampledFrom([]string{"", "", "cookie=1/1,", "cookie=2/-1,", "cookie=3/0,"}).Draw(t, "cookie")
		args, strict := []string{"--no-names", "del-flows", "br0"}, rapid.IntRange(0, 1).Draw(t, "strict")
		if strict == 1 {
			args = append([]string{"--strict"}, args...)
			text += fmt.Sprintf("priority=%d,", rapid.IntRange(0, 1).Draw(t, "priority")) + rapid.SampledFrom(matches).Draw(t, "match")
		} else {
			text += strings.Join(drawMatch(t, 4), ",")
		}
		s, err := ParseSelector(text)
		must(t, err, text)
		_, err = r.TryOfctl(append(args, text)...)
		must(t, err, text)
		after, _ := r.dump(t)
		for _, f := range before {
			gone := !slices.Contains(after, wire(t, f))
			if s.Selects(f) != gone {
				t.Fatalf("%q and %s: the switch deleted it: %t", text, f, gone)
			}
			if gone {
				picked[strict]++
			} else {
				spared[strict]++
			}
		}
	})
	if min(picked[0], picked[1], spared[0], spared[1]) < 10 {
		t.Errorf("too few cases of some kind: picked %v, spared %v", picked, spared)
	}
}

func BenchmarkParse(b *testing.B) {
	for b.Loop() {
		_, _ = Parse(benchText)
	}
}

const benchText = "table=1,priority=9,tcp,reg5=7,nw_src=192.0.2.0/24,tp_dst=22,actions=load:3->NXM_NX_REG6[],resubmit(,73)"

func BenchmarkValidateAndEncode(b *testing.B) {
	f, _ := Parse(benchText)
	var buf []byte
	for b.Loop() {
		if err := f.Validate(); err != nil {
			b.Fatal(err)
		}
		buf, _ = f.Match.AppendBinary(buf[:0])
		buf, _ = f.Actions.AppendBinary(buf)
	}
}
