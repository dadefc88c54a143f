package switching

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// PortScope returns the scope of the flows that SetPort returns.
func PortScope(id string) cookie.Scope { return scope(cookie.Port, id, "switching") }

// access takes the untagged frames of a port into a network.
func access(port flow.OFPort, vlan flow.VLAN) flow.Flow {
	return entry(pipeline.Arrival, priorityPort, match(flow.InPort(port), flow.NoVLAN()),
		flow.SetReg(pipeline.RegNetwork, uint32(vlan)), to(pipeline.Switch))
}

func refuseOthers(port flow.OFPort) flow.Flow {
	return entry(pipeline.Arrival, priorityRefused, match(flow.InPort(port)))
}

// portFlows returns the flows that depend on no other port.
func (pl *Planner) portFlows(p pipeline.Port) []flow.Flow {
	var flows []flow.Flow
	if !pl.opts.Firewall {
		flows = append(flows, access(p.OFPort, p.LocalVLAN), refuseOthers(p.OFPort))
	}
	own, receive := match(inNetwork(p.LocalVLAN), flow.EthDst(p.MAC)), offer(pipeline.Receive, p.OFPort)
	switch {
	case p.Roams():
		flows = append(flows,
			entry(pipeline.Switch, priorityAddress, with(own, arrivedTagged()), receive...),
			entry(pipeline.Located, priorityAddress+1, with(own, isPort(p.OFPort)), receive...),
			entry(pipeline.Located, priorityAddress+1, with(own, isPort(elsewhere)), to(pipeline.WayOut)),
			entry(pipeline.Located, priorityAddress, own, slices.Concat(receive, flow.Actions{to(pipeline.WayOut)})...))
	case !pl.opts.Filters(p):
		flows = append(flows, entry(pipeline.Switch, priorityAddress, own, receive...))
	}
	if p.Hides() {
		return append(flows, entry(pipeline.Located, priorityPort, match(inNetwork(p.LocalVLAN), isPort(p.OFPort)), to(pipeline.Receive)))
	}
	return append(flows, pairFlows(p)...)
}

// pairFlows picks, of the frames for an allowed address pair's MAC address, those for the pair's own addresses.
func pairFlows(p pipeline.Port) []flow.Flow {
	var flows []flow.Flow
	macs := pipeline.PairMACs(p.Port)
	for _, pair := range p.AllowedAddressPairs {
		if !pair.Prefix.IsValid() || !slices.Contains(macs, pair.MAC) {
			continue
		}
		prefix := pair.Prefix.Masked()
		addressed := []flow.Match{{flow.IPv6(), flow.IPDstNet(prefix)}}
		if prefix.Addr().Is4() {
			addressed = []flow.Match{{flow.IPv4(), flow.IPDstNet(prefix)}, {flow.ARP(), flow.ARPTPANet(prefix)}}
		}
		for _, m := range addressed {
			flows = append(flows, entry(pipeline.Pairs, priorityPort, with(m, isPort(p.OFPort), flow.EthDst(pair.MAC)), to(pipeline.Receive)))
		}
	}
	return flows
}
