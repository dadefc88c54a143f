// Package switching makes the flows by which the integration bridge finds a frame's receivers.
//
// The agent knows every port's addresses, so it names the receivers and does not leave that to the switch's NORMAL
// action, whose flood reaches every interface that carries the VLAN. An interface hears nothing until a flow here names it.
//
//	unicast for a local port's MAC address    that port
//	other unicast                             where its address was last seen, or else the uplink and the ports that may have unknown addresses
//	broadcast and multicast                   the network's ports, and the uplink
//
// An allowed address pair gets a copy of the packets for its own addresses, and changes nothing else.
//
// The flows are pure functions. A Planner only remembers the ports, to say what a change alters. It does no I/O
// and belongs to one goroutine.
package switching

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// priorityEntry is above the Python agent's NORMAL flow, so in a hand-back these flows serve until it removes them.
	priorityEntry = 4
	// priorityOperator is above the firewall's flows for tagged frames, which trust the tag.
	priorityOperator = 95

	priorityDefault = 0
	// priorityDrop drops what a port's flows, just above, do not take.
	priorityDrop    = 5
	priorityNetwork = 10
	priorityPort    = 20
	priorityAddress = 30
	// priorityFirst is above whatever names a port or a network.
	priorityFirst = 100

	// The values of RegPort that name no port, after a look into pipeline.Learned.
	unknown   = 0
	elsewhere = 1 << 16

	protoIGMP = 2
)

// The ICMPv6 types of multicast listener discovery.
var listenerTypes = []uint8{130, 131, 132, 143}

// scope gives a scope the cookie of the base flows. The Python agent removes one cookie at a time, and must
// not leave half a switch in charge.
func scope(kind cookie.Kind, id, part string) cookie.Scope {
	return cookie.Scope{Kind: kind, ID: id, Part: part, HostCookie: true}
}

// BaseScope is the scope of Base.
var BaseScope = cookie.Scope{Part: "switching"}

func entry(t flow.Table, priority uint16, m flow.Match, actions ...flow.Action) flow.Flow {
	return flow.Flow{Table: t, Priority: priority, Match: m, Actions: actions}
}

func match(conditions ...flow.Condition) flow.Match { return conditions }

func with(m flow.Match, more ...flow.Condition) flow.Match { return slices.Concat(m, more) }

func to(t flow.Table) flow.Action { return flow.Resubmit{Table: t} }

func inNetwork(v flow.VLAN) flow.Condition { return flow.Reg(pipeline.RegNetwork, uint32(v)) }

func isPort(p flow.OFPort) flow.Condition { return flow.Reg(pipeline.RegPort, uint32(p)) }

func arrivedTagged() flow.Condition {
	return flow.Reg(pipeline.RegStages, pipeline.ArrivedTagged).Masked(pipeline.ArrivedTagged)
}

// forEachPort looks the frame up in a table once for each of the ports.
func forEachPort(table flow.Table, ports ...flow.OFPort) flow.Actions {
	actions := make(flow.Actions, 0, 2*len(ports))
	for _, port := range ports {
		actions = append(actions, flow.SetReg(pipeline.RegPort, uint32(port)), to(table))
	}
	return actions
}

// onward sends a frame to whoever is not one of its network's wired ports.
func onward() flow.Actions { return flow.Actions{to(pipeline.OperatorPorts), to(pipeline.Uplink)} }

// locate forwards unicast by what has been learned.
func locate() flow.Actions {
	return flow.Actions{flow.SetReg(pipeline.RegPort, unknown), to(pipeline.Learned), to(pipeline.Located)}
}

func vlanID() flow.Subfield { return flow.FieldVLANTCI.Bits(0, 11) }

func networkID() flow.Subfield { return flow.RegField(pipeline.RegNetwork).Bits(0, 11) }

// tagged runs actions on the frame with its local VLAN as its tag.
func tagged(actions ...flow.Action) flow.Actions {
	tag := flow.Actions{flow.PushVLAN{}, flow.Move{Src: networkID(), Dst: vlanID()}}
	return slices.Concat(tag, actions, flow.Actions{flow.PopVLAN{}})
}

// untag takes a tagged frame into the network of its tag.
func untag(then ...flow.Action) flow.Actions {
	mark := flow.SetField{
		Field: flow.RegField(pipeline.RegStages), Value: flow.Uint(pipeline.ArrivedTagged), Mask: flow.Uint(pipeline.ArrivedTagged),
	}
	return append(flow.Actions{flow.Move{Src: vlanID(), Dst: networkID()}, flow.PopVLAN{}, mark}, then...)
}

// Base returns the flows that depend on no port. links are the patch ports to the other bridges.
func (pl *Planner) Base(links []flow.OFPort) []flow.Flow {
	// No bridge forwards the frames of spanning tree, LACP, LLDP and their like.
	linkLocal := flow.EthDst(resource.MAC{0x01, 0x80, 0xc2}).Masked(0xffff_ffff_fff0)
	flows := []flow.Flow{
		entry(pipeline.Transient, priorityEntry, nil, to(pipeline.Arrival)),

		// A tag with only a priority counts as none.
		entry(pipeline.Arrival, priorityFirst, match(flow.VLANID(0)), flow.PopVLAN{}, to(pipeline.Arrival)),
		entry(pipeline.Arrival, priorityDefault, match(flow.AnyVLAN()), untag(to(pipeline.Switch))...),

		entry(pipeline.Switch, priorityFirst, match(linkLocal)),
		entry(pipeline.Switch, priorityDefault, match(flow.Unicast()), locate()...),
		entry(pipeline.Switch, priorityDefault, match(flow.Multicast()), to(pipeline.Members)),
		entry(pipeline.Members, priorityDefault, nil, onward()...),
		entry(pipeline.Located, priorityPort, match(isPort(elsewhere)), to(pipeline.Uplink)),
		entry(pipeline.Located, priorityDefault, nil, onward()...),
		entry(pipeline.Receive, priorityDefault, nil, flow.OutputField{Src: flow.RegField(pipeline.RegPort).Bits(0, 15)}),
		entry(pipeline.Uplink, priorityNetwork, match(inNetwork(0))),
	}
	// A VLAN that is no network's is the operator's, who may have flows for it on the other bridges.
	var outputs flow.Actions
	for _, link := range links {
		outputs = append(outputs, flow.Output{Port: link})
		flows = append(flows, entry(pipeline.Uplink, priorityFirst, match(flow.InPort(link))))
	}
	if len(outputs) > 0 {
		flows = append(flows, entry(pipeline.Uplink, priorityDefault, nil, tagged(outputs...)...))
	}
	if pl.opts.Snooping {
		flows = append(flows, snoopingFlows()...)
	}
	return flows
}

// snoopingFlows leaves to NORMAL the multicast that it has to see or can confine, and no other.
func snoopingFlows() []flow.Flow {
	const snooped, local, membership = 1, 2, 3
	v4, v6 := match(flow.Multicast(), flow.IPv4()), match(flow.Multicast(), flow.IPv6())
	group := func(prefix string) flow.Condition { return flow.IPDstNet(netip.MustParsePrefix(prefix)) }
	flows := []flow.Flow{
		entry(pipeline.Switch, snooped, with(v4, group("224.0.0.0/4")), to(pipeline.Snoop)),
		entry(pipeline.Switch, snooped, with(v6, group("ff00::/8")), to(pipeline.Snoop)),
		entry(pipeline.Switch, local, with(v4, group("224.0.0.0/24")), to(pipeline.Members)),
		entry(pipeline.Switch, local, with(v6, group("ff02::/16")), to(pipeline.Members)),
		entry(pipeline.Switch, membership, with(v4, flow.IPProto(protoIGMP), group("224.0.0.0/4")), to(pipeline.Snoop)),

		entry(pipeline.Snoop, priorityNetwork, match(arrivedTagged()), tagged(flow.Normal())...),
		entry(pipeline.Snoop, priorityDefault, nil, flow.Normal()),
	}
	for _, kind := range listenerTypes {
		flows = append(flows, entry(pipeline.Switch, membership, with(v6, flow.ICMPv6(), flow.ICMPv6Type(kind), group("ff00::/8")), to(pipeline.Snoop)))
	}
	return flows
}

// DropOutput returns a flow that keeps the last run's flows from sending anything to a port number.
func DropOutput(port flow.OFPort) flow.Flow {
	return entry(pipeline.Receive, priorityFirst, match(isPort(port)))
}
