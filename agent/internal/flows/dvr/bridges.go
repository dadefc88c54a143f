// Package dvr makes the flows of distributed routers, whose namespaces Neutron's L3 agent makes and routes in.
//
// A router's interface has the same MAC address on every host, so that address must not leave any of them.
// The outer bridges replace it with the host's own DVR MAC, and the receiving host puts it back.
// docs/design/pipeline.md follows a packet through the tables, which are Neutron's.
//
// The flows are pure functions. A Planner only remembers the ports, to say what a change alters. It does
// no I/O and belongs to one goroutine.
package dvr

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// priorityDetour leads all that leaves br-int through pipeline.DVRProcess. It is above the Python agent's entry
	// flows, as that agent starts by writing one that goes round them.
	priorityDetour = 3

	// Those of pipeline.DVRProcess.
	priorityFromRouter = 1
	priorityToRouter   = 2
	priorityLocalOnly  = 3

	// Those of the flows that know another host by its DVR MAC, each above the flow for other senders.
	priorityPeerUnlearned    = 3
	priorityPeerFromProvider = 2
	priorityPeerByTunnel     = 2
	priorityPeerByPhysical   = 4

	// priorityRest is the key of Neutron's flows for whatever else comes to these tables.
	priorityRest = 1

	routerAdvertisement   = 134
	neighbourSolicitation = 135
)

// Link is one end of the patch ports between br-int and an outer bridge.
type Link struct {
	// Role is that of the outer bridge.
	Role pipeline.Role
	// Port is 0 until the switch has made it.
	Port flow.OFPort
}

func entry(t flow.Table, priority uint16, m flow.Match, actions ...flow.Action) flow.Flow {
	return flow.Flow{Table: t, Priority: priority, Match: m, Actions: actions}
}

func with(m flow.Match, more ...flow.Condition) flow.Match { return slices.Concat(m, more) }

// afterProcess returns the table that sends a frame on its way out of an outer bridge.
func afterProcess(role pipeline.Role) flow.Table {
	if role == pipeline.Tunnel {
		return pipeline.FromIntegration
	}
	return pipeline.ToProvider
}

// routedTable returns the table of br-int for the routed frames that come from an outer bridge.
func routedTable(role pipeline.Role) flow.Table {
	if role == pipeline.Tunnel {
		return pipeline.RoutedFromTunnel
	}
	return pipeline.RoutedFromPhysical
}

// IntegrationBase returns br-int's flows that depend on no port or host. They drop routed frames that are
// for no port here.
func IntegrationBase() []flow.Flow {
	return []flow.Flow{entry(pipeline.RoutedFromTunnel, priorityRest, nil), entry(pipeline.RoutedFromPhysical, priorityRest, nil)}
}

// OuterBase returns an outer bridge's flows that depend on no port or host. They need nothing from the
// server, and so can be in the bridge's very first bundle.
func OuterBase(near Link) []flow.Flow {
	flows := []flow.Flow{entry(pipeline.DVRProcess, 0, nil, flow.Goto(afterProcess(near.Role)))}
	if near.Port != 0 {
		flows = append(flows, entry(pipeline.Entry, priorityDetour, flow.Match{flow.InPort(near.Port)}, flow.Goto(pipeline.DVRProcess)))
	}
	if near.Role == pipeline.Physical {
		flows = append(flows, entry(pipeline.ToProvider, 0, nil),
			entry(pipeline.Entry, priorityRest, nil, flow.Goto(pipeline.FromProvider)),
			entry(pipeline.FromProvider, priorityRest, nil, flow.Normal()))
	}
	return flows
}

// OuterPeer passes what another host has routed to br-int. Nothing is learned from it, as its source is a host's DVR MAC, and no port's.
func OuterPeer(peer resource.MAC, near Link) []flow.Flow {
	from, out := flow.Match{flow.EthSrc(peer)}, flow.Output{Port: near.Port}
	switch {
	case near.Port == 0:
		return nil
	case near.Role == pipeline.Tunnel:
		return []flow.Flow{entry(pipeline.Learn, priorityPeerUnlearned, from, out)}
	default:
		return []flow.Flow{entry(pipeline.FromProvider, priorityPeerFromProvider, from, out)}
	}
}

// IntegrationPeer picks out, on br-int, what another host has routed.
func IntegrationPeer(peer resource.MAC, links []Link) []flow.Flow {
	var flows []flow.Flow
	for _, far := range links {
		priority := uint16(priorityPeerByPhysical)
		if far.Role == pipeline.Tunnel {
			priority = priorityPeerByTunnel
		}
		if far.Port != 0 {
			flows = append(flows, entry(pipeline.Entry, priority, flow.Match{flow.InPort(far.Port), flow.EthSrc(peer)}, flow.Goto(routedTable(far.Role))))
		}
	}
	return flows
}

// IsRouter reports whether a port is a distributed router's interface on a network that leaves the host.
func IsRouter(p resource.Port) bool {
	return p.DeviceOwner == pipeline.DistributedRouter && p.Segment.Type != resource.Local
}

func roleOf(s resource.Segment) pipeline.Role {
	if s.Type.Tunneled() {
		return pipeline.Tunnel
	}
	return pipeline.Physical
}

// OuterRouter returns the outer bridge's flows that keep a router's MAC address on the host. The search for the
// router and its advertisements stay here too, as every host has a router of its own to answer.
func OuterRouter(router pipeline.Port, host resource.MAC) []flow.Flow {
	const table = pipeline.DVRProcess
	network := flow.Match{flow.VLANID(router.LocalVLAN)}
	icmp := func(kind uint8, c flow.Condition) flow.Flow {
		return entry(table, priorityLocalOnly, with(network, flow.IPv6(), flow.ICMPv6(), flow.ICMPv6Type(kind), c))
	}
	flows := []flow.Flow{
		entry(table, priorityFromRouter, with(network, flow.EthSrc(router.MAC)), flow.SetEthSrc(host), flow.Goto(afterProcess(roleOf(router.Segment)))),
		entry(table, priorityToRouter, with(network, flow.EthDst(router.MAC))),
	}
	for _, ip := range router.FixedIPs {
		if ip.Addr.Is4() {
			flows = append(flows, entry(table, priorityLocalOnly, with(network, flow.ARP(), flow.ARPTPA(ip.Addr))))
		} else {
			flows = append(flows, icmp(neighbourSolicitation, flow.NDTarget(ip.Addr)))
		}
	}
	if hasFamily(router.Port, true) {
		flows = append(flows, icmp(routerAdvertisement, flow.EthSrc(router.MAC)), icmp(neighbourSolicitation, flow.NDTarget(pipeline.LinkLocal(router.MAC))))
	}
	return flows
}

func hasFamily(p resource.Port, ipv6 bool) bool {
	return slices.ContainsFunc(p.FixedIPs, func(ip resource.FixedIP) bool { return ip.Addr.Is6() == ipv6 })
}
