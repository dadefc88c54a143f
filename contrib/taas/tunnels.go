package taas

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Between hosts, a copy has its service's number as the tunnel's key, and one of these as a VLAN tag. The sender
// floods its copies until the service's host has sent one back, and then sends to that host for a while.
const (
	tagDirect flow.VLAN = iota
	tagFlooded
	tagFound

	foundSeconds = 60
)

// tagged matches a tag, even that of VLAN 0. A network's own frames have none in a tunnel, so a network with a
// service's number as its VNI is not taken for that service.
func tagged(tag flow.VLAN) flow.Condition {
	const present, idBits = 0x1000, 0xfff
	return flow.VLANTCI(present | uint16(tag)).Masked(present | idBits)
}

func (e *extension) tunnelFlows() []bridge.Flow {
	hook, tables := e.api.Hook(extensions.FromTunnels), e.api.TunnelTables()
	found, flood := tables[0], tables[1]
	flows := flow.List{
		{Priority: priority, Match: flow.Match{flow.InPort(e.links.tunToTap)}, Actions: flow.Actions{flow.Resubmit{Table: found}}},
		{Table: found, Actions: flow.Actions{flow.Resubmit{Table: flood}}},
	}
	// Copies that are for another host must not reach a network.
	for _, tag := range []flow.VLAN{tagDirect, tagFlooded, tagFound} {
		flows = append(flows, flow.Flow{Table: hook.Table, Priority: 1, Match: flow.Match{tagged(tag)}})
	}

	for _, s := range e.taps.Services {
		key := flow.TunnelID(uint64(s.Number))
		deliver := flow.Actions{flow.SetVLAN(s.Number), flow.Output{Port: e.links.tunToTap}}
		answer := flow.Actions{flow.SetVLAN(tagFound), flow.Output{Port: flow.PortIn}}
		flows = append(flows,
			flow.Flow{Table: hook.Table, Priority: 2, Match: flow.Match{key, tagged(tagDirect)}, Actions: deliver},
			flow.Flow{Table: hook.Table, Priority: 2, Match: flow.Match{key, tagged(tagFlooded)}, Actions: slices.Concat(answer, deliver)})
	}

	var all []bridge.Flow
	sent := map[flow.VLAN]bool{}
	for _, f := range e.taps.Flows {
		if sent[f.Number] || e.hasService(f.Number) {
			continue
		}
		sent[f.Number] = true
		flows = append(flows, flow.Flow{
			Table: flood, Priority: 1, Match: flow.Match{flow.VLANID(f.Number)},
			Actions: flow.Actions{flow.SetVLAN(tagFlooded), extensions.SendToAll(e.tunnelType(), uint32(f.Number))},
		})
		all = append(all, flow.Text(fmt.Sprintf("table=%d,priority=2,tun_id=%d,dl_vlan=%d,actions=learn(table=%d,priority=1,hard_timeout=%d,"+
			"vlan_tci[0..11]=%[2]d,load:%[6]d->vlan_tci[0..11],load:%[2]d->tun_id[],output:in_port[])",
			hook.Table, f.Number, tagFound, found, foundSeconds, tagDirect)))
	}
	return append(all, flows)
}

// tunnelType picks one, so that a service gets each copy once.
func (e *extension) tunnelType() resource.NetworkType {
	types := e.api.Host().TunnelTypes
	if slices.Contains(types, resource.VXLAN) {
		return resource.VXLAN
	}
	return types[0]
}
