package rpcloop

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/ovsdb"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc"
)

// ancillary follows the bridges that others manage but whose ports Neutron wants to hear of, such as an
// external bridge. Their ports are reported up and down, and get neither a tag nor a flow.
type ancillary struct {
	bridges set[string]
	// ports gives the port id of each interface that is up.
	ports map[string]string
}

func newAncillary() ancillary { return ancillary{bridges: set[string]{}, ports: map[string]string{}} }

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

func (l *Loop) scanAncillary(name string, row ovsdb.Port) {
	a := &l.ancillary
	var id string
	if a.bridges.has(row.Bridge) && row.OFPort > 0 {
		id = row.ExternalIDs[pipeline.PortIDKey]
	}
	old := a.ports[name]
	if old == id {
		return
	}
	if delete(a.ports, name); old != "" && l.ports[old] == nil {
		l.Source.Report(rpc.PortStatus{ID: old, Ancillary: true})
		l.view.removePort(old)
	}
	if id != "" {
		a.ports[name] = id
		l.Source.Report(rpc.PortStatus{ID: id, Up: true, Ancillary: true})
		l.view.setPort(control.Port{
			ID: id, Interface: name, OFPort: row.OFPort, State: control.PortActive, Reason: "on ancillary bridge " + row.Bridge,
		})
	}
}
