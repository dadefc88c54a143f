// Package antispoof makes the flows of the noop firewall driver: no security groups, but a port with port
// security still cannot forge its MAC address, the sender in ARP, or the target of a neighbour advertisement.
// The tables, priorities and matches are Neutron's.
package antispoof

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// priorityClaims diverts the packets that claim an address, ahead of the port's entry flow.
	priorityClaims = pipeline.PriorityEntryTop
	priorityAllow  = 2

	neighbourAdvertisement = 136
)

// Base returns the flows that do not depend on any port.
func Base() []flow.Flow {
	return []flow.Flow{{Table: pipeline.ARPSpoof}, {Table: pipeline.MACSpoof}}
}

// Flows returns a port's flows, its entry flow among them.
func Flows(p pipeline.Port) []flow.Flow {
	if !pipeline.Filtered(p.Port) {
		return []flow.Flow{pipeline.Admit(p.OFPort, pipeline.Transient)}
	}
	from := flow.InPort(p.OFPort)
	arp := flow.Match{from, flow.ARP()}
	advert := flow.Match{from, flow.IPv6(), flow.ICMPv6(), flow.ICMPv6Type(neighbourAdvertisement)}
	flows := []flow.Flow{
		pipeline.Admit(p.OFPort, pipeline.MACSpoof),
		pass(pipeline.Entry, priorityClaims, arp, pipeline.ARPSpoof),
		pass(pipeline.Entry, priorityClaims, advert, pipeline.ARPSpoof),
	}

	macs := []resource.MAC{p.MAC}
	var prefixes []netip.Prefix
	for _, ip := range p.FixedIPs {
		prefixes = append(prefixes, netip.PrefixFrom(ip.Addr, ip.Addr.BitLen()))
	}
	for _, pair := range p.AllowedAddressPairs {
		macs = append(macs, pair.MAC)
		prefixes = append(prefixes, pair.Prefix)
	}
	for _, mac := range macs {
		flows = append(flows, pass(pipeline.MACSpoof, priorityAllow, flow.Match{from, flow.EthSrc(mac)}, pipeline.Transient))
		prefixes = append(prefixes, netip.PrefixFrom(pipeline.LinkLocal(mac), 128))
	}
	for _, prefix := range prefixes {
		match := append(slices.Clip(advert), flow.NDTargetNet(prefix))
		if prefix.Addr().Is4() {
			match = append(slices.Clip(arp), flow.ARPSPANet(prefix))
		}
		flows = append(flows, pass(pipeline.ARPSpoof, priorityAllow, match, pipeline.MACSpoof))
	}
	return flows
}

func pass(table flow.Table, priority uint16, match flow.Match, next flow.Table) flow.Flow {
	return flow.Flow{Table: table, Priority: priority, Match: match, Actions: flow.Actions{flow.Goto(next)}}
}
