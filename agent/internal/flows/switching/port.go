package switching

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// PortScope returns the scope of the flows that SetPort returns.
func PortScope(id string) cookie.Scope { return scope(cookie.Port, id, "switching") }

// access takes the untagged frames of a port into a network.
func access(port flow.OFPort, vlan flow.VLAN, then ...flow.Action) flow.Flow {
	actions := append(flow.Actions{flow.SetReg(pipeline.RegNetwork, uint32(vlan))}, then...)
	return entry(pipeline.Arrival, priorityPort, match(flow.InPort(port), flow.NoVLAN()), actions...)
}

func dropOthers(port flow.OFPort) flow.Flow {
	return entry(pipeline.Arrival, priorityDrop, match(flow.InPort(port)))
}

// dropHairpin leaves a sender out of its own flood. The switch would too, but it logs that.
func dropHairpin(port flow.OFPort) flow.Flow {
	return entry(pipeline.Receive, priorityFirst-1, match(flow.InPort(port), isPort(port)))
}

// portFlows returns the flows that depend on no other port.
func (pl *Planner) portFlows(p pipeline.Port) []flow.Flow {
	flows := []flow.Flow{dropHairpin(p.OFPort)}
	if pl.opts.Firewall == nil {
		flows = append(flows, access(p.OFPort, p.LocalVLAN, to(pipeline.Switch)), dropOthers(p.OFPort))
	}
	own, receive := match(inNetwork(p.LocalVLAN), flow.EthDst(p.MAC)), forEachPort(pipeline.Receive, p.OFPort)
	switch {
	case p.MayBeRemote():
		flows = append(flows,
			entry(pipeline.Switch, priorityAddress, with(own, arrivedTagged()), receive...),
			entry(pipeline.Located, priorityAddress+1, with(own, isPort(p.OFPort)), receive...),
			entry(pipeline.Located, priorityAddress+1, with(own, isPort(elsewhere)), to(pipeline.Uplink)),
			entry(pipeline.Located, priorityAddress, own, slices.Concat(receive, flow.Actions{to(pipeline.Uplink)})...))
	case !pl.opts.Filters(p):
		flows = append(flows, entry(pipeline.Switch, priorityAddress, own, receive...))
	}
	if p.HasUnknownMACs() {
		return append(flows, entry(pipeline.Located, priorityPort, match(inNetwork(p.LocalVLAN), isPort(p.OFPort)), to(pipeline.Receive)))
	}
	return append(flows, pairFlows(p)...)
}

// pairFlows picks, of the frames for an allowed address pair's MAC address, those for the pair's own addresses.
func pairFlows(p pipeline.Port) []flow.Flow {
	var flows []flow.Flow
	macs := source.PairMACs(p.Port)
	pairs := slices.Clone(p.AllowedAddressPairs)
	for _, mac := range macs {
		pairs = append(pairs, resource.AddressPair{MAC: mac, Prefix: netip.PrefixFrom(pipeline.LinkLocal(mac), 128)})
	}
	for _, pair := range pairs {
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

// LearningFlows notes the addresses behind a port that may have unknown ones. The limit on those goes by their cookie,
// so these flows belong in a scope that has the port's own.
func (pl *Planner) LearningFlows(p pipeline.Port) []flow.Flow {
	if !p.HasUnknownMACs() {
		return nil
	}
	return []flow.Flow{
		entry(pipeline.LearnSource, priorityPort, match(flow.InPort(p.OFPort)), learn(onVLAN(p.LocalVLAN), p.OFPort, pl.opts.MACLimit)),
		entry(pipeline.Anchors, 0, match(isPort(p.OFPort))),
	}
}
