package firewall

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// These three make Neutron's keys, so that each agent's flow replaces the other's.
	priorityFromPort    = 100
	priorityToPort      = 90
	priorityToPortLocal = 100

	// priorityReceive is above the flows that output a frame to a wired port.
	priorityReceive = 50
)

// portPlan is all that a port's flows are made from.
type portPlan struct {
	pipeline.Port
	verdicts  verdicts
	groups    []string
	stateless bool
}

func (p portPlan) flows() []flow.Flow {
	flows := []flow.Flow{pipeline.Admit(p.OFPort, pipeline.Transient), p.fromPortFlow()}
	if !pipeline.Filtered(p.Port.Port) {
		// It may send anything, though only through the filter of a local port that has one.
		return append(flows, entry(pipeline.FirewallSource, 10, match(p.isPort()), forward()))
	}
	return slices.Concat(flows, p.sourceFlows(), p.deliveryFlows(), p.receiveFlows(), p.filterFlows(), p.verdicts.portFlows(p))
}

func (p portPlan) isPort() flow.Condition { return flow.Reg(pipeline.RegPort, uint32(p.OFPort)) }

func (p portPlan) inNetwork() flow.Condition {
	return flow.Reg(pipeline.RegNetwork, uint32(p.LocalVLAN))
}

func (p portPlan) mode() flags {
	if p.stateless {
		return stateless
	}
	return 0
}

// label names the port in the connections that it opens.
func (p portPlan) label() uint32 { return 1 + uint32(nameOf("port", p.ID)%(labelSeveral-1)) }

// fromPortFlow notes the sender in registers, and takes what it sends into the firewall.
func (p portPlan) fromPortFlow() flow.Flow {
	return entry(pipeline.Transient, priorityFromPort, match(flow.InPort(p.OFPort)),
		flow.SetReg(pipeline.RegPort, uint32(p.OFPort)), flow.SetReg(pipeline.RegNetwork, uint32(p.LocalVLAN)),
		flow.SetReg(pipeline.RegFirewallFlags, uint32(fromLocal|p.mode())), flow.SetReg(pipeline.RegSender, p.label()),
		to(pipeline.FirewallSource))
}

func hostPair(mac resource.MAC, addr netip.Addr) resource.AddressPair {
	return resource.AddressPair{MAC: mac, Prefix: netip.PrefixFrom(addr, addr.BitLen())}
}

// addresses returns all that the port may send from: its own, and its allowed address pairs.
func (p portPlan) addresses() []resource.AddressPair {
	pairs := []resource.AddressPair{hostPair(p.MAC, pipeline.LinkLocal(p.MAC))}
	for _, ip := range p.FixedIPs {
		pairs = append(pairs, hostPair(p.MAC, ip.Addr))
	}
	return slices.DeleteFunc(append(pairs, p.AllowedAddressPairs...), func(pair resource.AddressPair) bool { return !pair.Prefix.IsValid() })
}

// sourceFlows lets the port send IP packets from its own addresses only.
func (p portPlan) sourceFlows() []flow.Flow {
	const table = pipeline.FirewallSource
	var flows []flow.Flow
	for _, pair := range p.verdicts.sources(p) {
		from, prefix := match(p.isPort(), flow.EthSrc(pair.MAC)), pair.Prefix.Masked()
		flows = append(flows,
			entry(table, 10, from, to(pipeline.FirewallUnaddressed)),
			entry(table, 20, with(from, family(prefix.Addr().Is6()), flow.IPSrcNet(prefix)), to(pipeline.FirewallEgress)))
		if prefix.Addr().Is4() {
			continue
		}
		for _, kind := range []uint8{neighbourSolicitation, neighbourAdvertisement} {
			flows = append(flows, entry(pipeline.FirewallClaims, 10, with(icmpv6(kind), p.isPort(), flow.NDTargetNet(prefix)), forward()))
		}
	}
	return flows
}

// filter leads into the port's ingress filter.
func (p portPlan) filter(how flags) flow.Actions {
	return flow.Actions{flow.SetReg(pipeline.RegPort, uint32(p.OFPort)), assign(perPort, toGuest|how|p.mode()), to(pipeline.FirewallIngress)}
}

// deliveryFlows takes the frames for the port's MAC address: from other hosts, and from local ports.
func (p portPlan) deliveryFlows() []flow.Flow {
	arrive := flow.Actions{flow.SetReg(pipeline.RegNetwork, uint32(p.LocalVLAN)), flow.PopVLAN{}}
	local := match(p.inNetwork(), flow.EthDst(p.MAC))
	flows := []flow.Flow{
		entry(pipeline.Transient, priorityToPort, match(flow.VLANID(p.LocalVLAN), flow.EthDst(p.MAC)), append(arrive, p.filter(0)...)...),
		entry(pipeline.LocalDelivery, priorityToPortLocal, local, p.filter(0)...),
	}
	if p.MayBeRemote() {
		// The guest may be on the other host.
		flows = append(flows, entry(pipeline.LocalDelivery, priorityToPortLocal+1, with(local, when(fromLocal, 0)), to(pipeline.FirewallOutput)))
	}
	return flows
}

// filterCopy puts a frame that others may get too through the port's ingress filter. The connection has been
// recorded by now. Each copy looks it up anew, and so has its own budget of lookups.
func (p portPlan) filterCopy() flow.Action {
	return flow.Clone{Actions: append(flow.Actions{assign(tracked|commit|label|answer, 0)}, p.filter(copied)...)}
}

// receiveFlows filters the unicast that is switched to the port: that for an allowed address pair, or a migrating guest.
func (p portPlan) receiveFlows() []flow.Flow {
	if !p.MayBeRemote() && len(source.PairMACs(p.Port.Port)) == 0 {
		return nil
	}
	return []flow.Flow{entry(pipeline.Receive, priorityReceive, match(p.isPort(), flow.Unicast()), p.filterCopy())}
}

// filterFlows ties the port to its groups and its connections. Rules with remote groups are tried last,
// as they make the narrowest datapath flows.
func (p portPlan) filterFlows() []flow.Flow {
	var try flow.Actions
	for _, table := range []flow.Table{pipeline.FirewallRules, pipeline.FirewallRemoteRules} {
		for _, id := range p.groups {
			try = append(append(try, groupKey{id, p.stateless}.name().load()...), to(table))
		}
	}
	return []flow.Flow{
		entry(pipeline.FirewallGroups, 10, match(p.isPort()), try...),
		openerFlow(p.label(), p.isPort()),
	}
}
