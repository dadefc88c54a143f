package firewall

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// ICMPv6 types.
const (
	listenerQuery          = 130
	listenerReport         = 131
	listenerDone           = 132
	routerSolicitation     = 133
	routerAdvertisement    = 134
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136
	redirect               = 137
	listenerReportV2       = 143
)

// dhcp is one version of the protocol.
type dhcp struct {
	ipv6           bool
	client, server uint16
}

var dhcpVersions = [...]dhcp{{false, 68, 67}, {true, 546, 547}}

func (d dhcp) request() flow.Match {
	return match(family(d.ipv6), flow.UDP(), flow.UDPSrc(d.client), flow.UDPDst(d.server))
}

func (d dhcp) answer() flow.Match {
	return match(family(d.ipv6), flow.UDP(), flow.UDPSrc(d.server), flow.UDPDst(d.client))
}

// dhcpDiscovery is the request of a client that has no IPv4 address yet.
func dhcpDiscovery() flow.Match {
	return with(dhcpVersions[0].request(), flow.IPSrc(netip.IPv4Unspecified()))
}

func icmpv6(kind uint8) flow.Match { return match(flow.IPv6(), flow.ICMPv6(), flow.ICMPv6Type(kind)) }

// forward sends on a packet that has passed its sender's filter.
func forward() flow.Action { return to(pipeline.LocalDelivery) }

// FromOperator treats a frame as one from a port that is not filtered. Its network is in RegNetwork.
func FromOperator() flow.Actions {
	return flow.Actions{flow.SetReg(pipeline.RegFirewallFlags, uint32(fromLocal)), flow.SetReg(pipeline.RegSender, labelElsewhere), forward()}
}

// refuse returns a flow that drops, and tells observers its table.
func refuse(table flow.Table, priority uint16, m flow.Match, then ...flow.Action) flow.Flow {
	const shift = pipeline.FirewallDroppedInShift
	return entry(table, priority, m, append(flow.Actions{assign(0xff<<shift, flags(table)<<shift), to(pipeline.FirewallDropped)}, then...)...)
}

// deliver hands a packet to the port in RegPort.
func deliver() flow.Actions {
	return flow.Actions{recordConnection(), to(pipeline.Delivery)}
}

// baseFlows returns the flows that depend on no port or group. They have one cookie, so the Python agent
// removes them all at once, and no allowing flow outlives a dropping one above it.
func baseFlows(v verdicts, kernel bool) []flow.Flow {
	return slices.Concat(sourceFlows(), egressFlows(), ingressFlows(), v.baseFlows(),
		trackFlows(), stateFlows(), verdictFlows(kernel), fragmentFlows(), tupleFlows(), outputFlows(), handBackFlows())
}

// sourceFlows frames the ports' own flows in FirewallSource, and deals with what a guest may send from
// its MAC address but from none of its IP addresses.
func sourceFlows() []flow.Flow {
	const source, bare = pipeline.FirewallSource, pipeline.FirewallUnaddressed
	unspecified := flow.IPSrc(netip.IPv6Unspecified())
	return []flow.Flow{
		// A tag with only a priority is valid on an access port.
		entry(source, 110, match(flow.VLANID(0)), flow.PopVLAN{}, to(source)),
		refuse(source, 100, match(flow.AnyVLAN())),
		refuse(source, 0, nil),

		// Duplicate address detection, and the report that comes before it.
		entry(bare, 10, with(icmpv6(neighbourSolicitation), unspecified), to(pipeline.FirewallClaims)),
		entry(bare, 10, with(icmpv6(listenerReport), unspecified, flow.Multicast()), forward()),
		entry(bare, 10, with(icmpv6(listenerReportV2), unspecified, flow.Multicast()), forward()),
		refuse(bare, 0, nil),

		refuse(pipeline.FirewallClaims, 0, nil),
	}
}

// egressFlows settles, for IP packets with a true source, what no rule has a say in.
func egressFlows() []flow.Flow {
	const table = pipeline.FirewallEgress
	flows := []flow.Flow{
		entry(table, 10, icmpv6(neighbourAdvertisement), to(pipeline.FirewallClaims)),
		refuse(table, 10, icmpv6(routerAdvertisement)),
		entry(table, 0, nil, to(pipeline.FirewallTrack)),
	}
	for _, kind := range []uint8{listenerQuery, routerSolicitation, neighbourSolicitation} {
		flows = append(flows, entry(table, 10, icmpv6(kind), forward()))
	}
	for _, kind := range []uint8{listenerReport, listenerDone, listenerReportV2} {
		flows = append(flows, entry(table, 10, with(icmpv6(kind), flow.Multicast()), forward()))
	}
	for _, d := range dhcpVersions {
		flows = append(flows, entry(table, 10, d.request(), forward()), refuse(table, 10, d.answer()))
	}
	return flows
}

// ingressFlows delivers what every guest needs, and passes other IP packets to the rules.
func ingressFlows() []flow.Flow {
	const table = pipeline.FirewallIngress
	flows := []flow.Flow{
		refuse(table, 100, match(flow.AnyVLAN())),
		entry(table, 10, match(flow.ARP()), deliver()...),
		entry(table, 5, match(flow.IPv4()), to(pipeline.FirewallTrack)),
		entry(table, 5, match(flow.IPv6()), to(pipeline.FirewallTrack)),
		refuse(table, 0, nil),
	}
	for _, kind := range []uint8{listenerQuery, neighbourSolicitation, neighbourAdvertisement} {
		flows = append(flows, entry(table, 10, icmpv6(kind), deliver()...))
	}
	return flows
}

// handBackFlows gives our verdict on whatever the Python agent has no flow for yet. It writes a port's
// flows in several bundles, the entry flows first and the rules last, and counts on its previous run's
// flows in between. Without these, it would mark each open connection as ended, for good.
func handBackFlows() []flow.Flow {
	// Each is just above the Python agent's flows that give up on a packet.
	const aboveDefault, aboveNoRule = 1, 45
	leaving, arriving := assign(perPort|fromLocal, fromLocal), assign(perPort, toGuest)
	return []flow.Flow{
		entry(pipeline.NeutronEgress, aboveDefault, nil, leaving, to(pipeline.FirewallSource)),
		entry(pipeline.NeutronEgressRules, aboveNoRule, nil, leaving, to(pipeline.FirewallTrack)),
		entry(pipeline.NeutronIngress, aboveDefault, nil, arriving, to(pipeline.FirewallIngress)),
		entry(pipeline.NeutronIngressRules, aboveNoRule, nil, arriving, to(pipeline.FirewallTrack)),
	}
}

func outputFlows() []flow.Flow {
	return []flow.Flow{
		entry(pipeline.LocalDelivery, 1, match(when(fromLocal, 0)), to(pipeline.FirewallOutput)),
		entry(pipeline.FirewallOutput, 0, nil, recordConnection(), to(pipeline.Switch)),
		entry(pipeline.Delivery, 0, nil, flow.OutputField{Src: flow.RegField(pipeline.RegPort).Bits(0, 15)}),
		entry(pipeline.FirewallAccepted, 0, nil),
		entry(pipeline.FirewallDropped, 0, nil),
	}
}
