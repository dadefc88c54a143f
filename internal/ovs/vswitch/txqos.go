package vswitch

import (
	"maps"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// PutQoS makes a QoS row and its queues exactly as want says, and returns what stands for the row in
// [Tx.SetPortQoS]. A row with a UUID is corrected in place, and one without is made. Queues that are left
// out stay in the database.
func (tx *Tx) PutQoS(want QoS) string {
	queues := map[int]string{}
	moved := false
	have, exists := tx.s.QoS(want.UUID)
	for number, queue := range want.Queues {
		old, exists := tx.s.Queue(queue.UUID)
		columns := differing(old.OtherConfig, queue.OtherConfig, old.ExternalIDs, queue.ExternalIDs)
		if exists {
			tx.edit(tableQueue, queue.UUID, columns, nil)
		} else {
			queue.UUID = tx.insert(tableQueue, columns)
		}
		queues[number] = queue.UUID
		moved = moved || queue.UUID != have.Queues[number].UUID
	}
	columns := differing(have.OtherConfig, want.OtherConfig, have.ExternalIDs, want.ExternalIDs)
	if have.Type != want.Type {
		columns["type"] = text(want.Type)
	}
	if moved || len(have.Queues) != len(want.Queues) {
		columns["queues"] = ovsdb.RefMap(queues)
	}
	if !exists {
		return tx.insert(tableQoS, columns)
	}
	tx.edit(tableQoS, want.UUID, columns, nil)
	return want.UUID
}

func differing(haveConfig, wantConfig, haveIDs, wantIDs map[string]string) ovsdb.Columns {
	columns := ovsdb.Columns{}
	if !maps.Equal(haveConfig, wantConfig) {
		columns["other_config"] = textMap(wantConfig)
	}
	if !maps.Equal(haveIDs, wantIDs) {
		columns["external_ids"] = textMap(wantIDs)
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
	tx.edit(tablePort, p.UUID, ovsdb.Columns{"qos": ovsdb.RefOrNamed(unlessZero(qos)...)}, nil)
}

// SetPolicing sets the policing of the very row that port was read from, in kilobits, and with it one key
// of the interface's external_ids. An empty value removes the key.
func (tx *Tx) SetPolicing(port Port, rate, burst int, key, value string) {
	p := tx.port(port.Name)
	if p == nil || p.UUID != port.UUID || p.iface == "" {
		return
	}
	var columns ovsdb.Columns
	if p.PolicingRate != rate || p.PolicingBurst != burst {
		p.PolicingRate = rate
		p.PolicingBurst = burst
		columns = ovsdb.Columns{"ingress_policing_rate": ovsdb.Int(rate), "ingress_policing_burst": ovsdb.Int(burst)}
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
	tx.ops = append(tx.ops, ovsdb.Delete(table, byUUID(uuid)))
}
