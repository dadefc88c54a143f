package rpcloop

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

const lastVLAN = pipeline.DeadVLAN - 1

var errNoVLAN = errors.New("all 4094 local VLANs are in use; move some networks' ports to other hosts")

// vlans hands out local VLANs.
type vlans struct {
	allocated [pipeline.DeadVLAN]bool
	// tagged counts the interfaces on each VLAN. One that has any, be they the operator's own or left
	// from the last run, is not given to a new network.
	tagged [pipeline.DeadVLAN]int
	// last is the VLAN last handed out. Going on from there leaves the longest time before a reuse.
	last flow.VLAN
	// recovered holds the VLANs that networks had before the restart, during the first pass.
	recovered map[networkKey]flow.VLAN
	// translated holds, for as long, those that the last run's flows name. The bridges change over one by
	// one, so a new network on such a VLAN would meet the old one in between.
	translated set[flow.VLAN]
}

func (l *Loop) countTag(i *iface, delta int) {
	for _, tag := range append([]int{i.row.Tag}, i.row.Trunks...) {
		if tag > 0 && tag <= int(lastVLAN) {
			l.vlans.tagged[tag] += delta
		}
	}
}

// overhears reports whether an operator's own port is on a local VLAN that some network has.
func (l *Loop) overhears(i *iface) bool {
	o := i.operatorPort()
	for _, n := range l.networksByKey {
		if o.Carries(n.vlan) {
			return true
		}
	}
	return false
}

func (v *vlans) allocate() (flow.VLAN, error) {
	for range lastVLAN {
		v.last = v.last%lastVLAN + 1
		if !v.allocated[v.last] && v.tagged[v.last] == 0 && !v.translated.has(v.last) {
			v.allocated[v.last] = true
			return v.last, nil
		}
	}
	return 0, errNoVLAN
}

// recoverVLANs gives each network the VLAN that its ports had. Where networks vie for a VLAN, or a
// network's ports disagree, the most ports win, and the others are rewired.
func (l *Loop) recoverVLANs() {
	type claim struct {
		key  networkKey
		vlan flow.VLAN
	}
	votes := map[claim]int{}
	for id, p := range l.ports {
		i, b := p.chosen(), l.Source.Port(id)
		if i != nil && i.formerVLAN != 0 && b.State == source.Bound && b.Port.NetworkID == i.row.OtherConfig[pipeline.NetworkIDKey] {
			votes[claim{keyOf(b.Port), i.formerVLAN}]++
		}
	}
	v := &l.vlans
	v.translated = set[flow.VLAN]{}
	for _, br := range l.bridges {
		v.translated.add(forwarding.LocalVLANs(br.role, br.Installed(forwarding.TranslatingTables(br.role)...))...)
	}
	v.recovered = map[networkKey]flow.VLAN{}
	for _, c := range slices.SortedFunc(maps.Keys(votes), func(a, b claim) int {
		return cmp.Or(cmp.Compare(votes[b], votes[a]), cmp.Compare(a.vlan, b.vlan), cmp.Compare(a.key.String(), b.key.String()))
	}) {
		if v.recovered[c.key] == 0 && !v.allocated[c.vlan] {
			v.recovered[c.key], v.allocated[c.vlan] = c.vlan, true
		}
	}
}

// forgetRecovered frees what was kept for networks that the first pass did not need.
func (l *Loop) forgetRecovered() {
	for _, vlan := range l.vlans.recovered {
		l.vlans.allocated[vlan] = false
	}
	l.vlans.recovered, l.vlans.translated, l.entries = nil, nil, nil
	l.tunnels.recovered, l.tunnels.installed, l.tunnels.inbound = nil, nil, nil
}
