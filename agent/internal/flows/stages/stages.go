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

type flowList []flow.Flow

func (l *flowList) add(table flow.Table, priority uint16, match flow.Match, actions ...flow.Action) {
	*l = append(*l, flow.Flow{Table: table, Priority: priority, Match: match, Actions: actions})
}

// link leads from each hook to the next, and from the last to end.
func (l *flowList) link(hooks []pipeline.Hook, end ...flow.Action) {
	for i, hook := range hooks {
		l.add(hook.Table, 0, nil, to(hook.Next))
		if i+1 < len(hooks) {
			l.add(hook.Next, 0, nil, to(hooks[i+1].Table))
		} else {
			l.add(hook.Next, 0, nil, end...)
		}
	}
}

// detour leads from a table to a stage's first hook, once, and back from pipeline.StageReturn.
func (l *flowList) detour(from flow.Table, priority uint16, done uint32, first pipeline.Hook) {
	l.add(from, priority, state(0, done), set(pipeline.ReturnValue(from)|done, pipeline.ReturnBits|done), to(first.Table))
	l.add(pipeline.StageReturn, 1, flow.Match{pipeline.ReturnsTo(from)}, to(from))
}

// Flows returns the flows of the integration bridge that depend on no port.
func (c Chains) Flows() []flow.Flow {
	var flows flowList
	if c.OnPath() {
		vlan := flow.Move{Src: flow.FieldVLANTCI.Bits(0, 11), Dst: flow.RegField(pipeline.RegNetwork).Bits(0, 11)}
		flows.add(pipeline.Transient, priorityEntry, state(0, entered), set(entered, entered), to(pipeline.StageEntry))
		flows.add(pipeline.StageEntry, 1, flow.Match{flow.AnyVLAN()}, vlan, to(pipeline.Transient))
		flows.add(pipeline.StageEntry, 0, nil, to(pipeline.Transient))
		flows.link(c[pipeline.StageEgress], to(pipeline.Transient))
	}
	if hooks := c[pipeline.StageIngress]; len(hooks) > 0 {
		for _, point := range ingressPoints {
			flows.detour(point.table, point.priority, ingressDone, hooks[0])
		}
		flows.link(hooks, to(pipeline.StageReturn))
	}
	for stage, table := range map[string]flow.Table{
		pipeline.StageAccepted: pipeline.FirewallAccepted, pipeline.StageDropped: pipeline.FirewallDropped,
	} {
		// A copy, so that nothing that an observer does can change the packet's fate.
		if hooks := c[stage]; len(hooks) > 0 {
			flows.add(table, 1, nil, flow.Clone{Actions: flow.Actions{to(hooks[0].Table)}})
			flows.link(hooks)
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
