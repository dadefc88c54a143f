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
	groups    []string
	stateless bool
}

func (p portPlan) flows() []flow.Flow {
	flows := []flow.Flow{pipeline.Admit(p.OFPort, pipeline.Transient), p.fromPortFlow()}
	if !pipeline.Filtered(p.Port.Port) {
		// It may send anything, though only through the filter of a local port that has one.
		return append(flows, entry(pipeline.FirewallSource, 10, match(p.isPort()), forward()))
	}
	return slices.Concat(flows, p.sourceFlows(), p.deliveryFlows(), p.receiveFlows(), p.filterFlows())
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

// addresses returns all that the port may send from: its own, and its allowed address pairs.
func (p portPlan) addresses() []resource.AddressPair {
	own := []netip.Addr{pipeline.LinkLocal(p.MAC)}
	for _, ip := range p.FixedIPs {
		own = append(own, ip.Addr)
	}
	var pairs []resource.AddressPair
	for _, addr := range own {
		pairs = append(pairs, resource.AddressPair{MAC: p.MAC, Prefix: netip.PrefixFrom(addr, addr.BitLen())})
	}
	return slices.DeleteFunc(append(pairs, p.AllowedAddressPairs...), func(pair resource.AddressPair) bool { return !pair.Prefix.IsValid() })
}

// sourceFlows lets the port send from its own addresses only.
func (p portPlan) sourceFlows() []flow.Flow {
	const table = pipeline.FirewallSource
	var flows []flow.Flow
	for _, pair := range p.addresses() {
		from, prefix := match(p.isPort(), flow.EthSrc(pair.MAC)), pair.Prefix.Masked()
		flows = append(flows,
			entry(table, 10, from, to(pipeline.FirewallUnaddressed)),
			entry(table, 20, with(from, family(prefix.Addr().Is6()), flow.IPSrcNet(prefix)), to(pipeline.FirewallEgress)))
		if prefix.Addr().Is4() {
			flows = append(flows, entry(table, 20, with(from, flow.ARP(), flow.ARPSPANet(prefix)), forward()))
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

// receiveFlows filters what is switched to the port by other ways: unicast for an allowed address pair, and
// packets for its addresses in broadcast frames, which guests take too.
func (p portPlan) receiveFlows() []flow.Flow {
	// The connection has been recorded by now. Each copy looks it up anew, and so has its own budget of lookups.
	filterCopy := flow.Clone{Actions: append(flow.Actions{assign(tracked|commit|label|answer, 0)}, p.filter(copied)...)}
	var flows []flow.Flow
	if p.MayBeRemote() || len(source.PairMACs(p.Port.Port)) > 0 {
		flows = append(flows, entry(pipeline.Receive, priorityReceive, match(p.isPort(), flow.Unicast()), filterCopy))
	}
	for _, pair := range p.addresses() {
		prefix := pair.Prefix.Masked()
		flows = append(flows, entry(pipeline.Receive, priorityReceive, match(p.isPort(), flow.Multicast(), family(prefix.Addr().Is6()), flow.IPDstNet(prefix)), filterCopy))
		for _, group := range groupAddresses {
			if prefix.Overlaps(group) {
				flows = append(flows, entry(pipeline.Receive, priorityReceive+1,
					match(p.isPort(), flow.Multicast(), family(group.Addr().Is6()), flow.IPDstNet(group)), flow.Output{Port: p.OFPort}))
			}
		}
	}
	return flows
}

// groupAddresses are everyone's, whatever pairs a port has.
var groupAddresses = []netip.Prefix{
	netip.MustParsePrefix("224.0.0.0/4"), netip.MustParsePrefix("255.255.255.255/32"), netip.MustParsePrefix("ff00::/8"),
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
