package network

import (
	"cmp"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// lastRun is what the last agent left on the switch. It is zero but during the first pass.
type lastRun struct {
	// vlans holds the local VLANs that networks had.
	vlans map[Key]flow.VLAN
	// translated holds those that its flows name. The bridges change over one by one, so a new network on
	// such a VLAN would meet the old one in between.
	translated set.Set[flow.VLAN]
	// written holds what it wrote of each VLAN's remotes.
	written map[flow.VLAN]*forwarding.Remotes
	// inbound holds the text of its flows from tunnels, less their learn actions.
	inbound set.Set[string]
}

// FormerVLAN says that one port of a network had a local VLAN before the agent started.
type FormerVLAN struct {
	Network Key
	VLAN    flow.VLAN
}

// BeginFirstPass reads what the last agent left, so that the networks of the first pass carry on from there.
func (m *Manager) BeginFirstPass(former []FormerVLAN) {
	m.reserve()
	m.recoverVLANs(former)
	if m.opts.Bridges.Tun != nil {
		m.recoverRemotes()
	}
	m.InvalidateMesh()
	// Extensions get their first port with the tunnels of the last run, and so plan the flows that they had.
	if m.opts.OnPeers != nil {
		m.opts.OnPeers(m.tunnels.peers())
	}
}

// EndFirstPass frees what was kept for networks that the first pass did not need.
func (m *Manager) EndFirstPass() {
	for _, vlan := range m.lastRun.vlans {
		m.vlans.allocated[vlan] = false
	}
	m.lastRun = lastRun{}
	// This spares new ports a flush in the zones that the last run left.
	if m.opts.Stateful && !m.opts.Config.DryRun {
		m.opts.Flusher.ListInherited()
	}
}

// recoverVLANs gives each network the VLAN that its ports had. Where networks vie for a VLAN, or a
// network's ports disagree, the most ports win, and the others are rewired.
func (m *Manager) recoverVLANs(former []FormerVLAN) {
	m.lastRun.translated = set.Of[flow.VLAN]()
	for _, br := range m.opts.Bridges.All {
		installed := br.Installed(forwarding.TranslatingTables(br.Role)...)
		m.lastRun.translated.Add(forwarding.LocalVLANs(br.Role, installed)...)
	}

	votes := map[FormerVLAN]int{}
	for _, f := range former {
		votes[f]++
	}
	mostFirst := func(a, b FormerVLAN) int {
		return cmp.Or(cmp.Compare(votes[b], votes[a]), cmp.Compare(a.VLAN, b.VLAN), cmp.Compare(a.Network.String(), b.Network.String()))
	}
	m.lastRun.vlans = map[Key]flow.VLAN{}
	for _, f := range slices.SortedFunc(maps.Keys(votes), mostFirst) {
		if m.lastRun.vlans[f.Network] == 0 && !m.vlans.allocated[f.VLAN] {
			m.lastRun.vlans[f.Network] = f.VLAN
			m.vlans.allocated[f.VLAN] = true
		}
	}
}

// recoverRemotes reads back from br-tun what the last run wrote. The server sends l2population entries
// late, and learned entries have to follow whatever changed in between.
func (m *Manager) recoverRemotes() {
	brTun := m.opts.Bridges.Tun
	for _, p := range m.others.byName {
		if p.peer.IP.IsValid() {
			m.tunnels.inherit(p.peer)
		}
	}
	for _, p := range forwarding.RecoverPeers(brTun.Installed(pipeline.KnownPeers)) {
		m.tunnels.inherit(p)
	}
	m.lastRun.written = forwarding.RecoverRemotes(brTun.Installed(forwarding.RemoteTables...), m.others.endpoints())
	m.lastRun.inbound = set.Of[string]()
	for _, f := range brTun.Installed(forwarding.InboundTables...) {
		m.lastRun.inbound.Add(withoutLearning(f).String())
	}
}

// inherit gives a network that has kept its VLAN what the last run knew of its other hosts.
func (m *Manager) inherit(n *Network) {
	n.written = m.lastRun.written[n.VLAN]
	if n.written == nil || !m.opts.Config.Agent.L2Population {
		return
	}
	if n.written.Mesh {
		n.written.Flood = addressesOf(m.tunnels.peers(), n.Key.Segment.Type)
	}
	n.inherited = n.written
}
