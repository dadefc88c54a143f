package vswitch

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// QoSChanges say what to read again. The server never removes a QoS or Queue row by itself.
type QoSChanges struct {
	// Ports are the names of ports that were added, changed or removed, or whose QoS or Queue rows were.
	Ports []string
	// Rows are the UUIDs of QoS and Queue rows that may have fallen out of use.
	Rows []string
}

// applyQoS follows applyPorts, so that it finds the ports' present references.
func (m *mirror) applyQoS(qos, queues []ovsdb.Change, unread *changeSet) {
	changed := set.Of[string]()
	for _, c := range qos {
		uuid := c.Row().UUID
		m.qosByID.remove(c.Old.Key("external_ids", "id"), uuid)
		if c.New != nil {
			m.qosByID.add(c.New.Key("external_ids", "id"), uuid)
			changed.Add(uuid)
		}
		// A queue can stand under several numbers, so all references go before any is made again.
		for _, queue := range c.Old.Map("queues") {
			m.refer(uuid, queue, "", unread)
		}
		for _, queue := range c.New.Map("queues") {
			m.refer(uuid, "", queue, unread)
		}
	}
	for _, c := range queues {
		if c.New != nil {
			unread.qosRows.Add(c.New.UUID)
			maps.Copy(changed, m.users[c.New.UUID])
		}
	}
	for uuid := range changed {
		unread.qosRows.Add(uuid)
		for port := range m.users[uuid] {
			unread.qosPorts.Add(m.rows[port].Text("name"))
		}
	}
}

// refer moves a row's reference from one row to another, either of which may be empty.
func (m *mirror) refer(user, from, to string, unread *changeSet) {
	if from == to {
		return
	}
	if from != "" {
		m.users.remove(from, user)
		unread.qosRows.Add(from)
	}
	if to != "" {
		m.users.add(to, user)
	}
}

// markQoS notes every row, as after an outage.
func (m *mirror) markQoS(unread *changeSet) {
	for name := range m.ports {
		unread.qosPorts.Add(name)
	}
	for uuid, row := range m.rows {
		if row.Table() == tableQoS || row.Table() == tableQueue {
			unread.qosRows.Add(uuid)
		}
	}
}

// QoSWake is [Switch.Wake] for [Switch.TakeQoSChanges]. It serves one reader of its own.
func (s *Switch) QoSWake() <-chan struct{} { return s.qosWake }

// TakeQoSChanges returns what changed since the last call. Each new connection reports everything.
func (s *Switch) TakeQoSChanges() QoSChanges {
	s.mu.Lock()
	ports := s.unread.qosPorts.Take()
	rows := s.unread.qosRows.Take()
	s.mu.Unlock()
	return QoSChanges{Ports: slices.Collect(maps.Keys(ports)), Rows: slices.Collect(maps.Keys(rows))}
}

// QoS returns the QoS row with this UUID.
func (s *Switch) QoS(uuid string) (QoS, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	row := s.mirror.row(tableQoS, uuid)
	if row == nil {
		return QoS{}, false
	}
	return s.mirror.joinQoS(row), true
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
	return s.mirror.queue(uuid)
}

// InUse reports whether a port refers to a QoS row, or a QoS row to a Queue row.
func (s *Switch) InUse(uuid string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.mirror.users[uuid]) > 0
}
