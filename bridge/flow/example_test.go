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

// A classifier puts a port's packets on a service path, and the path's last hop takes them off it.
func ExampleEncap() {
	nextHop := [6]byte{0xfa, 0x16, 0x3e, 0, 0, 2}
	enter := flow.Flow{
		Match: flow.Match{flow.InPort(3), flow.IPv4()},
		Actions: flow.Actions{
			flow.Encap{Header: flow.HeaderNSH}, flow.SetNSHSPI(7), flow.SetNSHSI(255),
			flow.Encap{Header: flow.HeaderEthernet}, flow.SetEthDst(nextHop),
			flow.Output{Port: 4},
		},
	}
	leave := flow.Flow{
		Match:   flow.Match{flow.NSH(), flow.NSHSPI(7), flow.NSHSI(254)},
		Actions: flow.Actions{flow.Decap{}, flow.Decap{}, flow.Output{Port: 5}},
	}
	fmt.Println(enter.Actions)
	fmt.Println(leave)
	// Output:
	// encap(nsh),set_field:0x7->nsh_spi,set_field:255->nsh_si,encap(ethernet),set_field:fa:16:3e:00:00:02->eth_dst,output:4
	// table=0, priority=0,dl_type=0x894f,nsh_spi=0x7,nsh_si=254 actions=decap(),decap(),output:5
}

func ExamplePushMPLS() {
	push := flow.Flow{
		Match:   flow.Match{flow.IPv4()},
		Actions: flow.Actions{flow.PushMPLS{}, flow.SetMPLSLabel(511), flow.Output{Port: 4}},
	}
	pop := flow.Flow{
		Match:   flow.Match{flow.MPLS(), flow.MPLSLabel(511)},
		Actions: flow.Actions{flow.PopMPLS{EtherType: 0x0800}, flow.Output{Port: 5}},
	}
	fmt.Println(push)
	fmt.Println(pop)
	// Output:
	// table=0, priority=0,ip actions=push_mpls:0x8847,set_field:511->mpls_label,output:4
	// table=0, priority=0,mpls,mpls_label=511 actions=pop_mpls:0x800,output:5
}

// A monitor gets the start of each large packet.
func ExampleCheckPacketLarger() {
	measure := flow.Flow{
		Table:   200,
		Actions: flow.Actions{flow.CheckPacketLarger{Length: 1400, Dst: flow.FieldReg8.Bits(0, 0)}, flow.Goto(201)},
	}
	large := flow.Flow{
		Table:   201,
		Match:   flow.Match{flow.Reg(8, 1).Masked(1)},
		Actions: flow.Actions{flow.Output{Port: 7, MaxLen: 128}},
	}
	fmt.Println(measure)
	fmt.Println(large)
	// Output:
	// table=200, priority=0 actions=check_pkt_larger(1400)->NXM_NX_REG8[0],goto_table:201
	// table=201, priority=0,reg8=0x1/0x1 actions=output(port=7,max_len=128)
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
