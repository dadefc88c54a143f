package stages

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// The bits of pipeline.RegStages on the tunnel bridge, where the registers start afresh.
const (
	toTunnelsDone   = 1 << 0
	fromTunnelsDone = 1 << 1
)

// TunnelFlows returns the flows of the tunnel bridge.
func (c Chains) TunnelFlows() []flow.Flow {
	var flows flowList
	if hooks := c[pipeline.StageToTunnels]; len(hooks) > 0 {
		flows.add(pipeline.FromIntegration, priorityEntry, state(0, toTunnelsDone), set(toTunnelsDone, toTunnelsDone), to(hooks[0].Table))
		flows.link(hooks, to(pipeline.FromIntegration))
	}
	if hooks := c[pipeline.StageFromTunnels]; len(hooks) > 0 {
		for _, table := range []flow.Table{pipeline.FromGRE, pipeline.FromVXLAN, pipeline.FromGeneve} {
			flows.detour(table, priorityEntry, fromTunnelsDone, hooks[0])
		}
		flows.link(hooks, to(pipeline.StageReturn))
	}
	return flows
}
