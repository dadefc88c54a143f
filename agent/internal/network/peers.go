package network

import (
	"cmp"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// peersScope has the cookie of the base flows, by which the Python agent finds it.
var peersScope = cookie.Scope{Part: "all peers", HostCookie: true}

// writePeers plans the flows through which extensions reach all hosts, and then tells them which those are.
func (ts *tunnels) writePeers(w *reconcile.Writes) {
	var flows []flow.Flow
	for _, kind := range ts.opts.Config.Agent.TunnelTypes {
		flows = append(flows, forwarding.ToAllPeers(kind, ts.meshPorts(kind)))
	}
	peers := ts.peers()
	edit := func(c *flowmgr.Change) error { return c.Set(ts.opts.Bridges.Owners.Forwarding, peersScope, flows) }
	w.Flows(ts.brTun.Bridge, edit, func(err error) {
		ts.opts.Tasks.FlowsDone("ways to other hosts", err, ts.invalidate)
		ts.opts.OnPeers(peers)
	})
}

func (ts *tunnels) peers() (peers []pipeline.Peer) {
	for _, t := range ts.byName {
		if t.usablePort() != 0 {
			peers = append(peers, t.peer())
		}
	}
	slices.SortFunc(peers, func(a, b pipeline.Peer) int { return cmp.Or(a.IP.Compare(b.IP), cmp.Compare(a.Type, b.Type)) })
	return peers
}

func (t *tunnel) peer() pipeline.Peer { return pipeline.Peer{Type: t.key.kind, IP: t.key.remote} }
