package forwarding

import (
	"net/netip"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Remotes is where a network's frames go when they leave by tunnel.
type Remotes struct {
	// Flood is in ascending order.
	Flood []flow.OFPort
	// Unicast gives the tunnel port behind which a MAC address lives.
	Unicast map[resource.MAC]flow.OFPort
	// ARP gives the answers of the ARP responder. Addresses other than IPv4 are passed over.
	ARP map[netip.Addr]resource.MAC
}

// NewRemotes returns empty Remotes that are ready to be filled.
func NewRemotes() *Remotes {
	return &Remotes{Unicast: map[resource.MAC]flow.OFPort{}, ARP: map[netip.Addr]resource.MAC{}}
}

// ToTunnels returns the flows that send a network's frames to other hosts, in no particular order.
func ToTunnels(n Network, r *Remotes) []flow.Flow {
	vlan := flow.VLANID(n.LocalVLAN)
	flows := make([]flow.Flow, 0, 1+len(r.Unicast)+2*len(r.ARP))
	if len(r.Flood) > 0 {
		flows = append(flows, flow.Flow{
			Table: pipeline.Flood, Priority: priorityNetwork, Match: flow.Match{vlan}, Actions: encapsulate(n, r.Flood...),
		})
	}
	for mac, port := range r.Unicast {
		flows = append(flows, flow.Flow{
			Table: pipeline.Unicast, Priority: priorityFDB, Match: flow.Match{vlan, flow.EthDst(mac)}, Actions: encapsulate(n, port),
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

func encapsulate(n Network, ports ...flow.OFPort) flow.Actions {
	actions := append(make(flow.Actions, 0, 2+len(ports)), flow.PopVLAN{}, flow.SetTunnelID(uint64(n.Segment.ID)))
	for _, port := range ports {
		actions = append(actions, flow.Output{Port: port})
	}
	return actions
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
var RemoteTables = []flow.Table{pipeline.Unicast, pipeline.ARPResponder, pipeline.Flood}

// RecoverRemotes undoes ToTunnels, by local VLAN. It reads the Python agent's flows as well.
func RecoverRemotes(installed []flow.Flow) map[flow.VLAN]*Remotes {
	byVLAN := map[flow.VLAN]*Remotes{}
	for _, f := range installed {
		vlan, tagged := f.Match.VLAN()
		if !tagged {
			continue
		}
		if byVLAN[vlan] == nil {
			byVLAN[vlan] = NewRemotes()
		}
		r := byVLAN[vlan]
		dst, _, hasDst := f.Match.Lookup(flow.FieldEthDst)
		target, _, hasTarget := f.Match.Lookup(flow.FieldARPTPA)
		for _, action := range f.Actions {
			switch a := action.(type) {
			case flow.Output:
				if f.Table == pipeline.Flood {
					r.Flood = append(r.Flood, a.Port)
				} else if f.Table == pipeline.Unicast && f.Priority == priorityFDB && hasDst {
					r.Unicast[dst.MAC()] = a.Port
				}
			case flow.SetField:
				if f.Table == pipeline.ARPResponder && a.Field == flow.FieldARPSHA && hasTarget {
					r.ARP[target.IPv4()] = a.Value.MAC()
				}
			}
		}
	}
	return byVLAN
}
