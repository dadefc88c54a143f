package forwarding

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	priorityNetwork = 1
	// priorityLearnNetwork is above Neutron's single learn flow. Ours is one for each network, so that
	// what a network learned goes with it and cannot meet the next user of its VLAN.
	priorityLearnNetwork = 2
	priorityFDB          = 2
	// priorityLearned is above priorityFDB: when an address moves, as a router's does on failover,
	// its first frame from the new host beats the server's word, which may be long in coming.
	priorityLearned = 3
	// priorityAnnouncement keeps gratuitous ARP from the responder, which would swallow it.
	priorityAnnouncement = 2

	// maxLearned keeps learning cheap. To hold a limit, the switch counts the flows each time that it learns.
	maxLearned     = 8192
	learnedSeconds = 300
	arpReply       = 2
)

var broadcast = resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// InboundTables are those of the flows that FromTunnels returns.
var InboundTables = []flow.Table{pipeline.FromGRE, pipeline.FromVXLAN, pipeline.FromGeneve, pipeline.Learn}

// TunnelBase returns br-tun's flows that depend on no network. The patch port is 0 until the switch has made it.
//
// Only frames from br-int reach a tunnel, and frames from a tunnel go only to br-int, so the mesh has no loop.
func TunnelBase(toIntegration flow.OFPort, arpResponder bool) []flow.Flow {
	flows := []flow.Flow{
		{Table: pipeline.Entry},
		jump(pipeline.FromIntegration, priorityDefault, flow.Match{flow.Unicast()}, pipeline.Unicast),
		jump(pipeline.FromIntegration, priorityDefault, flow.Match{flow.Multicast()}, pipeline.Flood),
		{Table: pipeline.FromGRE},
		{Table: pipeline.FromVXLAN},
		{Table: pipeline.FromGeneve},
		jump(pipeline.Unicast, priorityDefault, nil, pipeline.Flood),
		{Table: pipeline.Flood},
	}
	if toIntegration != 0 {
		flows = append(flows, jump(pipeline.Entry, priorityLink, flow.Match{flow.InPort(toIntegration)}, pipeline.FromIntegration))
	}
	if arpResponder {
		flows = append(flows,
			jump(pipeline.FromIntegration, priorityNetwork, flow.Match{flow.ARP(), flow.EthDst(broadcast)}, pipeline.ARPResponder),
			jump(pipeline.ARPResponder, priorityAnnouncement+1, flow.Match{flow.ARP(), flow.ARPOp(arpReply)}, pipeline.Flood),
			jump(pipeline.ARPResponder, priorityDefault, nil, pipeline.Flood))
	}
	return flows
}

// FromTunnels returns the flows that tag a network's tunnelled frames, learn their senders, and pass
// them to br-int. At most macLimit addresses are learned, and never more than maxLearned.
func FromTunnels(n Network, t Tunnel, toIntegration flow.OFPort, macLimit uint32) []flow.Flow {
	learn := func(table flow.Table, specs ...flow.LearnSpec) flow.Action {
		return flow.Learn{Table: table, Priority: priorityLearned, HardTimeout: learnedSeconds, Limit: min(macLimit, maxLearned), Specs: specs}
	}
	var tag, pass flow.Actions
	if !t.Alone {
		tag = flow.Actions{learn(pipeline.HeardBy, pipeline.LearnHeardBy(t.Type, t.LocalIP)...)}
	}
	if t.Port != 0 {
		vid := flow.FieldVLANTCI.Bits(0, 11)
		specs := append([]flow.LearnSpec{
			{Kind: flow.LearnMatch, Src: vid, Dst: vid},
			{Kind: flow.LearnMatch, Src: flow.FieldEthSrc.All(), Dst: flow.FieldEthDst.All()},
			{Kind: flow.LearnLoad, Dst: flow.FieldVLANTCI.All()},
			{Kind: flow.LearnLoad, Src: flow.FieldTunnelID.All(), Dst: flow.FieldTunnelID.All()},
		}, pipeline.LearnWayBack(t.LocalIP)...)
		// In a hand-back, frames come here by the Python agent's flows too.
		pass = flow.Actions{pipeline.SelectTunnelPort(t.Port), learn(pipeline.Unicast, specs...)}
	}
	return []flow.Flow{{
		Table: pipeline.InboundTable(n.Segment.Type), Priority: priorityNetwork,
		Match:   flow.Match{flow.TunnelID(uint64(n.Segment.ID))},
		Actions: append(tag, flow.PushVLAN{}, flow.SetVLAN(n.LocalVLAN), flow.Goto(pipeline.Learn)),
	}, {
		Table: pipeline.Learn, Priority: priorityLearnNetwork,
		Match:   flow.Match{flow.VLANID(n.LocalVLAN)},
		Actions: append(pass, flow.Output{Port: toIntegration}),
	}}
}
