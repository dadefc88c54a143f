package dvr

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// Those of the entry table, for frames from other hosts that concern a router here.
	priorityToHost    = 6
	priorityARPToHost = 7
	priorityStray     = 8

	// These two are above the Python agent's flow, which in a hand-back would lead a provider
	// network's frames past a filter that is not written yet.
	priorityAsItIs  = 21
	priorityRestore = 22
)

// arrival is how a network's frames come to br-int from other hosts.
type arrival struct {
	table flow.Table
	match flow.Match
	// localise gives them the local VLAN.
	localise flow.Actions
}

func arrivalOf(p pipeline.Port, patch flow.OFPort) arrival {
	a := arrival{table: routedTable(roleOf(p.Segment))}
	tag := flow.VLANID(p.LocalVLAN)
	switch p.Segment.Type {
	case resource.VLAN:
		tag, a.localise = flow.VLANID(flow.VLAN(p.Segment.ID)), flow.Actions{flow.SetVLAN(p.LocalVLAN)}
	case resource.Flat:
		tag, a.localise = flow.NoVLAN(), flow.Actions{flow.PushVLAN{}, flow.SetVLAN(p.LocalVLAN)}
	}
	// The patch port counts, as two physical networks may have the same VLAN id.
	a.match = flow.Match{flow.InPort(patch), tag}
	return a
}

// admit returns the actions that change a frame and pass it to the filters. Its source is not learned.
func (a arrival) admit(changes ...flow.Action) flow.Actions {
	return append(append(changes, a.localise...), flow.Goto(pipeline.Transient))
}

// routerPlan is all that a router interface's flows on br-int are made from.
type routerPlan struct {
	pipeline.Port
	arrival
	host resource.MAC
	// first4 and first6 are true if it is the network's router for answers that name no other.
	first4, first6 bool
}

// flows gives back to the router the answers to what it sent under the host's DVR MAC.
func (r routerPlan) flows() []flow.Flow {
	toHost, restore := with(r.match, flow.EthDst(r.host)), r.admit(flow.SetEthDst(r.MAC))
	flows := []flow.Flow{
		entry(pipeline.Entry, priorityARPToHost, with(toHost, flow.ARP(), flow.ARPTHA(r.MAC)), restore...),
		// The Python agent lets the router's own address out while it starts. Nothing must be learned from that.
		entry(pipeline.Entry, priorityStray, with(r.match, flow.EthSrc(r.MAC)), flow.Goto(r.table)),
	}
	if r.first4 {
		flows = append(flows, entry(pipeline.Entry, priorityToHost, with(toHost, flow.IPv4()), restore...))
	}
	if r.first6 {
		flows = append(flows, entry(pipeline.Entry, priorityToHost, with(toHost, flow.IPv6()), restore...))
	}
	return flows
}

// receiver is a MAC address on this host that other hosts' routers send to.
type receiver struct {
	arrival
	mac resource.MAC
	// gateway4 and gateway6 become the source. Each is zero if that router is not on this host.
	gateway4, gateway6 resource.MAC
	// routerless is true if it takes routed frames even then.
	routerless bool
}

func (s receiver) flows() []flow.Flow {
	var flows []flow.Flow
	to := with(s.match, flow.EthDst(s.mac))
	// A family waits for its own router: the guest's answer would otherwise leave for another host's.
	restore := func(family flow.Condition, gateway resource.MAC) {
		if gateway != (resource.MAC{}) {
			flows = append(flows, entry(s.table, priorityRestore, with(to, family), s.admit(flow.SetEthSrc(gateway))...))
		}
	}
	restore(flow.IPv4(), s.gateway4)
	restore(flow.IPv6(), s.gateway6)
	if s.routerless {
		flows = append(flows, entry(s.table, priorityAsItIs, to, s.admit()...))
	}
	return flows
}
