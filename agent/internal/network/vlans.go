package network

import (
	"errors"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const lastVLAN = pipeline.DeadVLAN - 1

var errNoVLAN = errors.New("all 4094 local VLANs are in use; move some networks' ports to other hosts")

// vlans is the use of the local VLANs.
type vlans struct {
	allocated [pipeline.DeadVLAN]bool
	// tagged counts the interfaces on each VLAN. One that has any, be they the operator's own or left
	// from the last run, is not given to a new network.
	tagged [pipeline.DeadVLAN]int
	// last is the VLAN last handed out. Going on from there leaves the longest time before a reuse.
	last flow.VLAN
}

// CountTags adds delta to the users of each VLAN that a row of br-int names.
func (m *Manager) CountTags(row vswitch.Port, delta int) {
	for _, tag := range append([]int{row.Tag}, row.Trunks...) {
		if tag > 0 && tag <= int(lastVLAN) {
			m.vlans.tagged[tag] += delta
		}
	}
}

// UsesVLAN reports whether some network has a local VLAN that picks accepts.
func (m *Manager) UsesVLAN(picks func(flow.VLAN) bool) bool {
	for _, n := range m.byKey {
		if picks(n.VLAN) {
			return true
		}
	}
	return false
}

// VLAN returns the local VLAN that a network has, or would get now. It is 0 if none is left.
func (m *Manager) VLAN(key Key) flow.VLAN {
	if n := m.byKey[key]; n != nil {
		return n.VLAN
	}
	if vlan := m.lastRun.vlans[key]; vlan != 0 {
		return vlan
	}
	vlan := m.vlans.last
	for range lastVLAN {
		vlan = vlan%lastVLAN + 1
		if !m.vlans.allocated[vlan] && m.vlans.tagged[vlan] == 0 && !m.lastRun.translated.Has(vlan) {
			return vlan
		}
	}
	return 0
}

func (m *Manager) assignVLAN(n *Network) {
	n.VLAN = m.VLAN(n.Key)
	m.vlans.allocated[n.VLAN] = true
	if m.lastRun.vlans[n.Key] != 0 {
		delete(m.lastRun.vlans, n.Key)
		m.opts.Flusher.Inherit(uint16(n.VLAN))
		m.opts.Flusher.Flush(extensionZones(m.opts.NewZones, n.VLAN)...)
		m.inherit(n)
		return
	}
	m.vlans.last = n.VLAN
	// The VLAN is also the conntrack zone, and whoever had it last may have been stopped at any point.
	m.opts.Flusher.Flush(append(extensionZones(m.opts.FirstZones, n.VLAN), n.zone())...)
}

// reserve keeps networks off the extensions' VLANs, and empties their zones for the host if those are new.
func (m *Manager) reserve() {
	for _, vlan := range m.opts.ReservedVLANs {
		m.vlans.allocated[vlan] = true
	}
	m.opts.Flusher.Flush(extensionZones(m.opts.NewZones, 0)...)
}
