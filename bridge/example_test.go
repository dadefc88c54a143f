package bridge_test

import (
	"context"
	"errors"
	"log"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
)

// An extension gets its bridge from its API object, and the context from a callback.
var (
	br          *bridge.Bridge
	callbackCtx context.Context
)

// Typed flows and text may be mixed. A flow that is left out of the next call is removed.
func ExampleBridge_SetFlows() {
	err := br.SetFlows(callbackCtx, bridge.NamedScope("quiet"),
		flow.Flow{Table: 200, Priority: 1, Match: flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(5353)}},
		flow.Text("table=200,priority=1,udp6,tp_dst=5353,actions=drop"))
	if refused, ok := errors.AsType[*bridge.FlowError](err); ok {
		log.Printf("nothing has changed, because of %s: %v", refused.Flow, refused.Err)
	}
}

// A meter's number follows from its port, so it is the same after a restart.
func ExampleBridge_SetMeters() {
	const ofport = 3
	scope, id := bridge.PortScope("web1"), br.ID(ofport)
	err := errors.Join(
		br.SetMeters(callbackCtx, scope, bridge.Meter{ID: id, Rate: 100, Packets: true}),
		br.SetFlows(callbackCtx, scope, flow.Flow{
			Table: 200, Priority: 1, Match: flow.Match{flow.InPort(ofport), flow.ARP()},
			Actions: flow.Actions{flow.Meter{ID: id}, flow.Resubmit{Table: 201}},
		}))
	if err != nil {
		log.Print(err)
	}
}
