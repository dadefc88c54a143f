package ovnmonitor

import (
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	tablePort    = "Logical_Switch_Port"
	tableBinding = "Port_Binding"
)

// port is a Logical_Switch_Port. The zero value is one that does not exist, and is not active.
type port struct{ row *ovsdb.Row }

func (p port) id() string             { return p.row.Text("name") }
func (p port) key(name string) string { return p.row.Key("external_ids", name) }
func (p port) enabled() bool          { return p.row.Empty("enabled") || p.row.Bool("enabled") }
func (p port) active() bool           { return p.row.Bool("up") && p.enabled() }

func (p port) status() string {
	if p.active() {
		return control.PortActive
	}
	return control.PortDown
}

func (m *monitor) watchPorts() {
	m.nb.Watch(tablePort, ovsdb.Where{}, "name", "type", "up", "enabled", "external_ids")
	m.sb.Watch(tableBinding, ovsdb.AnyOf(ovsdb.NotEqual("chassis", ovsdb.Ref())), "logical_port", "chassis", "additional_chassis", "requested_additional_chassis", "up")
}

// applyPorts compares by name, so that a row made anew with the same status is no change.
func (m *monitor) applyPorts(changes []ovsdb.Change) {
	before := map[string]port{}
	for _, c := range changes {
		if old := (port{c.Old}); c.Table == tablePort && c.Old != nil {
			before[old.id()] = old
			delete(m.ports, old.id())
			if old.active() {
				m.activePorts--
			}
		}
	}
	for _, c := range changes {
		if p := (port{c.New}); c.Table == tablePort && c.New != nil {
			m.ports[p.id()] = p
			if p.active() {
				m.activePorts++
			}
			if m.states[m.nb].Loaded && p.active() != before[p.id()].active() {
				m.metrics.portChanges.WithLabelValues(p.status()).Inc()
				m.announce(p, "port status changed")
			}
		}
	}
	for id := range before {
		if m.ports[id].row == nil {
			delete(m.moving, id)
			for _, s := range m.sinks {
				s.forget(id)
			}
		}
	}
}

// applyBindings announces a port that arrives on a chassis without going down, as in an evacuation:
// Nova waits for that too. It may be on no chassis in between, too briefly for ovn-northd to notice.
func (m *monitor) applyBindings(changes []ovsdb.Change) {
	for _, c := range changes {
		id := c.Row().Text("logical_port")
		if c.Table != tableBinding || !m.ports[id].active() {
			continue
		}
		if c.Old != nil && c.Changed("chassis") {
			m.moving.Add(id)
		}
		// The binding is down until the new chassis has its flows, which may be too brief for the port to show.
		if m.moving.Has(id) && c.New != nil && (c.New.Empty("up") || c.New.Bool("up")) {
			m.announce(m.ports[id], "port moved to another chassis")
		}
	}
}

func (m *monitor) announce(p port, message string) {
	delete(m.moving, p.id())
	level := logrus.DebugLevel
	if m.term != nil {
		level = logrus.InfoLevel
	}
	m.Log.WithFields(logrus.Fields{"port": p.id(), "status": p.status()}).Log(level, message)
	for _, s := range m.sinks {
		s.changed(p, m.term != nil)
	}
}

func (m *monitor) withPorts(f func(ports map[string]port, holding bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f(m.ports, m.term != nil)
}

func (p port) describe() control.LogicalPort {
	return control.LogicalPort{
		ID: p.id(), Status: p.status(), Enabled: p.enabled(), Type: p.row.Text("type"),
		NetworkID: strings.TrimPrefix(p.key("neutron:network_name"), "neutron-"), DeviceOwner: p.key("neutron:device_owner"), DeviceID: p.key("neutron:device_id"),
	}
}
