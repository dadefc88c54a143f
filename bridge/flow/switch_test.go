package flow

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/l2agent/l2agent/internal/openflow"
	"github.com/l2agent/l2agent/internal/ovstest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides these
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var (
	someProtocols = strings.Fields(`none ip ipv6 arp tcp tcp,tcp_flags=syn|ack tcp6 udp udp6 sctp icmp icmp6,icmp_type=135 icmp6,icmp_type=136`)
	someContexts  = strings.Fields(`none dl_vlan=5 dl_vlan=0xffff vlan_tci=0x1000/0x1000 ct_state=+trk+est,ct_nw_proto=6`)
	someActions   = strings.Fields(`output:3 in_port normal flood local all output:NXM_NX_REG0[0..15] resubmit(,4) resubmit:3
		resubmit(2,0) goto_table:9 write_metadata:1/3 mod_dl_src:0:0:0:0:0:1 mod_nw_dst:192.0.2.1 mod_nw_tos:8 mod_nw_ttl:3
		mod_nw_ecn:1 mod_tp_dst:5 mod_vlan_vid:7 mod_vlan_pcp:2 strip_vlan push_vlan:0x88a8 set_tunnel:9 dec_ttl ct_clear
		set_field:0x15/0x35->reg2 load:0->NXM_OF_VLAN_TCI[] load:1->xxreg1[] set_queue:1 pop_queue note:01.02 controller
		controller(id=2) controller(id=3,userdata=01,reason=no_match,pause,max_len=9) clone(output:1,ct_clear) conjunction(1,1/2)
		ct(table=0,zone=5) ct(nat) ct(commit,alg=ftp) ct(commit,nat(dst=[2001:db8::1]-[2001:db8::2]:5))
		ct(commit,force,zone=NXM_NX_REG6[0..15],nat(src=192.0.2.1-192.0.2.2:5-6,random),exec(set_field:1->ct_mark,load:1->ct_label[]))
		learn(table=20,cookie=5,NXM_OF_VLAN_TCI[0..11],eth_dst=eth_src,load:0->NXM_OF_VLAN_TCI[],output:OXM_OF_IN_PORT[])
		learn(limit=3,result_dst=reg0[4],delete_learned,dl_type=0x800,nw_src=192.0.2.1,in_port=LOCAL,load:tun_id[]->tun_id[])
		multipath(eth_src,50,hrw,12,0,NXM_NX_REG0[0..3])`)
)

// drawFlow grows a flow by random parts, and keeps those that leave it valid.
func drawFlow(t *rapid.T) (Flow, string) {
	match := rapid.SampledFrom(someProtocols).Draw(t, "protocol") + "," + rapid.SampledFrom(someContexts).Draw(t, "context")
	actions := ""
	try := func(m, a string) {
		if _, err := Parse(strings.ReplaceAll(match, "none", "") + m + " actions=" + actions + a); err == nil {
			match, actions = match+m, actions+a
		}
	}
	value := func(f Field) Value {
		return Value{rapid.Uint64().Draw(t, "hi"), rapid.Uint64().Draw(t, "lo")}.and(ones(uint(fields[f].bits)))
	}
	for f := Field(1); f < numFields; f++ {
		so, _ := Parse(strings.ReplaceAll(match, "none", "") + " actions=")
		_, _, used := so.Match.Lookup(f)
		// Without its prerequisite, a name such as tp_dst would mean another field.
		used = used || Selector{Match: append(so.Match, Is(f, Value{}))}.Validate() != nil
		switch c := Is(f, value(f)); rapid.IntRange(0, 9).Draw(t, "use") {
		case 3:
			mask := value(f)
			if fields[f].syntax == asIPv6 {
				mask.Hi |= 0xf << 60 // ovs-ofctl takes a leading digit for a prefix length
			}
			c = c.MaskedBy(mask)
			fallthrough
		case 4, 5:
			if !used && f < firstView && !c.mask.isZero() { // on a repeat, ovs-ofctl keeps only the last
				try(","+c.String(), "")
			}
		case 6:
			try("", Actions{SetField{Field: f, Value: c.value}}.String()+",")
		case 7:
			try("", Actions{Load(1, f.Bits(0, 0)), Push{f.All()}, Pop{f.All()}, Move{f.All(), f.All()}}.String()+",")
		}
	}
	if rapid.Bool().Draw(t, "start afresh") {
		actions = ""
	}
	for _, a := range rapid.SliceOfN(rapid.SampledFrom(someActions), 3, 12).Draw(t, "actions") {
		try("", a+",")
	}
	text := strings.ReplaceAll("table=2,"+match+", actions="+actions, ",none", "")
	f, err := Parse(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return f, text
}

func wire(t rapid.TB, f Flow) openflow.FlowMod {
	m, err1 := f.Match.AppendBinary(nil)
	a, err2 := f.Actions.AppendBinary(nil)
	if err1 != nil || err2 != nil {
		t.Fatalf("%s: %v, %v", f, err1, err2)
	}
	return openflow.FlowMod{Table: uint8(f.Table), Priority: f.Priority, Match: string(m), Instructions: string(a)}
}

func TestSwitchAgrees(t *testing.T) {
	sw, ctx := ovstest.Start(t), t.Context()
	sw.AddBridge("br0")
	conn, err := openflow.Dial(ctx, sw.MgmtSocket("br0"), openflow.Handlers{})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	wipe := openflow.FlowMod{Command: openflow.Delete, Table: openflow.AllTables}
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error, what any) {
			if err != nil {
				t.Fatalf("%v: %v", what, err)
			}
		}
		dump := func() (raw openflow.FlowMod, f Flow) {
			var bad error
			must(conn.Dump(ctx, openflow.Filter{}, func(d openflow.Flow) {
				raw = openflow.FlowMod{Table: d.Table, Priority: d.Priority, Match: string(d.Match), Instructions: string(d.Instructions)}
				f.Table, f.Priority = Table(d.Table), d.Priority
				if f.Match.UnmarshalBinary(d.Match) != nil || f.Actions.UnmarshalBinary(d.Instructions) != nil {
					bad = fmt.Errorf("cannot decode %x %x", d.Match, d.Instructions)
				}
			}), "dump")
			must(bad, "dump")
			return raw, f
		}
		f, text := drawFlow(t)
		want := wire(t, f)
		must(conn.Commit(ctx, []openflow.FlowMod{wipe, want}), text)
		if raw, got := dump(); raw != want || wire(t, got) != want {
			t.Fatalf("sent %s\ngot  %s\n%x\n%x", f, got, want, raw)
		}
		for _, text := range []string{text, f.String()} {
			must(conn.Commit(ctx, []openflow.FlowMod{wipe}), "wipe")
			_, err := sw.TryOfctl("add-flow", "br0", text)
			must(err, text)
			parsed, err := Parse(text)
			must(err, text)
			if _, got := dump(); wire(t, got) != want || wire(t, parsed) != want {
				t.Fatalf("%s\nis to us      %s\nto ovs-ofctl %s", text, f, got)
			}
		}
	})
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
