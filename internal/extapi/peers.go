package extapi

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// OtherHosts is what the agent knows of the hosts that its tunnels lead to.
type OtherHosts interface {
	Peers() []pipeline.Peer
	Remotes(networkID string) source.Remotes
}

// TablesOn returns the further tables that an extension has on a bridge.
func (a Allocation) TablesOn(role pipeline.Role) []flow.Table {
	switch role {
	case pipeline.Integration:
		return a.Tables
	case pipeline.Tunnel:
		return a.TunnelTables
	default:
		return nil
	}
}
