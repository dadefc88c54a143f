package forwarding

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Remotes is where a network's frames go when they leave by tunnel.
type Remotes struct {
	// Flood is sorted. In a full Mesh, all peers get the network's floods instead.
	Flood []netip.Addr
	Mesh  bool
	// Unicast gives the peer that has a MAC address.
	Unicast map[resource.MAC]netip.Addr
	// ARP gives the answers of the ARP responder. Addresses other than IPv4 are passed over.
	ARP map[netip.Addr]resource.MAC
}

// NewRemotes returns empty Remotes that are ready to be filled.
func NewRemotes() *Remotes {
	return &Remotes{Unicast: map[resource.MAC]netip.Addr{}, ARP: map[netip.Addr]resource.MAC{}}
}

// ToTunnels returns the flows that send a network's frames to other hosts, in no particular order.
func ToTunnels(n Network, t Tunnel, r *Remotes) []flow.Flow {
	if t.Port == 0 {
		return nil
	}
	vlan := flow.VLANID(n.LocalVLAN)
	flows := make([]flow.Flow, 0, 1+len(r.Unicast)+2*len(r.ARP))
	flood := flow.Flow{Table: pipeline.Flood, Priority: priorityNetwork, Match: flow.Match{vlan}, Actions: encapsulate(n)}
	if r.Mesh {
		flood.Actions = append(flood.Actions, pipeline.SelectType(t.Type), toMesh)
		flows = append(flows, flood)
	} else if len(r.Flood) > 0 {
		flows = append(flows, t.flood(flood, n.LocalVLAN, r.Flood)...)
	}
	for mac, peer := range r.Unicast {
		flows = append(flows, flow.Flow{
			Table: pipeline.Unicast, Priority: priorityFDB, Match: flow.Match{vlan, flow.EthDst(mac)}, Actions: encapsulate(n, t.outputs(peer)...),
		})
	}
	for ip, mac := range r.ARP {
		if !ip.Is4() {
			continue
		}
		announcement := flow.Match{vlan, flow.ARP(), flow.ARPSPA(ip), flow.ARPTPA(ip)}
		flows = append(flows, jump(pipeline.ARPResponder, priorityAnnouncement, announcement, pipeline.Flood), flow.Flow{
			Table: pipeline.ARPResponder, Priority: priorityNetwork,
			Match: flow.Match{vlan, flow.ARP(), flow.ARPTPA(ip)}, Actions: answerARP(ip, mac),
		})
	}
	return flows
}

var toMesh flow.Action = flow.Resubmit{Table: pipeline.ToAllPeers}

func encapsulate(n Network, then ...flow.Action) flow.Actions {
	return append(flow.Actions{flow.PopVLAN{}, flow.SetTunnelID(uint64(n.Segment.ID))}, then...)
}

// answerARP turns a request into its reply and sends that back.
func answerARP(ip netip.Addr, mac resource.MAC) flow.Actions {
	return flow.Actions{
		flow.SetField{Field: flow.FieldARPOp, Value: flow.Uint(arpReply)},
		flow.Move{Src: flow.FieldARPSHA.All(), Dst: flow.FieldARPTHA.All()},
		flow.Move{Src: flow.FieldARPSPA.All(), Dst: flow.FieldARPTPA.All()},
		flow.SetField{Field: flow.FieldARPSHA, Value: flow.MACValue(mac)},
		flow.SetField{Field: flow.FieldARPSPA, Value: flow.AddrValue(ip)},
		flow.Move{Src: flow.FieldEthSrc.All(), Dst: flow.FieldEthDst.All()},
		flow.SetEthSrc(mac),
		flow.Output{Port: flow.PortIn},
	}
}

// RemoteTables are the tables that RecoverRemotes reads.
var RemoteTables = []flow.Table{pipeline.Unicast, pipeline.ARPResponder, pipeline.Flood, pipeline.FloodMore}

// RecoverRemotes undoes ToTunnels, by local VLAN. It also reads the flows of an agent that has a port for each peer,
// given the peers behind those ports.
func RecoverRemotes(installed []flow.Flow, endpoints map[flow.OFPort]netip.Addr) map[flow.VLAN]*Remotes {
	byVLAN := map[flow.VLAN]*Remotes{}
	for _, f := range installed {
		vlan, _ := f.Match.VLAN()
		if part, isPart := f.Match.Exact(flow.RegField(regFloodPart)); isPart {
			vlan = flow.VLAN(part >> partBits)
		}
		if vlan == 0 {
			continue
		}
		if byVLAN[vlan] == nil {
			byVLAN[vlan] = NewRemotes()
		}
		byVLAN[vlan].recover(f, endpoints)
	}
	for _, r := range byVLAN {
		slices.SortFunc(r.Flood, netip.Addr.Compare)
	}
	return byVLAN
}

func (r *Remotes) recover(f flow.Flow, endpoints map[flow.OFPort]netip.Addr) {
	dst, _, hasDst := f.Match.Lookup(flow.FieldEthDst)
	target, _, hasTarget := f.Match.Lookup(flow.FieldARPTPA)
	for i, action := range f.Actions {
		switch a := action.(type) {
		case flow.Resubmit:
			r.Mesh = r.Mesh || action == toMesh
		case flow.Output:
			switch peer := cmp.Or(pipeline.TunnelDstOf(f.Actions[max(i-1, 0):i]), endpoints[a.Port]); {
			case !peer.IsValid():
			case f.Table == pipeline.Flood || f.Table == pipeline.FloodMore:
				r.Flood = append(r.Flood, peer)
			case f.Table == pipeline.Unicast && f.Priority == priorityFDB && hasDst:
				r.Unicast[dst.MAC()] = peer
			}
		case flow.SetField:
			if f.Table == pipeline.ARPResponder && a.Field == flow.FieldARPSHA && hasTarget {
				r.ARP[target.IPv4()] = a.Value.MAC()
			}
		}
	}
}
