package forwarding

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// ToPeer returns the flow through which extensions send by one tunnel port.
func ToPeer(p pipeline.Peer, port flow.OFPort) flow.Flow {
	return flow.Flow{Table: pipeline.ToPeer, Priority: priorityLink, Match: pipeline.SelectedPeer(p), Actions: flow.Actions{flow.Output{Port: port}}}
}

// ToAllPeers returns the flow through which they send by all the tunnel ports of a type.
func ToAllPeers(t resource.NetworkType, ports []flow.OFPort) flow.Flow {
	f := flow.Flow{Table: pipeline.ToAllPeers, Priority: priorityLink, Match: flow.Match{pipeline.SelectedType(t)}}
	for _, port := range ports {
		f.Actions = append(f.Actions, flow.Output{Port: port})
	}
	return f
}
