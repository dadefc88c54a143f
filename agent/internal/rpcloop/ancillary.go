package rpcloop

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// ancillary follows the bridges that others manage but whose ports Neutron wants to hear of, such as an
// external bridge. Their ports are reported up and down, and get neither a tag nor a flow.
type ancillary struct {
	bridges set[string]
	// ports holds the interfaces that are up, by name.
	ports map[string]ancillaryPort
}

// ancillaryPort names the row too: a port that is plugged in again within one scan has gone down and come up.
type ancillaryPort struct{ id, row string }

func newAncillary() ancillary {
	return ancillary{bridges: set[string]{}, ports: map[string]ancillaryPort{}}
}

// has reports whether a port is up on an ancillary bridge. Such a bridge has few.
func (a *ancillary) has(id string) bool {
	for _, p := range a.ports {
		if p.id == id {
			return true
		}
	}
	return false
}

// findAncillaryBridges goes by Neutron's sign: external_ids:bridge-id is the bridge's own name.
func (l *Loop) findAncillaryBridges() {
	found := set[string]{}
	for _, row := range l.DB.Bridges() {
		managed := slices.ContainsFunc(l.bridges, func(br *bridge) bool { return br.name == row.Name })
		if !managed && row.ExternalIDs["bridge-id"] == row.Name {
			found.add(row.Name)
		}
	}
	before := l.ancillary.bridges
	if maps.Equal(found, before) {
		return
	}
	l.ancillary.bridges = found
	l.view.setAncillary(sorted(found))
	l.Log.WithField("bridges", sorted(found)).Info("ancillary bridges")
	maps.Copy(before, found)
	for name := range before {
		for _, row := range l.DB.Ports(name) {
			l.scanAncillary(row.Name, row)
		}
	}
}

func (l *Loop) scanAncillary(name string, row vswitch.Port) {
	a := &l.ancillary
	var now ancillaryPort
	if id := row.ExternalIDs[pipeline.PortIDKey]; id != "" && a.bridges.has(row.Bridge) && row.OFPort > 0 {
		now = ancillaryPort{id, row.UUID}
	}
	old := a.ports[name]
	if old == now {
		return
	}
	delete(a.ports, name)
	if old.id != "" && l.ports[old.id] == nil && !a.has(old.id) {
		l.Source.Report(source.PortStatus{ID: old.id, Ancillary: true})
		l.view.removePort(old.id)
	}
	if id := now.id; id != "" {
		a.ports[name] = now
		l.Source.Report(source.PortStatus{ID: id, Up: true, Ancillary: true})
		l.view.setPort(control.Port{
			ID: id, Interface: name, OFPort: row.OFPort, State: control.PortActive, Reason: "on ancillary bridge " + row.Bridge,
		})
	}
}
