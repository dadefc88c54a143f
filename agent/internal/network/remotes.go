package network

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/rpc/resource"
)

// remotes is a tunnel network's presence on other hosts.
type remotes struct {
	// known is what the flows should say, and written what they last did.
	known   *knownRemotes
	written *forwarding.Remotes
	// inherited is what the last run knew. It counts until the Source's table is complete.
	inherited *knownRemotes
	tunnels   set.Set[*tunnel]
}

// knownRemotes is forwarding.Remotes with endpoints in the place of ofports, which come and go.
type knownRemotes struct {
	flood   set.Set[netip.Addr]
	unicast map[resource.MAC]netip.Addr
	arp     map[netip.Addr]resource.MAC
}

func newKnownRemotes() *knownRemotes {
	return &knownRemotes{flood: set.Of[netip.Addr](), unicast: map[resource.MAC]netip.Addr{}, arp: map[netip.Addr]resource.MAC{}}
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
	known := newKnownRemotes()
	n.known = known
	if n.Uplink != m.opts.Bridges.Tun || !agent.L2Population && !agent.ARPResponder {
		return
	}
	told := m.opts.Source.Remotes(n.Key.ID)
	if told.Complete {
		n.inherited = nil
	} else if n.inherited != nil {
		maps.Copy(known.flood, n.inherited.flood)
		maps.Copy(known.unicast, n.inherited.unicast)
		maps.Copy(known.arp, n.inherited.arp)
	}
	known.flood.Add(told.Flood...)
	for _, entry := range told.FDB {
		known.unicast[entry.MAC] = entry.Endpoint
		if entry.IP.Is4() {
			known.arp[entry.IP] = entry.MAC
		}
	}
	if !agent.ARPResponder {
		clear(known.arp)
	}
	if !agent.L2Population {
		known.flood = nil
		known.unicast = nil
		return
	}

	endpoints := slices.AppendSeq(slices.Collect(maps.Keys(known.flood)), maps.Values(known.unicast))
	needed := set.Of[*tunnel]()
	for _, endpoint := range endpoints {
		if m.tunnels.reachable(endpoint) {
			needed.Add(m.tunnels.get(tunnelKey{n.Key.Segment.Type, endpoint}))
		}
	}
	m.tunnels.use(n, needed, told.Complete)
}

// writeRemotes makes the flows to other hosts again, for the networks that may have changed.
func (m *Manager) writeRemotes(w *reconcile.Writes) {
	if m.tunnels.meshChanged {
		m.tunnels.meshChanged = false
		m.dirtyRemotes.Add(slices.Collect(maps.Values(m.byKey))...)
	}
	brTun := m.opts.Bridges.Tun
	meshes := map[resource.NetworkType][]flow.OFPort{}
	for n := range m.dirtyRemotes.Take() {
		if n.Uplink != brTun {
			continue
		}
		kind := n.Key.Segment.Type
		r := m.resolve(kind, n.known)
		if !m.opts.Config.Agent.L2Population {
			if meshes[kind] == nil {
				meshes[kind] = m.tunnels.meshPorts(kind)
			}
			r.Flood = meshes[kind]
		}
		edit := func(c *flowmgr.Change) error {
			if err := c.Set(m.owner, n.remoteScope(), forwarding.ToTunnels(n.model(), r)); err != nil {
				return err
			}
			err := m.unlearn(c, n, r)
			n.written = r
			return err
		}
		w.Flows(brTun.Bridge, edit, func(err error) {
			m.opts.Tasks.FlowsDone(n.remotesTask(), err, func() { m.Invalidate(n) })
		})
	}
}

// resolve turns endpoints into ofports, and leaves out those that have none yet.
func (m *Manager) resolve(kind resource.NetworkType, known *knownRemotes) *forwarding.Remotes {
	r := forwarding.NewRemotes()
	r.ARP = known.arp
	ofportOf := func(endpoint netip.Addr) flow.OFPort { return m.tunnels.byKey[tunnelKey{kind, endpoint}].usablePort() }
	for endpoint := range known.flood {
		if ofport := ofportOf(endpoint); ofport != 0 {
			r.Flood = append(r.Flood, ofport)
		}
	}
	slices.Sort(r.Flood)
	for mac, endpoint := range known.unicast {
		if ofport := ofportOf(endpoint); ofport != 0 {
			r.Unicast[mac] = ofport
		}
	}
	return r
}
