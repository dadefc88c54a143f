package vswitch

import (
	"maps"
	"slices"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

// QoS is a QoS row joined with its Queue rows.
type QoS struct {
	UUID, Type  string
	OtherConfig map[string]string
	ExternalIDs map[string]string
	Queues      map[int]Queue
}

// Queue is a Queue row.
type Queue struct {
	UUID        string
	OtherConfig map[string]string
	ExternalIDs map[string]string
}

// QoSChanges say what to read again. The server never removes a QoS or Queue row by itself.
type QoSChanges struct {
	// Ports are the names of ports that were added, changed or removed, or whose QoS or Queue rows were.
	Ports []string
	// Rows are the UUIDs of QoS and Queue rows that may have fallen out of use.
	Rows []string
}

// qosDirt gathers QoSChanges.
type qosDirt struct{ ports, rows set }

func (s *set) add(member string) {
	if *s == nil {
		*s = set{}
	}
	(*s)[member] = struct{}{}
}

// refer moves a row's reference from one row to another, either of which may be empty.
func (m *mirror) refer(user, from, to string, d *dirt) {
	if from == to {
		return
	}
	if from != "" {
		delete(m.users[from], user)
		if len(m.users[from]) == 0 {
			delete(m.users, from)
		}
		d.qos.rows.add(from)
	}
	if to != "" {
		users := m.users[to]
		users.add(user)
		m.users[to] = users
	}
}

// applyQoS follows applyPorts, so that it finds the ports' present references.
func (m *mirror) applyQoS(qos, queues wire.TableUpdate2, d *dirt) {
	changed := set{}
	for uuid, u := range qos {
		before := m.qosRows[uuid]
		m.unindexQoS(uuid)
		if columns, ok := columnsOf(u); ok {
			m.qosRows[uuid] = patch(before, uuid, columns)
			m.indexQoS(uuid)
			changed.add(uuid)
		} else {
			delete(m.qosRows, uuid)
		}
		// A queue can stand under several numbers, so all references go before any is made again.
		for _, queue := range before.Queues {
			m.refer(uuid, queue, "", d)
		}
		for _, queue := range m.qosRows[uuid].Queues {
			m.refer(uuid, "", queue, d)
		}
	}
	for uuid, u := range queues {
		if columns, ok := columnsOf(u); ok {
			m.queueRows[uuid] = patch(m.queueRows[uuid], uuid, columns)
			d.qos.rows.add(uuid)
			maps.Copy(changed, m.users[uuid])
		} else {
			delete(m.queueRows, uuid)
		}
	}
	for uuid := range changed {
		d.qos.rows.add(uuid)
		for port := range m.users[uuid] {
			d.qos.ports.add(m.portRows[port].Name)
		}
	}
}

func (m *mirror) indexQoS(uuid string) {
	id := m.qosRows[uuid].ExternalIDs["id"]
	rows := m.qosByID[id]
	rows.add(uuid)
	m.qosByID[id] = rows
}

func (m *mirror) unindexQoS(uuid string) {
	id := m.qosRows[uuid].ExternalIDs["id"]
	delete(m.qosByID[id], uuid)
	if len(m.qosByID[id]) == 0 {
		delete(m.qosByID, id)
	}
}

// markQoS notes every row, as after an outage.
func (m *mirror) markQoS(d *dirt) {
	for name := range m.ports {
		d.qos.ports.add(name)
	}
	for uuid := range m.qosRows {
		d.qos.rows.add(uuid)
	}
	for uuid := range m.queueRows {
		d.qos.rows.add(uuid)
	}
}

// QoSWake is [Switch.Wake] for [Switch.TakeQoSChanges]. It serves one reader of its own.
func (s *Switch) QoSWake() <-chan struct{} { return s.qosWake }

// TakeQoSChanges returns what changed since the last call. Each new connection reports everything.
func (s *Switch) TakeQoSChanges() QoSChanges {
	s.mu.Lock()
	d := s.dirty.qos
	s.dirty.qos = qosDirt{}
	s.mu.Unlock()
	return QoSChanges{Ports: slices.Collect(maps.Keys(d.ports)), Rows: slices.Collect(maps.Keys(d.rows))}
}

// QoS returns the QoS row with this UUID.
func (s *Switch) QoS(uuid string) (QoS, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	row, ok := s.mirror.qosRows[uuid]
	if !ok {
		return QoS{}, false
	}
	q := QoS{
		UUID: uuid, Type: row.Type, OtherConfig: maps.Clone(row.OtherConfig), ExternalIDs: maps.Clone(row.ExternalIDs),
		Queues: make(map[int]Queue, len(row.Queues)),
	}
	for number, queue := range row.Queues {
		q.Queues[number] = s.mirror.queueRows[queue].view()
	}
	return q, true
}

// FindQoS returns a QoS row with this external_ids:id.
func (s *Switch) FindQoS(id string) (QoS, bool) {
	s.mu.RLock()
	found := ""
	for uuid := range s.mirror.qosByID[id] {
		found = max(found, uuid)
	}
	s.mu.RUnlock()
	return s.QoS(found)
}

// Queue returns the Queue row with this UUID.
func (s *Switch) Queue(uuid string) (Queue, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	row, ok := s.mirror.queueRows[uuid]
	return row.view(), ok
}

func (r queueRow) view() Queue {
	return Queue{UUID: r.UUID, OtherConfig: maps.Clone(r.OtherConfig), ExternalIDs: maps.Clone(r.ExternalIDs)}
}

// InUse reports whether a port refers to a QoS row, or a QoS row to a Queue row.
func (s *Switch) InUse(uuid string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.mirror.users[uuid]) > 0
}

// PutQoS makes a QoS row and its queues exactly as want says, and returns what stands for the row in
// [Tx.SetPortQoS]. A row with a UUID is corrected in place, and one without is made. Queues that are left
// out stay in the database.
func (tx *Tx) PutQoS(want QoS) string {
	queues, moved := wire.OvsMap{GoMap: map[any]any{}}, false
	have, exists := tx.s.QoS(want.UUID)
	for number, queue := range want.Queues {
		old, exists := tx.s.Queue(queue.UUID)
		columns := differing(old.OtherConfig, queue.OtherConfig, old.ExternalIDs, queue.ExternalIDs)
		if exists {
			tx.edit(tableQueue, queue.UUID, columns, nil)
		} else {
			queue.UUID = tx.insert(tableQueue, columns)
		}
		queues.GoMap[number], moved = wire.UUID{GoUUID: queue.UUID}, moved || queue.UUID != have.Queues[number].UUID
	}
	columns := differing(have.OtherConfig, want.OtherConfig, have.ExternalIDs, want.ExternalIDs)
	if have.Type != want.Type {
		columns["type"] = want.Type
	}
	if moved || len(have.Queues) != len(want.Queues) {
		columns["queues"] = queues
	}
	if !exists {
		return tx.insert(tableQoS, columns)
	}
	tx.edit(tableQoS, want.UUID, columns, nil)
	return want.UUID
}

func differing(haveConfig, wantConfig, haveIDs, wantIDs map[string]string) wire.Row {
	columns := wire.Row{}
	if !maps.Equal(haveConfig, wantConfig) {
		columns["other_config"] = mapOf(wantConfig)
	}
	if !maps.Equal(haveIDs, wantIDs) {
		columns["external_ids"] = mapOf(wantIDs)
	}
	return columns
}

// SetPortQoS points the very row that port was read from at a QoS row, or at none if qos is empty.
func (tx *Tx) SetPortQoS(port Port, qos string) {
	p := tx.port(port.Name)
	if p == nil || p.UUID != port.UUID || p.QoS == qos {
		return
	}
	p.QoS = qos
	value := refs()
	if qos != "" {
		value = refs(qos)
	}
	tx.edit(tablePort, p.UUID, wire.Row{"qos": value}, nil)
}

// SetPolicing sets the policing of the very row that port was read from, in kilobits, and with it one key
// of the interface's external_ids. An empty value removes the key.
func (tx *Tx) SetPolicing(port Port, rate, burst int, key, value string) {
	p := tx.port(port.Name)
	if p == nil || p.UUID != port.UUID || p.iface == "" {
		return
	}
	var columns wire.Row
	if p.PolicingRate != rate || p.PolicingBurst != burst {
		p.PolicingRate, p.PolicingBurst = rate, burst
		columns = wire.Row{"ingress_policing_rate": rate, "ingress_policing_burst": burst}
	}
	want := map[string]string{}
	if value != "" {
		want[key] = value
	}
	tx.edit(tableInterface, p.iface, columns, merge("external_ids", &p.ExternalIDs, want, []string{key}))
}

// DeleteQoS removes a QoS row. The transaction fails if it is in use.
func (tx *Tx) DeleteQoS(uuid string) { tx.delete(tableQoS, uuid) }

// DeleteQueue removes a Queue row. The transaction fails if it is in use.
func (tx *Tx) DeleteQueue(uuid string) { tx.delete(tableQueue, uuid) }

func (tx *Tx) delete(table, uuid string) {
	tx.ops = append(tx.ops, wire.Operation{Op: wire.OperationDelete, Table: table, Where: byUUID(uuid)})
}
