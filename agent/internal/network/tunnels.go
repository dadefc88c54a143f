package network

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// tunnel is the way to a peer that is wanted, or that has flows.
type tunnel struct {
	peer pipeline.Peer
	// open is true while flows let the peer in, be they the last run's.
	open bool
	// meshed is true if the full mesh includes it, and users holds the networks that name it.
	meshed bool
	users  set.Set[*Network]
}

// tunnels keeps the peers that br-tun takes packets from, and floods to.
type tunnels struct {
	opts  Options
	brTun *topology.Bridge

	byPeer map[pipeline.Peer]*tunnel
	dirty  set.Set[*tunnel]
	// unused holds the tunnels that nothing names, but that stay while more may yet be heard.
	unused set.Set[*tunnel]
	// incomplete holds the networks whose remotes are still coming in.
	incomplete set.Set[*Network]

	// meshDirty means that the Source has news of peers, and listDirty that the flows which list them all have to follow.
	meshDirty, listDirty bool
	meshComplete         map[resource.NetworkType]bool
}

func newTunnels(opts Options) *tunnels {
	return &tunnels{
		opts: opts, brTun: opts.Bridges.Tun, byPeer: map[pipeline.Peer]*tunnel{}, listDirty: true,
		dirty: set.Of[*tunnel](), unused: set.Of[*tunnel](), incomplete: set.Of[*Network](), meshComplete: map[resource.NetworkType]bool{},
	}
}

// InvalidateMesh has the Source asked for the peers in the next Sync.
func (m *Manager) InvalidateMesh() { m.tunnels.meshDirty = true }

// IsPeer reports whether the host takes a type of tunnel from an address.
func (m *Manager) IsPeer(p pipeline.Peer) bool {
	t := m.tunnels.byPeer[p]
	return t != nil && t.open
}

func (ts *tunnels) invalidate() {
	ts.dirty.Add(slices.Collect(maps.Values(ts.byPeer))...)
	ts.listDirty = true
}

func (ts *tunnels) get(p pipeline.Peer) *tunnel {
	t := ts.byPeer[p]
	if t == nil {
		t = &tunnel{peer: p, users: set.Of[*Network]()}
		ts.byPeer[p] = t
	}
	return t
}

// inherit keeps a peer of the last run's until the Source has told all.
func (ts *tunnels) inherit(p pipeline.Peer) {
	t := ts.get(p)
	t.open = true
	ts.dirty.Add(t)
}

func (ts *tunnels) keepsMesh() bool { return !ts.opts.Config.Agent.L2Population || ts.opts.AllPeers }

// readMesh brings the full mesh in line with the Source.
func (ts *tunnels) readMesh() {
	if !ts.meshDirty || !ts.keepsMesh() {
		return
	}
	ts.meshDirty = false
	wanted := set.Of[*tunnel]()
	for _, kind := range ts.opts.Config.Agent.TunnelTypes {
		peers, complete := ts.opts.Source.Peers(kind)
		ts.meshComplete[kind] = complete
		for _, ip := range peers {
			if ts.reachable(ip) {
				wanted.Add(ts.get(pipeline.Peer{Type: kind, IP: ip}))
			}
		}
	}
	for _, t := range ts.byPeer {
		if t.meshed != wanted.Has(t) || ts.unused.Has(t) {
			t.meshed = wanted.Has(t)
			ts.dirty.Add(t)
		}
	}
}

// reachable reports whether a tunnel from local_ip can lead to remote.
func (ts *tunnels) reachable(remote netip.Addr) bool {
	local := ts.opts.Config.OVS.LocalIP
	return remote.IsValid() && remote != local && remote.Is4() == local.Is4()
}

// use replaces the set of tunnels that a network names.
func (ts *tunnels) use(n *Network, needed set.Set[*tunnel], complete bool) {
	for t := range n.tunnels {
		if needed.Has(t) {
			continue
		}
		delete(t.users, n)
		if len(t.users) == 0 {
			ts.dirty.Add(t)
		}
	}
	for t := range needed {
		if len(t.users) == 0 {
			ts.dirty.Add(t)
		}
		t.users.Add(n)
	}
	n.tunnels = needed
	delete(ts.incomplete, n)
	if !complete {
		ts.incomplete.Add(n)
	}
}

// sync lets in the peers that are wanted, and shuts the others out once that is certain. It returns the types that have lost one.
func (ts *tunnels) sync(w *reconcile.Writes) (shrunk set.Set[resource.NetworkType]) {
	if ts.opts.Config.Agent.L2Population && len(ts.incomplete) == 0 {
		maps.Copy(ts.dirty, ts.unused.Take())
	}
	shrunk = set.Of[resource.NetworkType]()
	for t := range ts.dirty.Take() {
		stays := ts.decide(t)
		if stays != t.open {
			t.open = stays
			ts.listDirty = true
			ts.opts.OnTunnel(t.peer, stays)
			if !stays {
				shrunk.Add(t.peer.Type)
			}
		}
		ts.write(w, t)
		if !stays && len(t.users) == 0 {
			delete(ts.byPeer, t.peer)
		}
	}
	if ts.listDirty {
		ts.listDirty = false
		ts.writeList(w)
	}
	return shrunk
}

// decide works out whether a tunnel stays.
func (ts *tunnels) decide(t *tunnel) (stays bool) {
	certain := len(ts.incomplete) == 0 && (ts.meshComplete[t.peer.Type] || !ts.keepsMesh())
	possible := slices.Contains(ts.opts.Config.Agent.TunnelTypes, t.peer.Type) && ts.reachable(t.peer.IP)
	wanted := t.meshed || len(t.users) > 0
	stays = possible && (wanted || t.open && !certain)
	delete(ts.unused, t)
	if stays && !wanted {
		ts.unused.Add(t)
	}
	return stays
}

// write plans the flow that admits what a peer sends, and the one through which extensions send to it.
func (ts *tunnels) write(w *reconcile.Writes, t *tunnel) {
	var flows []flow.Flow
	port := ts.opts.Bridges.Tunnel(t.peer.Type)
	if t.open {
		flows = append(flows, forwarding.FromPeer(port, t.peer.IP))
	}
	if t.open && port.Port != 0 && ts.opts.OnPeers != nil {
		flows = append(flows, forwarding.ToPeer(port, t.peer.IP))
	}
	// The Python agent finds these by the cookie of the base flows.
	scope := cookie.Scope{Kind: cookie.Named, ID: "tunnel " + t.peer.String(), HostCookie: true}
	edit := func(c *flowmgr.Change) error { return c.Set(ts.opts.Bridges.Owners.Forwarding, scope, flows) }
	w.Flows(ts.brTun.Bridge, edit, func(err error) {
		ts.opts.Tasks.FlowsDone(scope.ID, err, func() { ts.dirty.Add(ts.get(t.peer)) })
	})
}
