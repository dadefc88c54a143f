package firewall

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// These three make Neutron's keys, so that each agent's flow replaces the other's.
	priorityFromPort    = 100
	priorityToPort      = 90
	priorityToPortLocal = 100

	// priorityBroadcast is just above the NORMAL flow of the transient table.
	priorityBroadcast = 4
	priorityOpener    = 30
	priorityHolder    = 10
)

// portPlan is all that a port's flows are made from.
type portPlan struct {
	pipeline.Port
	groups    []string
	stateless bool
	// held lists the other MAC addresses that the port receives for.
	held []holding
	// direct is explicitly_egress_direct, and uplink the patch port that it sends to, or 0.
	direct bool
	uplink flow.OFPort
}

func (p portPlan) flows() []flow.Flow {
	flows := []flow.Flow{pipeline.Admit(p.OFPort, pipeline.Transient), p.entryFlow()}
	if !pipeline.Filtered(p.Port.Port) {
		return append(flows, p.unfilteredFlows()...)
	}
	flows = slices.Concat(flows, p.sourceFlows(), p.deliveryFlows(), p.filterFlows())
	if p.uplink != 0 {
		flows = append(flows, p.uplinkFlow())
	}
	return flows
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

func (p portPlan) entryFlow() flow.Flow {
	return entry(pipeline.Transient, priorityFromPort, match(flow.InPort(p.OFPort)),
		flow.SetReg(pipeline.RegPort, uint32(p.OFPort)), flow.SetReg(pipeline.RegNetwork, uint32(p.LocalVLAN)),
		flow.SetReg(pipeline.RegFirewallFlags, uint32(fromLocal|p.mode())), flow.SetReg(pipeline.RegSender, p.label()),
		to(pipeline.FirewallSource))
}

func (p portPlan) uplinkFlow(more ...flow.Condition) flow.Flow {
	return entry(pipeline.FirewallOutput, 10, with(more, p.isPort(), flow.Unicast()),
		to(pipeline.FirewallCommit), flow.PushVLAN{}, flow.SetVLAN(p.LocalVLAN), flow.Output{Port: p.uplink})
}

// unfilteredFlows lets a port send anything, though only through the filter of a local port that has one.
func (p portPlan) unfilteredFlows() []flow.Flow {
	flows := []flow.Flow{entry(pipeline.FirewallSource, 10, match(p.isPort()), forward())}
	out := flow.Output{Port: p.OFPort}
	// If a guest has this port's MAC address in a pair, its frames come by way of the holders. They are still ours.
	own := match(p.inNetwork(), flow.EthDst(p.MAC))
	flows = append(flows, entry(pipeline.FirewallHolders, priorityHolder+1, own),
		entry(pipeline.FirewallHolders, priorityHolder+2, with(own, when(0, slotBits)),
			append(flow.Actions{flow.SetReg(pipeline.RegPort, uint32(p.OFPort))}, deliver()...)...))
	// A router's MAC address may be live on another host while its port here stands by, unless it is distributed.
	router := strings.HasPrefix(p.DeviceOwner, "network:") && p.DeviceOwner != "network:dhcp" && p.DeviceOwner != pipeline.DistributedRouter
	if p.direct || !router {
		flows = append(flows, entry(pipeline.FirewallOutput, 20, own, to(pipeline.FirewallCommit), out))
	}
	// Without direct output, the answers need what NORMAL learns from the frames of other hosts.
	if p.direct {
		flows = append(flows, entry(pipeline.Transient, priorityToPort, match(flow.VLANID(p.LocalVLAN), flow.EthDst(p.MAC)),
			flow.PopVLAN{}, flow.SetReg(pipeline.RegPort, uint32(p.OFPort)), to(pipeline.Delivery)))
	}
	// Other sources behind the port go by NORMAL, which must learn where they are.
	if p.uplink != 0 {
		flows = append(flows, p.uplinkFlow(flow.EthSrc(p.MAC)))
	}
	return flows
}

// ownAddresses returns the addresses that no other port of the network has.
func (p portPlan) ownAddresses() []netip.Addr {
	addrs := []netip.Addr{pipeline.LinkLocal(p.MAC)}
	for _, ip := range p.FixedIPs {
		if ip.Addr.IsValid() {
			addrs = append(addrs, ip.Addr)
		}
	}
	return addrs
}

// sourceFlows lets the port send from its own addresses only.
func (p portPlan) sourceFlows() []flow.Flow {
	const table = pipeline.FirewallSource
	var pairs []resource.AddressPair
	for _, addr := range p.ownAddresses() {
		pairs = append(pairs, resource.AddressPair{MAC: p.MAC, Prefix: netip.PrefixFrom(addr, addr.BitLen())})
	}
	var flows []flow.Flow
	for _, pair := range append(pairs, p.AllowedAddressPairs...) {
		if !pair.Prefix.IsValid() {
			continue
		}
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

// deliveryFlows leads whatever is addressed to the port into its ingress filter, so that it never
// depends on what NORMAL has learned.
func (p portPlan) deliveryFlows() []flow.Flow {
	filter := flow.Actions{
		flow.SetReg(pipeline.RegPort, uint32(p.OFPort)), assign(perPort, toGuest|p.mode()), to(pipeline.FirewallIngress),
	}
	flows := p.catch(p.MAC, 0, filter)
	for _, h := range p.held {
		// A port that has the address as its own comes first.
		flows = append(flows, p.catch(h.mac, 1, eachHolder())...)
		slot := when(flags(h.slot)<<slotShift, slotBits)
		flows = append(flows, entry(pipeline.FirewallHolders, priorityHolder, match(p.inNetwork(), flow.EthDst(h.mac), slot), filter...))
	}
	// Guests take a packet for their own address from a broadcast frame too.
	for _, addr := range p.ownAddresses() {
		disguised := match(p.inNetwork(), flow.Multicast(), family(addr.Is6()), flow.IPDst(addr))
		flows = append(flows, entry(pipeline.FirewallOutput, 30, disguised, append(flow.Actions{to(pipeline.FirewallUntag)}, filter...)...))
	}
	return flows
}

// catch returns the two flows that take frames for a MAC address: from other hosts, and from local ports.
func (p portPlan) catch(mac resource.MAC, below uint16, then flow.Actions) []flow.Flow {
	arrive := flow.Actions{flow.SetReg(pipeline.RegNetwork, uint32(p.LocalVLAN)), flow.PopVLAN{}}
	return []flow.Flow{
		entry(pipeline.Transient, priorityToPort-below, match(flow.VLANID(p.LocalVLAN), flow.EthDst(mac)), append(arrive, then...)...),
		entry(pipeline.LocalDelivery, priorityToPortLocal-below, match(p.inNetwork(), flow.EthDst(mac)), then...),
	}
}

// eachHolder offers a copy of the packet to every slot. It is the same whoever holds the address, so the
// holders' flows do not depend on each other.
func eachHolder() flow.Actions {
	actions := make(flow.Actions, maxHolders)
	for slot := range actions {
		actions[slot] = flow.Clone{Actions: flow.Actions{assign(slotBits, flags(slot)<<slotShift), to(pipeline.FirewallHolders)}}
	}
	return actions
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
		entry(pipeline.FirewallOrigin, priorityOpener, match(p.isPort(), labelled(p.label())), raise(opener), to(pipeline.FirewallState)),
	}
}
