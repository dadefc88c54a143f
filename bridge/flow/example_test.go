package flow_test

import (
	"fmt"
	"net/netip"

	"github.com/l2agent/l2agent/bridge/flow"
)

func ExampleFlow() {
	f := flow.Flow{
		Table: 130, Priority: 10,
		Match:   flow.Match{flow.InPort(3), flow.IPv4(), flow.IPDstNet(netip.MustParsePrefix("192.0.2.0/24")), flow.TCP(), flow.TCPDst(443)},
		Actions: flow.Actions{flow.SetReg(8, 1), flow.Resubmit{Table: 131}},
	}
	fmt.Println(f)
	// Output:
	// table=130, priority=10,tcp,in_port=3,nw_dst=192.0.2.0/24,tp_dst=443 actions=set_field:0x1->reg8,resubmit(,131)
}

func ExampleParse() {
	f, err := flow.Parse("priority=5, in_port=3, udp, tp_dst=53, actions=normal")
	port, _ := f.Match.InPort()
	fmt.Println(f.Priority, port, f.Actions, err)

	// ovs-ofctl would leave the port out, and drop all traffic.
	_, err = flow.Parse("tp_dst=53,actions=drop")
	fmt.Println(err)
	// Output:
	// 5 3 NORMAL <nil>
	// tp_dst needs a protocol with that field; add tcp or tcp6 to the match (for tp_src and tp_dst, udp and sctp do too), without ip_frag=later
}

func ExampleSelector_Selects() {
	dns := flow.Flow{Match: flow.Match{flow.InPort(3), flow.IPv4(), flow.UDP(), flow.UDPDst(53)}}
	fmt.Println(flow.Selector{Match: flow.Match{flow.InPort(3)}}.Selects(dns))
	fmt.Println(flow.Selector{Match: flow.Match{flow.InPort(4)}}.Selects(dns))
	// Output:
	// true
	// false
}
