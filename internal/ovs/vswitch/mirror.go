package vswitch

import (
	"reflect"
	"slices"
	"strings"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

type set map[string]struct{}

// dirt gathers Changes.
type dirt struct {
	ports                       set
	bridges, system, connection bool
	// qos has a reader of its own.
	qos qosDirt
}

func (d *dirt) port(name string) {
	d.ports.add(name)
	d.qos.ports.add(name)
}

// mirror is a copy of the database. An update costs in proportion to its own size.
type mirror struct {
	// Rows, by UUID.
	root           systemRow
	bridgeRows     map[string]bridgeRow
	controllerRows map[string]controllerRow
	portRows       map[string]portRow
	interfaceRows  map[string]interfaceRow
	qosRows        map[string]qosRow
	queueRows      map[string]queueRow

	// References, by UUID.
	members  map[string]set // a bridge's ports
	bridgeOf map[string]string
	portOf   map[string]string
	users    map[string]set // a QoS row's ports, and a Queue row's QoS rows
	qosByID  map[string]set // the QoS rows with an external_ids:id

	// What readers see, by name.
	system  System
	bridges map[string]Bridge
	ports   map[string]Port
	devices map[string]string // an interface's UUID
}

func newMirror() *mirror {
	return &mirror{
		bridgeRows: map[string]bridgeRow{}, controllerRows: map[string]controllerRow{},
		portRows: map[string]portRow{}, interfaceRows: map[string]interfaceRow{},
		qosRows: map[string]qosRow{}, queueRows: map[string]queueRow{}, users: map[string]set{}, qosByID: map[string]set{},
		members: map[string]set{}, bridgeOf: map[string]string{}, portOf: map[string]string{},
		bridges: map[string]Bridge{}, ports: map[string]Port{}, devices: map[string]string{},
	}
}

// apply takes in one notification, which holds whole transactions, and notes
// in d what readers now see differently.
func (m *mirror) apply(updates wire.TableUpdates2, d *dirt) {
	touched := set{} // UUIDs of ports
	m.applySystem(updates[tableSystem], d)
	m.applyBridges(updates[tableBridge], updates[tableController], touched, d)
	m.applyPorts(updates[tablePort], touched, d)
	m.applyInterfaces(updates[tableInterface], touched)
	m.applyQoS(updates[tableQoS], updates[tableQueue], d)
	for uuid := range touched {
		if row, ok := m.portRows[uuid]; ok {
			if p := m.join(row); !reflect.DeepEqual(p, m.ports[p.Name]) {
				m.ports[p.Name] = p
				d.port(p.Name)
			}
		}
	}
}

func (m *mirror) applySystem(updates wire.TableUpdate2, d *dirt) {
	for uuid, u := range updates {
		columns, ok := columnsOf(u)
		if ok && m.root.UUID != uuid || !ok && m.root.UUID == uuid {
			m.root = systemRow{}
		}
		if ok {
			m.root = patch(m.root, uuid, columns)
		}
		sys := System{
			CurCfg: m.root.CurCfg, DatapathTypes: m.root.DatapathTypes, InterfaceTypes: m.root.InterfaceTypes,
			HardwareOffload: strings.EqualFold(m.root.OtherConfig["hw-offload"], "true"), Version: orZero(m.root.Version),
			FlowRestoreWait: strings.EqualFold(m.root.OtherConfig["flow-restore-wait"], "true"),
		}
		d.system = d.system || !reflect.DeepEqual(sys, m.system)
		m.system = sys
	}
}

func (m *mirror) applyBridges(bridges, controllers wire.TableUpdate2, touched set, d *dirt) {
	for uuid, u := range controllers {
		if columns, ok := columnsOf(u); ok {
			m.controllerRows[uuid] = patch(m.controllerRows[uuid], uuid, columns)
		} else {
			delete(m.controllerRows, uuid)
		}
	}
	changed := len(controllers) > 0
	for uuid, u := range bridges {
		columns, ok := columnsOf(u)
		if !ok {
			for port := range m.members[uuid] {
				m.toggleMember(uuid, port)
			}
			delete(m.members, uuid)
			delete(m.bridgeRows, uuid)
			changed = true
			continue
		}
		if m.members[uuid] == nil {
			m.members[uuid] = set{}
		}
		if ports, ok := columns["ports"]; ok {
			for _, port := range atoms(ports) {
				m.toggleMember(uuid, text(port))
				touched[text(port)] = struct{}{}
			}
			delete(columns, "ports")
		}
		if len(columns) > 0 {
			m.bridgeRows[uuid] = patch(m.bridgeRows[uuid], uuid, columns)
			changed = true
		}
	}
	if !changed {
		return
	}
	views := make(map[string]Bridge, len(m.bridgeRows))
	for _, row := range m.bridgeRows {
		b := Bridge{
			UUID: row.UUID, Name: row.Name, FailMode: orZero(row.FailMode),
			DatapathType: row.DatapathType, DatapathID: orZero(row.DatapathID), Protocols: row.Protocols,
			McastSnooping: row.McastSnooping, ExternalIDs: row.ExternalIDs, OtherConfig: row.OtherConfig,
		}
		for _, uuid := range row.Controllers {
			b.Controllers = append(b.Controllers, m.controllerRows[uuid].Target)
		}
		slices.Sort(b.Controllers)
		views[b.Name] = b
	}
	d.bridges = d.bridges || !reflect.DeepEqual(views, m.bridges)
	m.bridges = views
}

func (m *mirror) toggleMember(bridge, port string) {
	if _, ok := m.members[bridge][port]; ok {
		delete(m.members[bridge], port)
		release(m.bridgeOf, port, bridge)
	} else {
		m.members[bridge][port] = struct{}{}
		m.bridgeOf[port] = bridge
	}
}

// release removes an entry unless another row has taken it over: the rows of
// one notification come in no order.
func release(index map[string]string, key, holder string) {
	if index[key] == holder {
		delete(index, key)
	}
}

func (m *mirror) applyPorts(updates wire.TableUpdate2, touched set, d *dirt) {
	for uuid, u := range updates {
		row := m.portRows[uuid]
		for _, iface := range row.Interfaces {
			release(m.portOf, iface, uuid)
		}
		columns, ok := columnsOf(u)
		if !ok {
			// A successor of the same name is joined later, under the same lock.
			m.refer(uuid, orZero(row.QoS), "", d)
			delete(m.portRows, uuid)
			delete(m.ports, row.Name)
			d.port(row.Name)
			continue
		}
		row = patch(row, uuid, columns)
		m.refer(uuid, orZero(m.portRows[uuid].QoS), orZero(row.QoS), d)
		m.portRows[uuid] = row
		for _, iface := range row.Interfaces {
			m.portOf[iface] = uuid
		}
		touched[uuid] = struct{}{}
	}
}

func (m *mirror) applyInterfaces(updates wire.TableUpdate2, touched set) {
	for uuid, u := range updates {
		row := m.interfaceRows[uuid]
		columns, ok := columnsOf(u)
		if !ok {
			delete(m.interfaceRows, uuid)
			release(m.devices, row.Name, uuid)
			continue
		}
		row = patch(row, uuid, columns)
		m.interfaceRows[uuid] = row
		m.devices[row.Name] = uuid
		touched[m.portOf[uuid]] = struct{}{}
	}
}

// join needs no check for missing rows: the server keeps references whole, and
// removes a Port that no bridge holds.
func (m *mirror) join(row portRow) Port {
	p := Port{
		UUID: row.UUID, Name: row.Name, Bridge: m.bridgeRows[m.bridgeOf[row.UUID]].Name,
		Tag: orZero(row.Tag), VLANMode: orZero(row.VLANMode), Trunks: row.Trunks, OtherConfig: row.OtherConfig, QoS: orZero(row.QoS),
	}
	if len(row.Interfaces) == 1 {
		iface := m.interfaceRows[row.Interfaces[0]]
		p.Interface, p.Type, p.OFPort, p.Error = iface.Name, iface.Type, orZero(iface.OFPort), orZero(iface.Error)
		p.ExternalIDs, p.Options = iface.ExternalIDs, iface.Options
		p.TxSteering = iface.OtherConfig[txSteeringKey]
		p.PolicingRate, p.PolicingBurst = iface.PolicingRate, iface.PolicingBurst
	}
	return p
}

// succeed makes m the successor of old, and notes in d how the two differ.
func (m *mirror) succeed(old *mirror, d *dirt) {
	// A restarted server lacks datapath_id until ovs-vswitchd writes it again.
	for uuid, row := range m.bridgeRows {
		if row.DatapathID == nil {
			row.DatapathID = old.bridgeRows[uuid].DatapathID
			b := m.bridges[row.Name]
			b.DatapathID = orZero(row.DatapathID)
			m.bridgeRows[uuid], m.bridges[row.Name] = row, b
		}
	}
	d.system = d.system || !reflect.DeepEqual(m.system, old.system)
	d.bridges = d.bridges || !reflect.DeepEqual(m.bridges, old.bridges)
	for name, p := range m.ports {
		if !reflect.DeepEqual(p, old.ports[name]) {
			d.port(name)
		}
	}
	m.markQoS(d)
	for name := range old.ports {
		if _, ok := m.ports[name]; !ok {
			d.port(name)
		}
	}
}
