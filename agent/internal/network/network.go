// Package network owns the networks that have ports on this host: their local VLANs and conntrack zones, their ways
// in and out, the tunnels, and what l2population says of other hosts. Package forwarding makes the flows.
//
// A Manager belongs to the loop's goroutine.
package network

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

var errNotLinked = errors.New("is not linked to the integration bridge")

// Key names a segment of a network. Each has a local VLAN of its own.
type Key struct {
	ID      string
	Segment resource.Segment
}

// KeyOf returns the segment that a port is bound to.
func KeyOf(p resource.Port) Key { return Key{p.NetworkID, p.Segment} }

func (k Key) String() string { return k.ID + " (" + pipeline.DescribeSegment(k.Segment) + ")" }

// Network is a segment with ports on this host.
type Network struct {
	Key  Key
	VLAN flow.VLAN
	// Uplink is the way out of the host, and nil for a local network.
	Uplink *topology.Bridge
	// Err says why the network's flows are not in place.
	Err error

	// ports holds the fixed addresses of each attached port.
	ports map[string][]resource.FixedIP
	// portLeaving is true in the pass that removes a port's flows, after which its connections can be flushed.
	portLeaving bool
	// learnedChecked is true once the flows that it may have learned before the agent started have been dealt with.
	learnedChecked bool
	// tunnelPort is the one that its learned flows output to.
	tunnelPort flow.OFPort
	remotes
}

// LinkPending reports whether all that the network lacks is that its uplink's patch ports be connected.
func (n *Network) LinkPending() bool {
	return errors.Is(n.Err, errNotLinked) && n.Uplink.HasPatchPorts()
}

// VLANSpec is a Port row as Neutron writes it, from which either agent recovers the local VLANs.
func (n *Network) VLANSpec() vswitch.VLANSpec {
	segment := n.Key.Segment
	spec := vswitch.VLANSpec{Tag: int(n.VLAN), Set: map[string]string{
		pipeline.NetworkIDKey: n.Key.ID, "network_type": string(segment.Type), "physical_network": "None", "tag": strconv.Itoa(int(n.VLAN)),
	}}
	if segment.PhysicalNetwork != "" {
		spec.Set["physical_network"] = segment.PhysicalNetwork
	}
	if segment.ID != 0 {
		spec.Set["segmentation_id"] = strconv.FormatUint(uint64(segment.ID), 10)
	} else {
		spec.Unset = []string{"segmentation_id"}
	}
	return spec
}

func (n *Network) scope() cookie.Scope {
	return cookie.Scope{Kind: cookie.Network, ID: n.Key.ID, Part: pipeline.DescribeSegment(n.Key.Segment)}
}

func (n *Network) task() string { return "network " + n.Key.String() }

func (n *Network) model() forwarding.Network {
	return forwarding.Network{Segment: n.Key.Segment, LocalVLAN: n.VLAN}
}

// Options holds what a Manager works with.
type Options struct {
	Config  *config.Config
	Source  source.Source
	Bridges *topology.Topology
	Flusher *conntrack.Flusher
	// Stateful is true if the firewall tracks connections, in the zone of the local VLAN.
	Stateful bool
	// ProviderTable is the table in which a physical bridge turns local VLANs into provider ones.
	ProviderTable flow.Table
	// OnMended is called with the ports of a network whose Err has just gone.
	OnMended func(portIDs ...string)
	// OnTunnel hears of each peer that is let in or shut out, unless the last run had it so.
	OnTunnel func(p pipeline.Peer, open bool)
	// OnPeers is set if extensions use the tunnels, and is called with those that are up, sorted.
	OnPeers func([]pipeline.Peer)
	// AllPeers keeps the full mesh even with l2population.
	AllPeers bool
	// ReservedVLANs are the extensions'. FirstZones holds the zone from which each that has any counts by local VLAN,
	// and NewZones those of them that another extension may have used.
	ReservedVLANs        []flow.VLAN
	FirstZones, NewZones []uint16
	Tasks                *reconcile.Tasks
	// Bell asks for a pass.
	Bell wake.Bell
}

// Manager keeps the networks of one host.
type Manager struct {
	opts  Options
	owner *flowmgr.Owner

	byKey map[Key]*Network
	byID  map[string][]*Network
	// bySegment keeps two networks off one segment, where they would hear each other.
	bySegment map[resource.Segment]*Network
	// dirty networks have their ways in and out written in the next Sync, and dirtyRemotes their flows to other hosts.
	dirty, dirtyRemotes set.Set[*Network]

	vlans   vlans
	tunnels *tunnels
	others  otherPorts
	moved   []movedMACs
	lastRun lastRun
}

// New returns a Manager without networks.
func New(opts Options) *Manager {
	return &Manager{
		opts: opts, owner: opts.Bridges.Owners.Forwarding,
		byKey: map[Key]*Network{}, byID: map[string][]*Network{}, bySegment: map[resource.Segment]*Network{},
		dirty: set.Of[*Network](), dirtyRemotes: set.Of[*Network](),
		tunnels: newTunnels(opts), others: otherPorts{byName: map[string]otherPort{}},
	}
}

// Len counts the networks.
func (m *Manager) Len() int { return len(m.byKey) }

// Invalidate has a network's flows written again, unless it has gone.
func (m *Manager) Invalidate(n *Network) {
	if m.byKey[n.Key] == n {
		m.dirty.Add(n)
	}
}

// InvalidateAll does so for all networks.
func (m *Manager) InvalidateAll() { m.dirty.Add(slices.Collect(maps.Values(m.byKey))...) }

// InvalidateUplink does so for those that leave the host by a bridge.
func (m *Manager) InvalidateUplink(br *topology.Bridge) {
	if br == m.opts.Bridges.Tun {
		m.tunnels.invalidate()
	}
	for _, n := range m.byKey {
		if n.Uplink == br {
			m.dirty.Add(n)
		}
	}
}

// Refusal says why no port can join a network, or is nil.
func (m *Manager) Refusal(key Key) error {
	n := m.byKey[key]
	if other := m.bySegment[key.Segment]; other != nil && other != n && len(other.ports) > 0 {
		return fmt.Errorf("its segment is in use by network %s; give each network a segment of its own", other.Key)
	}
	if n != nil && len(n.ports) == m.maxPorts() {
		return fmt.Errorf("network %s has %d ports on this host, which is the most; move some to other hosts", key, m.maxPorts())
	}
	if n != nil {
		return nil
	}
	if _, err := m.opts.Bridges.Uplink(key.Segment); err != nil {
		return err
	}
	if m.VLAN(key) == 0 {
		return errNoVLAN
	}
	return nil
}

// Join adds a port to its network, for which there is no Refusal, and sets that up if the port is its first.
func (m *Manager) Join(p resource.Port) *Network {
	key := KeyOf(p)
	n := m.byKey[key]
	if n == nil {
		n = m.create(key)
	}
	if n.Uplink != nil {
		m.bySegment[key.Segment] = n
	}
	n.ports[p.ID] = p.FixedIPs
	return n
}

func (m *Manager) create(key Key) *Network {
	n := &Network{Key: key, ports: map[string][]resource.FixedIP{}}
	n.Uplink, _ = m.opts.Bridges.Uplink(key.Segment) // A failure is a Refusal.
	m.assignVLAN(n)
	m.byKey[key] = n
	m.byID[key.ID] = append(m.byID[key.ID], n)
	m.dirty.Add(n)
	return n
}

// Leave takes a port, whose flows w removes, off its network. An empty network goes in the next Sync.
func (m *Manager) Leave(w *reconcile.Writes, n *Network, portID string) {
	addresses := n.ports[portID]
	delete(n.ports, portID)
	if len(n.ports) == 0 {
		m.dirty.Add(n)
	}
	n.portLeaving = m.opts.Stateful
	w.Barrier(m.opts.Bridges.Int.Bridge, func() {
		n.portLeaving = false
		m.releaseAddresses(n, addresses)
		m.opts.Bell.Ring() // for any port that waits
	})
}

// Sync plans the writes for all that has changed, after the pass has dealt with the ports.
func (m *Manager) Sync(w *reconcile.Writes) {
	for n := range m.dirty.Take() {
		if len(n.ports) == 0 {
			m.remove(w, n)
		} else if n.Uplink != nil {
			m.write(w, n)
		}
	}
	if m.opts.Bridges.Tun == nil {
		clear(m.dirtyRemotes)
		return
	}
	m.tunnels.readMesh()
	for n := range m.dirtyRemotes {
		m.readRemotes(n)
	}
	shrunk := m.tunnels.sync(w)
	m.writeRemotes(w)
	m.unlearnPeers(w, shrunk)
	m.syncOtherPorts(w)
	m.unlearnAgain(w)
}

// write plans a network's ways in and out of the host.
func (m *Manager) write(w *reconcile.Writes, n *Network) {
	br := n.Uplink
	tunneled := br == m.opts.Bridges.Tun
	var outer, inner []flow.Flow
	switch {
	case !br.HasPatchPorts():
	case tunneled:
		outer = forwarding.FromTunnels(n.model(), m.opts.Bridges.Tunnel(n.Key.Segment.Type), br.OuterPatch(), uint32(m.opts.Config.OVS.BridgeMACTableSize))
	default:
		outer = []flow.Flow{forwarding.ToPhysical(n.model(), br.OuterPatch(), m.opts.ProviderTable)}
		inner = []flow.Flow{forwarding.FromPhysical(n.model(), br.IntPatch())}
	}
	if tunneled {
		m.dirtyRemotes.Add(n)
		m.followTunnelPort(n)
	}

	var outerErr error
	editOuter := func(c *flowmgr.Change) error {
		err := c.Set(m.owner, n.scope(), outer)
		if tunneled && !n.learnedChecked && !m.learnedHolds(n, outer) {
			err = errors.Join(err, c.Unlearn(m.owner, n.scope(), pipeline.Unicast, nil))
		}
		return err
	}
	w.Flows(br.Bridge, editOuter, func(err error) {
		outerErr = err
		n.learnedChecked = n.learnedChecked || err == nil
	})
	editInner := func(c *flowmgr.Change) error { return c.Set(m.owner, n.scope(), inner) }
	w.Flows(m.opts.Bridges.Int.Bridge, editInner, func(err error) { m.written(n, errors.Join(outerErr, err)) })
}

func (m *Manager) written(n *Network, err error) {
	m.opts.Tasks.FlowsDone(n.task(), err, func() { m.Invalidate(n) })
	if err == nil && !m.opts.Bridges.Linked(n.Uplink) {
		err = fmt.Errorf("bridge %s %w", n.Uplink.Name(), errNotLinked)
	}
	if kind := n.Key.Segment.Type; err == nil && m.lacksTunnelPort(kind) {
		err = fmt.Errorf("the switch has not made tunnel port %s; see \"agentctl status\"", pipeline.TunnelPortName(kind))
	}
	mended := n.Err != nil && err == nil
	n.Err = err
	if mended {
		m.opts.OnMended(slices.Collect(maps.Keys(n.ports))...)
	}
}

func (m *Manager) lacksTunnelPort(kind resource.NetworkType) bool {
	return slices.Contains(m.opts.Config.Agent.TunnelTypes, kind) && m.opts.Bridges.Tunnel(kind).Port == 0
}

func (m *Manager) remove(w *reconcile.Writes, n *Network) {
	if n.Uplink != nil {
		for _, br := range []*topology.Bridge{n.Uplink, m.opts.Bridges.Int} {
			w.Always(br.Bridge, func(c *flowmgr.Change) {
				c.Drop(m.owner, n.scope())
				c.Drop(m.owner, n.remoteScope())
			})
		}
	}
	m.tunnels.use(n, nil, true)
	m.opts.Tasks.Clear(n.task())
	m.opts.Tasks.Clear(n.remotesTask())
	delete(m.dirtyRemotes, n)
	delete(m.byKey, n.Key)
	if m.bySegment[n.Key.Segment] == n {
		delete(m.bySegment, n.Key.Segment)
	}
	m.byID[n.Key.ID] = slices.DeleteFunc(m.byID[n.Key.ID], func(other *Network) bool { return other == n })
	if len(m.byID[n.Key.ID]) == 0 {
		delete(m.byID, n.Key.ID)
	}
	m.vlans.allocated[n.VLAN] = false
}

// maxPorts is lower where multicast is filtered, which takes twice the lookups for each port.
func (m *Manager) maxPorts() int {
	if sg := m.opts.Config.SecurityGroup; sg.Enforced() && sg.Hybrid() {
		return switching.MaxPorts / 2
	}
	return switching.MaxPorts
}
