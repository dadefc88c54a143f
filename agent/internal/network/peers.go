package network

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// peersScope has the cookie of the base flows, by which the Python agent finds it.
var peersScope = cookie.Scope{Part: "all peers", HostCookie: true}

// writeList plans the flows that flood to all hosts, if a mesh or an extension needs them, and then tells the extensions which those are.
func (ts *tunnels) writeList(w *reconcile.Writes) {
	agent := ts.opts.Config.Agent
	if agent.L2Population && ts.opts.OnPeers == nil {
		return
	}
	peers := ts.peers()
	var flows []flow.Flow
	for _, kind := range agent.TunnelTypes {
		if port := ts.opts.Bridges.Tunnel(kind); port.Port != 0 {
			flows = append(flows, forwarding.ToAllPeers(port, addressesOf(peers, kind))...)
		}
	}
	edit := func(c *flowmgr.Change) error { return c.Set(ts.opts.Bridges.Owners.Forwarding, peersScope, flows) }
	w.Flows(ts.brTun.Bridge, edit, func(err error) {
		ts.opts.Tasks.FlowsDone("ways to other hosts", err, func() { ts.listDirty = true })
		if ts.opts.OnPeers != nil {
			ts.opts.OnPeers(peers)
		}
	})
}

// peers lists those that are let in, sorted.
func (ts *tunnels) peers() (peers []pipeline.Peer) {
	for p, t := range ts.byPeer {
		if t.open {
			peers = append(peers, p)
		}
	}
	slices.SortFunc(peers, func(a, b pipeline.Peer) int { return cmp.Or(a.IP.Compare(b.IP), cmp.Compare(a.Type, b.Type)) })
	return peers
}

func addressesOf(peers []pipeline.Peer, kind resource.NetworkType) (addresses []netip.Addr) {
	for _, p := range peers {
		if p.Type == kind {
			addresses = append(addresses, p.IP)
		}
	}
	return addresses
}
