package taas

import (
	"slices"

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

func (e *extension) tunnelFlows() flow.List {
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
		flows = append(flows, flow.Flow{
			Table: hook.Table, Priority: 2, Match: flow.Match{flow.TunnelID(uint64(f.Number)), flow.VLANID(tagFound)},
			Actions: flow.Actions{e.learnService(f.Number, found)},
		})
	}
	return flows
}

// learnService has a service's copies go straight to the host that has answered for it.
func (e *extension) learnService(number flow.VLAN, table flow.Table) flow.Action {
	vlan := flow.FieldVLANTCI.Bits(0, 11)
	specs := []flow.LearnSpec{
		{Kind: flow.LearnMatch, Dst: vlan, Value: flow.Uint(uint64(number))},
		{Kind: flow.LearnLoad, Dst: vlan, Value: flow.Uint(uint64(tagDirect))},
		{Kind: flow.LearnLoad, Dst: flow.FieldTunnelID.All(), Value: flow.Uint(uint64(number))},
	}
	return flow.Learn{Table: table, Priority: 1, HardTimeout: foundSeconds, Specs: append(specs, e.api.LearnWayBack()...)}
}

// tunnelType picks one, so that a service gets each copy once.
func (e *extension) tunnelType() resource.NetworkType {
	types := e.api.Host().TunnelTypes
	if slices.Contains(types, resource.VXLAN) {
		return resource.VXLAN
	}
	return types[0]
}
