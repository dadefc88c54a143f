package firewall

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// hybridVerdicts are those of the iptables_hybrid driver: iptables on the guest's Linux bridge, which sees every IP
// packet and nothing else, and on br-int the checks of noop.
type hybridVerdicts struct{}

func (hybridVerdicts) baseFlows() []flow.Flow {
	const bare, ingress = pipeline.FirewallUnaddressed, pipeline.FirewallIngress
	return slices.Concat([]flow.Flow{
		entry(bare, 10, with(dhcpDiscovery(), flow.IPDstNet(limitedBroadcast)), forward()),
		entry(bare, 10, match(flow.ARP()), to(pipeline.FirewallClaims)),
		entry(ingress, 10, with(dhcpVersions[0].answer(), flow.IPDstNet(limitedBroadcast)), deliver()...),
		entry(ingress, 10, with(dhcpVersions[1].answer(), flow.IPDstNet(netip.MustParsePrefix("fe80::/64"))), deliver()...),
	}, otherEthertypeFlows(), invalidFlows(), icmpv6EgressFlows())
}

// otherEthertypeFlows passes what iptables would not see.
func otherEthertypeFlows() []flow.Flow {
	const bare, ingress = pipeline.FirewallUnaddressed, pipeline.FirewallIngress
	flows := []flow.Flow{entry(bare, 1, nil, forward()), entry(ingress, 1, nil, deliver()...)}
	for _, t := range filteredEthertypes {
		flows = append(flows, refuse(bare, 2, match(flow.EthType(t))), refuse(ingress, 2, match(flow.EthType(t))))
	}
	return flows
}

func isInvalid() flow.Condition { return flow.CTState(flow.StateTracked|flow.StateInvalid, 0) }

// invalidFlows puts a packet of no known connection to the rules of its own direction, and records nothing.
// Load balancers whose servers answer directly need that, and so does any route that differs in the two directions.
func invalidFlows() []flow.Flow {
	return []flow.Flow{
		tryRules(10, ingressRules, when(toGuest, 0), isInvalid()),
		tryRules(10, 0, when(0, toGuest), isInvalid()),
		entry(pipeline.FirewallVerdict, 65, match(when(allowed, 0), isInvalid()), to(pipeline.FirewallPass)),
	}
}

// icmpv6EgressFlows stands for an egress rule that every port has. Each flow is just above those that try the rules.
func icmpv6EgressFlows() []flow.Flow {
	const table = pipeline.FirewallState
	allow := flow.Actions{setFlag(allowed), to(pipeline.FirewallVerdict)}
	icmp := match(flow.IPv6(), flow.ICMPv6())
	return []flow.Flow{
		entry(table, 81, with(icmp, when(stateless, toGuest)), allow...),
		entry(table, 52, with(icmp, when(0, toGuest)), allow...),
		entry(table, 52, with(icmp, when(toGuest, 0), flow.CTState(flow.StateTracked|flow.StateReply, flow.StateInvalid)), allow...),
	}
}

// portFlows lets ARP join any of the port's MAC addresses to any of its IP addresses, and filters all IP multicast.
// DHCP answers need no rule if they are for a fixed address, and router advertisements if one of those is IPv6.
func (hybridVerdicts) portFlows(p portPlan) []flow.Flow {
	const ingress = pipeline.FirewallIngress
	multicast := match(p.isPort(), flow.Multicast())
	flows := []flow.Flow{
		entry(pipeline.Receive, priorityReceive, with(multicast, flow.IPv4()), p.filterCopy()),
		entry(pipeline.Receive, priorityReceive, with(multicast, flow.IPv6()), p.filterCopy()),
	}
	for _, pair := range p.addresses() {
		if pair.Prefix.Addr().Is4() {
			flows = append(flows, entry(pipeline.FirewallClaims, 10, match(p.isPort(), flow.ARP(), flow.ARPSPANet(pair.Prefix.Masked())), forward()))
		}
	}
	for _, ip := range p.FixedIPs {
		switch {
		case ip.Addr.Is4():
			flows = append(flows, entry(ingress, 10, with(dhcpVersions[0].answer(), p.isPort(), flow.IPDst(ip.Addr)), deliver()...))
		case ip.Addr.Is6():
			flows = append(flows,
				entry(ingress, 10, with(dhcpVersions[1].answer(), p.isPort(), flow.IPDst(ip.Addr)), deliver()...),
				entry(ingress, 10, with(icmpv6(routerAdvertisement), p.isPort()), deliver()...))
		}
	}
	return flows
}

// sources adds the link-local address of each IPv6 pair's MAC address.
func (hybridVerdicts) sources(p portPlan) []resource.AddressPair {
	pairs := p.addresses()
	for _, pair := range p.AllowedAddressPairs {
		if pair.Prefix.Addr().Is6() {
			pairs = append(pairs, hostPair(pair.MAC, pipeline.LinkLocal(pair.MAC)))
		}
	}
	return pairs
}
