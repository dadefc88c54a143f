// Package stages makes the flows that lead packets through the extensions' hooks and back.
//
// A stage is a detour: one flow, above the pipeline's own in some table, takes the packets that have not
// been through the stage yet, and the last hook sends them back to that table. So the pipeline's flows are
// the same with extensions as without, and a host with no hooks has none of these flows.
package stages

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// The bits of pipeline.RegStages.
const (
	entered     = 1 << 0
	ingressDone = 1 << 1
	// The table to return to after the ingress stage is in the second byte.
	returnShift = 8
	returnBits  = 0xff << returnShift

	priorityEntry = 200
)

// ingressPoints are the points that a packet has left all filters behind at, each just above the flows that
// switch or output it.
var ingressPoints = []struct {
	table    flow.Table
	priority uint16
}{{pipeline.Transient, 5}, {pipeline.FirewallOutput, 25}, {pipeline.Delivery, 10}}

// Chains holds the hooks of each stage, in order.
type Chains map[string][]pipeline.Hook

// OnPath reports whether any hook stands in the way of packets, as opposed to watching them.
func (c Chains) OnPath() bool { return len(c[pipeline.StageEgress])+len(c[pipeline.StageIngress]) > 0 }

// Flows returns the flows that depend on no port.
func (c Chains) Flows() []flow.Flow {
	var flows []flow.Flow
	add := func(table flow.Table, priority uint16, match flow.Match, actions ...flow.Action) {
		flows = append(flows, flow.Flow{Table: table, Priority: priority, Match: match, Actions: actions})
	}
	link := func(stage string, end ...flow.Action) {
		for i, hook := range c[stage] {
			add(hook.Table, 0, nil, to(hook.Next))
			if i+1 < len(c[stage]) {
				add(hook.Next, 0, nil, to(c[stage][i+1].Table))
			} else {
				add(hook.Next, 0, nil, end...)
			}
		}
	}

	if c.OnPath() {
		vlan := flow.Move{Src: flow.FieldVLANTCI.Bits(0, 11), Dst: flow.RegField(pipeline.RegNetwork).Bits(0, 11)}
		add(pipeline.Transient, priorityEntry, state(0, entered), set(entered, entered), to(pipeline.StageEntry))
		add(pipeline.StageEntry, 1, flow.Match{flow.AnyVLAN()}, vlan, to(pipeline.Transient))
		add(pipeline.StageEntry, 0, nil, to(pipeline.Transient))
		link(pipeline.StageEgress, to(pipeline.Transient))
	}
	if hooks := c[pipeline.StageIngress]; len(hooks) > 0 {
		for _, point := range ingressPoints {
			back := uint32(point.table) << returnShift
			add(point.table, point.priority, state(0, ingressDone), set(back|ingressDone, returnBits|ingressDone), to(hooks[0].Table))
			add(pipeline.StageReturn, 1, state(back, returnBits), to(point.table))
		}
		link(pipeline.StageIngress, to(pipeline.StageReturn))
	}
	for stage, table := range map[string]flow.Table{
		pipeline.StageAccepted: pipeline.FirewallAccepted, pipeline.StageDropped: pipeline.FirewallDropped,
	} {
		// A copy, so that nothing that an observer does can change the packet's fate.
		if hooks := c[stage]; len(hooks) > 0 {
			add(table, 1, nil, flow.Clone{Actions: flow.Actions{to(hooks[0].Table)}})
			link(stage)
		}
	}
	return flows
}

// PortFlows returns the flows that bring what a port sends to the egress stage.
func (c Chains) PortFlows(p pipeline.Port) []flow.Flow {
	if !c.OnPath() {
		return nil
	}
	next := pipeline.Transient
	if hooks := c[pipeline.StageEgress]; len(hooks) > 0 {
		next = hooks[0].Table
	}
	return []flow.Flow{{
		Table: pipeline.StageEntry, Priority: 2, Match: flow.Match{flow.InPort(p.OFPort)},
		Actions: flow.Actions{flow.SetReg(pipeline.RegNetwork, uint32(p.LocalVLAN)), to(next)},
	}}
}

func to(t flow.Table) flow.Action { return flow.Resubmit{Table: t} }

func state(value, mask uint32) flow.Match {
	return flow.Match{flow.Reg(pipeline.RegStages, value).Masked(uint64(mask))}
}

func set(value, mask uint32) flow.Action {
	return flow.SetField{Field: flow.RegField(pipeline.RegStages), Value: flow.Uint(uint64(value)), Mask: flow.Uint(uint64(mask))}
}
