package extensions

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Network returns the segment that p is on.
func (p Port) Network() Network {
	return Network{Network: p.Related.Network, Segment: p.Segment, LocalVLAN: p.LocalVLAN}
}

// Leaving matches, in ToTunnels, the frames of n.
func (n Network) Leaving() flow.Condition { return flow.VLANID(n.LocalVLAN) }

// Arriving matches, in FromTunnels, the frames of n.
func (n Network) Arriving() flow.Match {
	return flow.Match{OverTunnel(n.Segment.Type), flow.TunnelID(uint64(n.Segment.ID))}
}

// ToUplink returns the action, for the integration bridge, that sends a copy of an untagged frame out of the host on n,
// whatever the type of its segment. No local port gets it. It needs [Needs.BypassesFilters].
func (n Network) ToUplink() flow.Action {
	return afresh(flow.SetReg(pipeline.RegNetwork, uint32(n.LocalVLAN)), flow.Resubmit{Table: pipeline.Uplink})
}

// Forward returns the action, for the integration bridge, that puts a copy of an untagged frame on n as if a trusted
// port had sent it. The agent finds its receivers, here or on other hosts, and their groups judge it. It passes through
// Ingress, so a flow there must not forward it again. It needs [Needs.BypassesFilters].
func (n Network) Forward() flow.Action {
	return afresh(flow.PushVLAN{}, flow.SetVLAN(n.LocalVLAN), flow.Resubmit{Table: pipeline.Transient})
}

// KeepConnection returns the action, for Ingress, that has the firewall remember a packet's connection. The firewall does
// that as it sends the packet on, so a flow that sends it elsewhere needs this, or the answers are refused.
// It needs [Needs.BypassesFilters].
func KeepConnection() flow.Action { return flow.Resubmit{Table: pipeline.FirewallCommit} }

// afresh runs actions on a copy of the frame of which the agent knows nothing, not even its port.
func afresh(then ...flow.Action) flow.Action {
	const noPort = 0xffff
	actions := flow.Actions{flow.CTClear{}, flow.SetField{Field: flow.FieldInPort16, Value: flow.Uint(noPort)}}
	for register := pipeline.RegPort; register <= pipeline.RegStages; register++ {
		actions = append(actions, flow.SetReg(register, 0))
	}
	return flow.Clone{Actions: append(actions, then...)}
}
