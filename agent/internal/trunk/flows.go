package trunk

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const (
	// priorityDefault is above the switch's own NORMAL flow, which stays: no other agent would put it back if
	// our flows were removed by their cookies.
	priorityDefault = 1
	prioritySubport = 10
	priorityRefused = 20

	typeCustomerTag = 0x8100
	typeServiceTag  = 0x88a8
)

// flows returns a trunk bridge's flows by scope.
//
// The Python agent neither writes nor removes flows here, so these outlast a hand-back and must be right for
// whichever subports it plugs later. Hence none names a port number or drops a VLAN that a subport could have:
// NORMAL and the ports' tags do the switching, as they do on a bridge that has just lost its flows.
func flows(links []link) map[cookie.Scope][]flow.Flow {
	normal := flow.Actions{flow.Normal()}
	all := map[cookie.Scope][]flow.Flow{{}: {
		{Priority: priorityDefault, Actions: normal},
		// The host has no part in a trunk.
		{Priority: priorityRefused, Match: flow.Match{flow.InPort(flow.PortLocal)}},
		{Priority: priorityRefused, Match: flow.Match{flow.VLANID(pipeline.DeadVLAN)}},
		// The switch sees a second tag as the frame's type. It would be the only tag once the first is removed.
		{Priority: priorityRefused, Match: flow.Match{flow.EthType(typeCustomerTag)}},
		{Priority: priorityRefused, Match: flow.Match{flow.EthType(typeServiceTag)}},
	}}
	for _, l := range links {
		if l.vlan != 0 {
			// This shows an operator the subport's VLAN, and counts what the guest sends on it.
			all[pipeline.PortScope(l.portID)] = []flow.Flow{
				{Priority: prioritySubport, Match: flow.Match{flow.VLANID(l.vlan)}, Actions: normal},
			}
		}
	}
	return all
}
