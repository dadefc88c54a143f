package network

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// remotes is a tunnel network's presence on other hosts.
type remotes struct {
	// known is what the flows should say, and written what they last did.
	known, written *forwarding.Remotes
	// inherited is what the last run knew. It counts until the Source's table is complete.
	inherited *forwarding.Remotes
	tunnels   set.Set[*tunnel]
}

func (n *Network) remoteScope() cookie.Scope {
	s := n.scope()
	s.Part += ", other hosts"
	return s
}

func (n *Network) remotesTask() string { return "remotes of " + n.task() }

// InvalidateRemotes has the Source asked about a network's other hosts in the next Sync.
func (m *Manager) InvalidateRemotes(networkID string) { m.dirtyRemotes.Add(m.byID[networkID]...) }

// readRemotes asks the Source about a network, and claims the tunnels that its answer needs.
func (m *Manager) readRemotes(n *Network) {
	agent := m.opts.Config.Agent
	known := forwarding.NewRemotes()
	known.Mesh = !agent.L2Population
	n.known = known
	if n.Uplink != m.opts.Bridges.Tun || !agent.L2Population && !agent.ARPResponder {
		return
	}
	told := m.opts.Source.Remotes(n.Key.ID)
	flood := set.Of(told.Flood...)
	if told.Complete {
		n.inherited = nil
	} else if n.inherited != nil {
		flood.Add(n.inherited.Flood...)
		maps.Copy(known.Unicast, n.inherited.Unicast)
		maps.Copy(known.ARP, n.inherited.ARP)
	}
	for _, entry := range told.FDB {
		known.Unicast[entry.MAC] = entry.Endpoint
		if entry.IP.Is4() {
			known.ARP[entry.IP] = entry.MAC
		}
	}
	if !agent.ARPResponder {
		clear(known.ARP)
	}
	if known.Mesh {
		clear(known.Unicast)
		return
	}

	unreachable := func(endpoint netip.Addr) bool { return !m.tunnels.reachable(endpoint) }
	known.Flood = slices.DeleteFunc(slices.SortedFunc(maps.Keys(flood), netip.Addr.Compare), unreachable)
	maps.DeleteFunc(known.Unicast, func(_ resource.MAC, endpoint netip.Addr) bool { return unreachable(endpoint) })
	needed := set.Of[*tunnel]()
	for _, endpoint := range slices.AppendSeq(slices.Clone(known.Flood), maps.Values(known.Unicast)) {
		needed.Add(m.tunnels.get(pipeline.Peer{Type: n.Key.Segment.Type, IP: endpoint}))
	}
	m.tunnels.use(n, needed, told.Complete)
}

// writeRemotes makes the flows to other hosts again, for the networks that may have changed.
func (m *Manager) writeRemotes(w *reconcile.Writes) {
	brTun := m.opts.Bridges.Tun
	for n := range m.dirtyRemotes.Take() {
		if n.Uplink != brTun {
			continue
		}
		edit := func(c *flowmgr.Change) error {
			if err := c.Set(m.owner, n.remoteScope(), forwarding.ToTunnels(n.model(), m.opts.Bridges.Tunnel(n.Key.Segment.Type), n.known)); err != nil {
				return err
			}
			err := m.unlearn(c, n, n.known)
			n.written = n.known
			return err
		}
		w.Flows(brTun.Bridge, edit, func(err error) {
			m.opts.Tasks.FlowsDone(n.remotesTask(), err, func() { m.Invalidate(n) })
		})
	}
}
