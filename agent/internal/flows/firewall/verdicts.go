package firewall

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// verdicts holds all that Neutron's two drivers judge differently.
type verdicts interface {
	// baseFlows returns those that depend on no port, and portFlows those of a filtered port.
	baseFlows() []flow.Flow
	portFlows(portPlan) []flow.Flow
	// sources returns the addresses that a port may send IP packets from.
	sources(portPlan) []resource.AddressPair
}

func (o Options) verdicts() verdicts {
	if o.Hybrid {
		return hybridVerdicts{}
	}
	return openvswitchVerdicts{slices.DeleteFunc(slices.Clone(o.PermittedEthertypes), func(t uint16) bool { return !CanPermit(t) })}
}

// filteredEthertypes are IPv4, ARP, IPv6 and the VLAN tags.
var filteredEthertypes = []uint16{0x0800, 0x0806, 0x86dd, 0x8100, 0x88a8}

// CanPermit is false for an ethertype that would let anything past the filter.
func CanPermit(ethertype uint16) bool { return !slices.Contains(filteredEthertypes, ethertype) }

// openvswitchVerdicts are those of the openvswitch driver.
type openvswitchVerdicts struct{ permittedEthertypes []uint16 }

const etherTypeRARP = 0x8035

func (v openvswitchVerdicts) baseFlows() []flow.Flow {
	const bare, ingress = pipeline.FirewallUnaddressed, pipeline.FirewallIngress
	flows := []flow.Flow{
		entry(bare, 10, dhcpDiscovery(), forward()),
		// QEMU announces a migrated guest with RARP.
		entry(bare, 20, match(flow.EthType(etherTypeRARP), flow.Multicast()), forward()),
		entry(bare, 10, icmpv6(neighbourAdvertisement), to(pipeline.FirewallClaims)),
		refuse(pipeline.FirewallEgress, 10, icmpv6(redirect)),
		entry(ingress, 10, icmpv6(routerAdvertisement), deliver()...),
	}
	for _, d := range dhcpVersions {
		flows = append(flows, entry(ingress, 10, d.answer(), deliver()...))
	}
	for _, t := range v.permittedEthertypes {
		flows = append(flows, entry(bare, 10, match(flow.EthType(t)), forward()), entry(ingress, 10, match(flow.EthType(t)), deliver()...))
	}
	return flows
}

// portFlows ties ARP to each pair. Of broadcast frames it filters those with a packet for one of the port's
// addresses, as guests take them too.
func (openvswitchVerdicts) portFlows(p portPlan) []flow.Flow {
	var flows []flow.Flow
	broadcast := match(p.isPort(), flow.Multicast())
	for _, pair := range p.addresses() {
		prefix := pair.Prefix.Masked()
		if prefix.Addr().Is4() {
			flows = append(flows, entry(pipeline.FirewallSource, 20, match(p.isPort(), flow.EthSrc(pair.MAC), flow.ARP(), flow.ARPSPANet(prefix)), forward()))
		}
		flows = append(flows, entry(pipeline.Receive, priorityReceive, with(broadcast, destinedFor(prefix)...), p.filterCopy()))
		for _, group := range groupAddresses {
			if prefix.Overlaps(group) {
				flows = append(flows, entry(pipeline.Receive, priorityReceive+1, with(broadcast, destinedFor(group)...), flow.Output{Port: p.OFPort}))
			}
		}
	}
	return flows
}

// groupAddresses are everyone's, whatever pairs a port has.
var groupAddresses = []netip.Prefix{netip.MustParsePrefix("224.0.0.0/4"), limitedBroadcast, netip.MustParsePrefix("ff00::/8")}

var limitedBroadcast = netip.MustParsePrefix("255.255.255.255/32")

func destinedFor(prefix netip.Prefix) flow.Match {
	return match(family(prefix.Addr().Is6()), flow.IPDstNet(prefix))
}

func (openvswitchVerdicts) sources(p portPlan) []resource.AddressPair { return p.addresses() }
