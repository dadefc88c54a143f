package network

import (
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

func withoutLearning(f flow.Flow) flow.Flow {
	f.Actions = slices.DeleteFunc(slices.Clone(f.Actions), func(a flow.Action) bool {
		_, learns := a.(flow.Learn)
		return learns
	})
	return f
}

// learnedHolds reports whether a network that has just been set up can keep what it learned before. Those
// flows name a local VLAN and a tunnel id, and would lead into another network if either has changed.
func (m *Manager) learnedHolds(n *Network, inbound []flow.Flow) bool {
	return !slices.ContainsFunc(inbound, func(f flow.Flow) bool {
		f.Cookie = cookie.For(m.owner.ID, n.scope())
		return !m.lastRun.inbound.Has(withoutLearning(f).String())
	})
}

// unlearn removes the learned entries that r overtakes. They outrank the Source's, and would otherwise
// point the wrong way until they time out.
func (m *Manager) unlearn(c *flowmgr.Change, n *Network, r *forwarding.Remotes) error {
	old := n.written
	if old == nil {
		return nil
	}
	var left []resource.MAC
	for mac, peer := range old.Unicast {
		if r.Unicast[mac] != peer {
			left = append(left, mac)
		}
	}
	if len(left) > 0 {
		m.moved = append(m.moved, movedMACs{n, left, time.Now().Add(relearnTime)})
	}
	moved := slices.Clone(left)
	for mac := range r.Unicast {
		if _, known := old.Unicast[mac]; !known {
			moved = append(moved, mac)
		}
	}
	lostPeer := slices.ContainsFunc(old.Flood, func(peer netip.Addr) bool {
		_, stays := slices.BinarySearchFunc(r.Flood, peer, netip.Addr.Compare)
		return !stays
	})
	if lostPeer {
		return c.Unlearn(m.owner, n.scope(), pipeline.Unicast, nil)
	}
	if len(moved) == 0 {
		return nil
	}
	return m.unlearnMACs(c, n, moved)
}

// unlearnPeers has the networks forget where addresses are, when a peer of their type has gone.
func (m *Manager) unlearnPeers(w *reconcile.Writes, shrunk set.Set[resource.NetworkType]) {
	if len(shrunk) == 0 {
		return
	}
	for _, n := range m.byKey {
		if shrunk.Has(n.Key.Segment.Type) {
			w.Flows(m.opts.Bridges.Tun.Bridge, func(c *flowmgr.Change) error { return c.Unlearn(m.owner, n.scope(), pipeline.Unicast, nil) }, func(error) {})
		}
	}
}

// followTunnelPort has a network forget all that it has learned, if its tunnel port has a new number.
func (m *Manager) followTunnelPort(n *Network) {
	port := m.opts.Bridges.Tunnel(n.Key.Segment.Type).Port
	if n.tunnelPort != 0 && n.tunnelPort != port {
		n.learnedChecked = false
		m.moved = append(m.moved, movedMACs{network: n, due: time.Now().Add(relearnTime)})
	}
	n.tunnelPort = port
}

// relearnTime is twice the period at which the switch reads its datapath's counters by default.
const relearnTime = time.Second

// movedMACs lists addresses that have left a host, and that the switch may learn there once more: from frames
// under way, and from the counters of frames that it has already forwarded.
type movedMACs struct {
	network *Network
	// macs is empty for all.
	macs []resource.MAC
	due  time.Time
}

// unlearnAgain needs no timer of its own, as each poll makes a pass.
func (m *Manager) unlearnAgain(w *reconcile.Writes) {
	for len(m.moved) > 0 && time.Now().After(m.moved[0].due) {
		r := m.moved[0]
		m.moved = m.moved[1:]
		if m.byKey[r.network.Key] == r.network {
			w.Flows(m.opts.Bridges.Tun.Bridge, func(c *flowmgr.Change) error { return m.unlearnMACs(c, r.network, r.macs) }, func(error) {})
		}
	}
}

func (m *Manager) unlearnMACs(c *flowmgr.Change, n *Network, macs []resource.MAC) error {
	// Each delete makes the switch walk the network's flows, so past a few, one for all is cheaper.
	const few = 16
	if len(macs) == 0 || len(macs) > few {
		return c.Unlearn(m.owner, n.scope(), pipeline.Unicast, nil)
	}
	for _, mac := range macs {
		if err := c.Unlearn(m.owner, n.scope(), pipeline.Unicast, flow.Match{flow.EthDst(mac)}); err != nil {
			return err
		}
	}
	return nil
}
