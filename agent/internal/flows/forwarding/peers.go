package forwarding

import (
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// peersPerFlow is what a flow has room for, over IPv6 too.
const peersPerFlow = 1500

// Tunnel is the one port of a type. Flows name the peer, so the switch has no port to visit for each.
type Tunnel struct {
	Type resource.NetworkType
	// Port is 0 until the switch has made it.
	Port    flow.OFPort
	LocalIP netip.Addr
	// Alone is true if the host has no other type.
	Alone bool
}

// FromTunnelPort lets what arrives by a port of some type on to the check of its sender.
func FromTunnelPort(t resource.NetworkType, port flow.OFPort) flow.Flow {
	return flow.Flow{
		Table: pipeline.Entry, Priority: priorityLink, Match: flow.Match{flow.InPort(port)},
		Actions: flow.Actions{pipeline.SelectType(t), flow.Goto(pipeline.KnownPeers)},
	}
}

// TunnelEntries returns the flows that take in all that is tunnelled to this host.
//
// In a hand-back the Python agent adds a port for each peer, which takes that peer's packets at once and gets its flow only
// later. So a packet is let in by any port. Its type is the host's only one, or else the one by which its sender was last heard.
func TunnelEntries(tunnels []Tunnel) []flow.Flow {
	var flows []flow.Flow
	for _, t := range tunnels {
		if t.Port != 0 {
			flows = append(flows, FromTunnelPort(t.Type, t.Port))
		}
	}
	first := tunnels[0]
	var findType flow.Action = flow.Resubmit{Table: pipeline.HeardBy}
	if first.Alone {
		findType = pipeline.SelectType(first.Type)
	}
	nobody := netip.AddrFrom4([4]byte{255, 255, 255, 255})
	if first.LocalIP.Is6() {
		nobody = netip.IPv6LinkLocalAllNodes()
	}
	return append(flows,
		flow.Flow{Table: pipeline.Entry, Priority: priorityDefault, Match: flow.Match{flow.TunnelDst(first.LocalIP)}, Actions: flow.Actions{findType, flow.Goto(pipeline.KnownPeers)}},
		// The flow above ties with the table's default. The switch takes the one whose fields have the highest priority in any flow.
		flow.Flow{Table: pipeline.Entry, Priority: priorityLink, Match: flow.Match{flow.TunnelDst(nobody)}},
		flow.Flow{Table: pipeline.KnownPeers, Priority: priorityDefault})
}

// FromForeignPort keeps what arrives by someone else's tunnel port out of the networks.
func FromForeignPort(port flow.OFPort) flow.Flow {
	return flow.Flow{Table: pipeline.KnownPeers, Priority: priorityLink + 1, Match: flow.Match{flow.InPort(port)}}
}

// FromPeer admits what a peer sends. An output to IN_PORT then goes back to that peer.
func FromPeer(t Tunnel, peer netip.Addr) flow.Flow {
	return flow.Flow{
		Table: pipeline.KnownPeers, Priority: priorityLink, Match: flow.Match{pipeline.SelectedType(t.Type), flow.TunnelSrc(peer)},
		Actions: flow.Actions{flow.SetTunnelDst(peer), pipeline.SelectTunnelPort(t.Port), flow.Resubmit{Table: pipeline.InboundTable(t.Type)}},
	}
}

// RecoverPeers undoes FromPeer.
func RecoverPeers(installed []flow.Flow) (peers []pipeline.Peer) {
	for _, f := range installed {
		for _, kind := range []resource.NetworkType{resource.GRE, resource.VXLAN, resource.Geneve} {
			if ip := pipeline.TunnelDstOf(f.Actions); ip.IsValid() && slices.Contains(f.Actions, flow.Action(flow.Resubmit{Table: pipeline.InboundTable(kind)})) {
				peers = append(peers, pipeline.Peer{Type: kind, IP: ip})
			}
		}
	}
	return peers
}

// ToPeer returns the flow through which extensions send to a peer, even what has come from another.
func ToPeer(t Tunnel, peer netip.Addr) flow.Flow {
	forgetInPort := flow.Load(0, flow.FieldInPort16.All())
	return flow.Flow{
		Table: pipeline.ToPeer, Priority: priorityLink, Match: pipeline.SelectedPeer(pipeline.Peer{Type: t.Type, IP: peer}),
		Actions: append(flow.Actions{forgetInPort}, t.outputs(peer)...),
	}
}

// ToAllPeers returns the flows by which extensions, and all networks of a full mesh, flood.
func ToAllPeers(t Tunnel, peers []netip.Addr) []flow.Flow {
	return t.flood(flow.Flow{Table: pipeline.ToAllPeers, Priority: priorityLink, Match: flow.Match{pipeline.SelectedType(t.Type)}}, 0, peers)
}

func (t Tunnel) outputs(peers ...netip.Addr) flow.Actions {
	actions := make(flow.Actions, 0, 2*len(peers))
	for _, peer := range peers {
		actions = append(actions, flow.SetTunnelDst(peer), flow.Output{Port: t.Port})
	}
	return actions
}

// flood adds the outputs to a flow, and returns it with the further flows that a long list takes. Each goes to the next
// before it outputs, as the switch makes no lookup once a packet has 64 KiB of datapath actions.
func (t Tunnel) flood(f flow.Flow, vlan flow.VLAN, peers []netip.Addr) (flows []flow.Flow) {
	for part := uint32(1); len(peers) > peersPerFlow; part++ {
		next := uint32(vlan)<<partBits | part
		f.Actions = slices.Concat(f.Actions, flow.Actions{pipeline.SelectType(t.Type), flow.SetReg(regFloodPart, next), flow.Resubmit{Table: pipeline.FloodMore}}, t.outputs(peers[:peersPerFlow]...))
		flows = append(flows, f)
		f = flow.Flow{Table: pipeline.FloodMore, Priority: priorityLink, Match: flow.Match{pipeline.SelectedType(t.Type), flow.Reg(regFloodPart, next)}}
		peers = peers[peersPerFlow:]
	}
	f.Actions = append(f.Actions, t.outputs(peers...)...)
	return append(flows, f)
}

// regFloodPart names a flow of FloodMore: by the local VLAN, which is 0 for the mesh, and the number of the part.
const regFloodPart, partBits = 7, 8
