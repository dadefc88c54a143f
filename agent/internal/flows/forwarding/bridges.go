// Package forwarding makes the flows that carry networks between the integration bridge, the physical
// bridges and the tunnels. Its functions are pure, and keep the keys of Neutron's flows wherever it has one.
//
// On the integration bridge, each network segment is a local VLAN within which package switching finds
// the receivers. The other bridges translate between that VLAN and the segment.
package forwarding

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	priorityDefault = 0
	// priorityLink admits what comes in by a patch or tunnel port.
	priorityLink = 1
	// priorityUnmapped drops what crosses between br-int and a physical bridge unless a network's flow,
	// just above, translates it. Local VLANs must never meet provider VLANs.
	priorityUnmapped = 2
	priorityInbound  = 3
	priorityOutbound = 4
	priorityDead     = 65535
)

func jump(table flow.Table, priority uint16, match flow.Match, next flow.Table) flow.Flow {
	return flow.Flow{Table: table, Priority: priority, Match: match, Actions: flow.Actions{flow.Goto(next)}}
}

// IntegrationBase returns br-int's flows that depend on no network. Unlike Neutron's, its entry table
// drops by default. The patch port to the tunnel bridge is 0 if there is none.
func IntegrationBase(toTunnel flow.OFPort, toPhysical []flow.OFPort) []flow.Flow {
	flows := []flow.Flow{
		{Table: pipeline.Entry, Priority: priorityDefault},
		{Table: pipeline.Entry, Priority: priorityDead, Match: flow.Match{flow.VLANID(pipeline.DeadVLAN)}},
		{Table: pipeline.Canary},
	}
	if toTunnel != 0 {
		flows = append(flows, pipeline.AdmitLink(toTunnel))
	}
	for _, port := range toPhysical {
		flows = append(flows, flow.Flow{Table: pipeline.Entry, Priority: priorityUnmapped, Match: flow.Match{flow.InPort(port)}})
	}
	return flows
}

// PhysicalBase returns a physical bridge's flows that depend on no network. Its patch port is 0 until
// the switch has made it.
func PhysicalBase(toIntegration flow.OFPort) []flow.Flow {
	flows := []flow.Flow{{Table: pipeline.Entry, Priority: priorityDefault, Actions: flow.Actions{flow.Normal()}}}
	if toIntegration != 0 {
		flows = append(flows, flow.Flow{Table: pipeline.Entry, Priority: priorityUnmapped, Match: flow.Match{flow.InPort(toIntegration)}})
	}
	return flows
}

// Network is a network segment on this host.
type Network struct {
	Segment   resource.Segment
	LocalVLAN flow.VLAN
}

// FromPhysical returns br-int's flow for a flat or VLAN network's frames that come in by a patch port.
func FromPhysical(n Network, patch flow.OFPort) flow.Flow {
	f := flow.Flow{
		Table: pipeline.Entry, Priority: priorityInbound,
		Match:   flow.Match{flow.InPort(patch), flow.VLANID(flow.VLAN(n.Segment.ID))},
		Actions: append(flow.Actions{flow.SetVLAN(n.LocalVLAN)}, pipeline.Enter(pipeline.Transient)...),
	}
	if n.Segment.Type == resource.Flat {
		f.Match[1], f.Actions = flow.NoVLAN(), append(flow.Actions{flow.PushVLAN{}}, f.Actions...)
	}
	return f
}

// ToPhysical returns a physical bridge's flow for the frames that a flat or VLAN network sends out. Its
// table is the entry table, unless distributed routers have their say first.
func ToPhysical(n Network, patch flow.OFPort, table flow.Table) flow.Flow {
	translate := flow.SetVLAN(flow.VLAN(n.Segment.ID))
	if n.Segment.Type == resource.Flat {
		translate = flow.PopVLAN{}
	}
	return flow.Flow{
		Table: table, Priority: priorityOutbound,
		Match:   flow.Match{flow.InPort(patch), flow.VLANID(n.LocalVLAN)},
		Actions: flow.Actions{translate, flow.Normal()},
	}
}

// TranslatingTables returns the tables in which a bridge turns segments into local VLANs or back.
func TranslatingTables(role pipeline.Role) []flow.Table {
	switch role {
	case pipeline.Tunnel:
		return slices.Concat(InboundTables, RemoteTables)
	case pipeline.Physical:
		return []flow.Table{pipeline.Entry, pipeline.ToProvider}
	default:
		return []flow.Table{pipeline.Entry}
	}
}

// LocalVLANs returns the local VLANs that a bridge's flows in TranslatingTables name.
func LocalVLANs(role pipeline.Role, flows []flow.Flow) []flow.VLAN {
	const vlanBits = 0xfff
	var vlans []flow.VLAN
	for _, f := range flows {
		// br-int matches provider VLANs, and a physical bridge sets them.
		if vlan, ok := f.Match.VLAN(); ok && role != pipeline.Integration {
			vlans = append(vlans, vlan)
		}
		for _, action := range f.Actions {
			if set, ok := action.(flow.SetField); ok && set.Field == flow.FieldVLANID && role != pipeline.Physical {
				vlans = append(vlans, flow.VLAN(set.Value.Lo&vlanBits))
			}
		}
	}
	return vlans
}
