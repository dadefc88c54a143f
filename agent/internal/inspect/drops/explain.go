package drops

import (
	"fmt"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

func (w *Watcher) explain(in packetIn) control.Drop {
	p := readPacket(in.frame)
	inPort, _ := in.metadata.InPort()
	port, direction := w.PortAt(int(inPort)), resource.Egress
	place := in.register(regPlace)
	table, priority := flow.Table(place>>16), uint16(place)
	owner := w.OwnerName(cookie.Owner(in.register(regOwner)))

	var reason string
	switch {
	case !pipeline.IsCoreOwner(owner):
		reason = fmt.Sprintf("extension %s drops it, by a flow of priority %d in table %d", owner, priority, table)
	case table == pipeline.FirewallDropped:
		flags := in.register(pipeline.RegFirewallFlags)
		table = flow.Table(flags >> pipeline.FirewallDroppedInShift)
		port = w.PortAt(int(in.register(pipeline.RegPort)))
		if flags&pipeline.FirewallToGuest != 0 {
			direction = resource.Ingress
		}
		state, _, _ := in.metadata.Lookup(flow.FieldCTState)
		if flags&pipeline.FirewallStateless != 0 {
			state = flow.Value{} // It is that of another port's filter.
		}
		reason = Refusal{Packet: p, Table: table, PortID: port.ID, Direction: direction, State: flow.ConnState(state.Lo)}.Reason(w.Source)
	case table == pipeline.ARPSpoof || table == pipeline.MACSpoof:
		reason = Refusal{Packet: p, Table: table, PortID: port.ID, Direction: direction}.Reason(w.Source)
	default:
		reason = switchingReason(table, port, p)
	}
	drop := control.Drop{Time: in.at, Port: port.ID, Packet: p.String(), Reason: reason, Owner: owner, Table: int(table), Length: len(in.frame)}
	if port.ID != "" {
		drop.Direction = string(direction)
	}
	return drop
}

func switchingReason(table flow.Table, from control.Port, p Packet) string {
	switch {
	case table == pipeline.RoutedFromTunnel || table == pipeline.RoutedFromPhysical:
		return "another host has routed it, but it is for no port that a router on this host serves"
	case table == pipeline.Entry && from.ID != "" && from.State != control.PortActive:
		return fmt.Sprintf("port %s is %s: %s", from.ID, from.State, from.Reason)
	case table == pipeline.Entry && from.ID == "":
		return "it is of no network that has a port on this host"
	case p.Tagged:
		return "a guest may send no VLAN tag, unless it has a trunk"
	}
	return "no bridge forwards it, as it is for the link alone"
}
