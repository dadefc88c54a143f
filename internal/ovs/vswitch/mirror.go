package vswitch

import (
	"reflect"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// changeSet gathers [Changes] and [QoSChanges], which have a reader each.
type changeSet struct {
	ports                       set.Set[string]
	bridges, system, connection bool
	qosPorts, qosRows           set.Set[string]
}

func newChangeSet() *changeSet {
	return &changeSet{ports: set.Of[string](), qosPorts: set.Of[string](), qosRows: set.Of[string]()}
}

func (c *changeSet) addPort(name string) {
	c.ports.Add(name)
	c.qosPorts.Add(name)
}

// index leads from a key to UUIDs. It keeps no empty set.
type index map[string]set.Set[string]

func (x index) add(key, uuid string) {
	if x[key] == nil {
		x[key] = set.Of[string]()
	}
	x[key].Add(uuid)
}

func (x index) remove(key, uuid string) {
	delete(x[key], uuid)
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// mirror is a copy of the database. An update costs in proportion to its own size.
type mirror struct {
	rows    map[string]*ovsdb.Row // of every table, by UUID
	root    string                // the UUID of the Open_vSwitch row
	nextCfg int
	// datapathIDs has an entry for each bridge's UUID. See takeOver for why the rows will not do.
	datapathIDs map[string]string

	// References, by UUID.
	members  index // a bridge's ports
	bridgeOf map[string]string
	portOf   map[string]string
	users    index // a QoS row's ports, and a Queue row's QoS rows
	qosByID  index // the QoS rows with an external_ids:id

	// What readers see, by name. The maps and slices in these are replaced and never edited.
	system     System
	bridges    map[string]Bridge
	ports      map[string]Port
	interfaces map[string]string // an Interface row's UUID
}

// newMirror takes a database's first contents.
func newMirror(contents []ovsdb.Change) *mirror {
	m := &mirror{
		rows: map[string]*ovsdb.Row{}, datapathIDs: map[string]string{},
		members: index{}, bridgeOf: map[string]string{}, portOf: map[string]string{}, users: index{}, qosByID: index{},
		bridges: map[string]Bridge{}, ports: map[string]Port{}, interfaces: map[string]string{},
	}
	m.apply(contents, newChangeSet())
	return m
}

// row returns nil if the table has no such row.
func (m *mirror) row(table, uuid string) *ovsdb.Row {
	if row := m.rows[uuid]; row != nil && row.Table() == table {
		return row
	}
	return nil
}

func (m *mirror) portsOf(bridge string) []Port {
	var all []Port
	for uuid := range m.members[m.bridges[bridge].UUID] {
		if p, ok := m.ports[m.rows[uuid].Text("name")]; ok {
			all = append(all, p.clone())
		}
	}
	slices.SortFunc(all, func(a, b Port) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// apply takes in one update, which holds whole transactions, and notes what readers now see differently.
func (m *mirror) apply(changes []ovsdb.Change, unread *changeSet) {
	byTable := map[string][]ovsdb.Change{}
	for _, c := range changes {
		byTable[c.Table] = append(byTable[c.Table], c)
		if c.New == nil {
			delete(m.rows, c.Old.UUID)
		} else {
			m.rows[c.New.UUID] = c.New
		}
	}
	touched := set.Of[string]() // UUIDs of ports
	m.applySystem(byTable[tableSystem], unread)
	m.applyMembers(byTable[tableBridge], touched)
	m.applyBridges(byTable[tableBridge], slices.Concat(byTable[tableController], byTable[tableMirror]), unread)
	m.applyPorts(byTable[tablePort], touched, unread)
	m.applyInterfaces(byTable[tableInterface], touched)
	m.applyQoS(byTable[tableQoS], byTable[tableQueue], unread)
	for uuid := range touched {
		row := m.rows[uuid]
		if row == nil {
			continue
		}
		if p := m.joinPort(row); !reflect.DeepEqual(p, m.ports[p.Name]) {
			m.ports[p.Name] = p
			unread.addPort(p.Name)
		}
	}
}

// applySystem goes by the last change: the table has at most one row, and one that went comes first.
func (m *mirror) applySystem(changes []ovsdb.Change, unread *changeSet) {
	if len(changes) == 0 {
		return
	}
	row := changes[len(changes)-1].New
	m.root = ""
	if row != nil {
		m.root = row.UUID
	}
	m.nextCfg = int(row.Int("next_cfg"))
	if system := systemOf(row); !reflect.DeepEqual(system, m.system) {
		m.system = system
		unread.system = true
	}
}

// applyMembers follows Bridge.ports, which is too large to be read anew for each port.
func (m *mirror) applyMembers(bridges []ovsdb.Change, touched set.Set[string]) {
	for _, c := range bridges {
		bridge := c.Row().UUID
		if c.New == nil {
			for port := range m.members[bridge] {
				release(m.bridgeOf, port, bridge)
			}
			delete(m.members, bridge)
		}
		for _, port := range c.Toggled() {
			touched.Add(port)
			if m.members[bridge].Has(port) {
				m.members.remove(bridge, port)
				release(m.bridgeOf, port, bridge)
			} else {
				m.members.add(bridge, port)
				m.bridgeOf[port] = bridge
			}
		}
	}
}

// release removes an entry unless another row has taken it over: the rows of
// one update come in no order.
func release(holders map[string]string, key, holder string) {
	if holders[key] == holder {
		delete(holders, key)
	}
}

func (m *mirror) applyBridges(bridges, parts []ovsdb.Change, unread *changeSet) {
	changed := len(parts) > 0
	for _, c := range bridges {
		changed = changed || c.Old != c.New
		if c.New == nil {
			delete(m.datapathIDs, c.Old.UUID)
		} else if c.Changed("datapath_id") {
			m.datapathIDs[c.New.UUID] = c.New.Text("datapath_id")
		}
	}
	if !changed {
		return
	}
	if joined := m.joinBridges(); !reflect.DeepEqual(joined, m.bridges) {
		m.bridges = joined
		unread.bridges = true
	}
}

func (m *mirror) joinBridges() map[string]Bridge {
	joined := make(map[string]Bridge, len(m.datapathIDs))
	for uuid := range m.datapathIDs {
		b := m.joinBridge(m.rows[uuid])
		joined[b.Name] = b
	}
	return joined
}

func (m *mirror) applyPorts(changes []ovsdb.Change, touched set.Set[string], unread *changeSet) {
	for _, c := range changes {
		uuid := c.Row().UUID
		for _, iface := range c.Old.Set("interfaces") {
			release(m.portOf, iface, uuid)
		}
		for _, iface := range c.New.Set("interfaces") {
			m.portOf[iface] = uuid
		}
		m.refer(uuid, c.Old.Text("qos"), c.New.Text("qos"), unread)
		touched.Add(uuid)
		if c.New == nil {
			// A successor of the same name is joined later, under the same lock.
			delete(m.ports, c.Old.Text("name"))
			unread.addPort(c.Old.Text("name"))
		}
	}
}

func (m *mirror) applyInterfaces(changes []ovsdb.Change, touched set.Set[string]) {
	for _, c := range changes {
		if c.New == nil {
			release(m.interfaces, c.Old.Text("name"), c.Old.UUID)
			continue
		}
		m.interfaces[c.New.Text("name")] = c.New.UUID
		touched.Add(m.portOf[c.New.UUID])
	}
}

// takeOver makes m the successor of old, and notes how the two differ.
func (m *mirror) takeOver(old *mirror, unread *changeSet) {
	// A restarted server lacks datapath_id until ovs-vswitchd writes it again.
	for uuid, id := range m.datapathIDs {
		if id == "" {
			m.datapathIDs[uuid] = old.datapathIDs[uuid]
		}
	}
	m.bridges = m.joinBridges()
	unread.system = unread.system || !reflect.DeepEqual(m.system, old.system)
	unread.bridges = unread.bridges || !reflect.DeepEqual(m.bridges, old.bridges)
	for name, p := range m.ports {
		if !reflect.DeepEqual(p, old.ports[name]) {
			unread.addPort(name)
		}
	}
	for name := range old.ports {
		if _, ok := m.ports[name]; !ok {
			unread.addPort(name)
		}
	}
	m.markQoS(unread)
}
