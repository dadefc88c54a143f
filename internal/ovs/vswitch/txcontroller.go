package vswitch

import (
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// The switch wipes a bridge's flows when the bridge gains its first primary controller or loses its last. A service
// controller is dialled just the same, and does not count. For that count the switch goes by the type that a row
// had when it first read it, so a later change of the type wipes nothing.
const (
	primaryController = "primary"
	serviceController = "service"
)

// isPrimary takes a row without a type as the switch does: a target that listens is a service controller.
func isPrimary(controller *ovsdb.Row) bool {
	if controller.Empty("type") {
		return !strings.HasPrefix(controller.Text("target"), "p")
	}
	return controller.Text("type") == primaryController
}

func (tx *Tx) controllers(bridge string) (rows []*ovsdb.Row) {
	tx.s.mu.RLock()
	defer tx.s.mu.RUnlock()
	m := tx.s.mirror
	for _, uuid := range m.rows[bridge].Set("controller") {
		rows = append(rows, m.rows[uuid])
	}
	return rows
}

// insertController makes the row that is to replace a bridge's controllers.
func (tx *Tx) insertController(bridge string, spec BridgeSpec, keepFlows bool) (uuid string) {
	row := ovsdb.Columns{"target": text(spec.Controller), "connection_mode": text("out-of-band"), "inactivity_probe": ovsdb.Int(spec.InactivityProbe.Milliseconds())}
	if keepFlows && !slices.ContainsFunc(tx.controllers(bridge), isPrimary) {
		row["type"] = text(serviceController)
	}
	return tx.insert(tableController, row)
}

// editController changes a bridge's Controller row in place, which wipes no flows.
func (tx *Tx) editController(bridge string, spec BridgeSpec) {
	probe := spec.InactivityProbe.Milliseconds()
	for _, row := range tx.controllers(bridge) {
		if row.Text("target") != spec.Controller {
			continue
		}
		columns := ovsdb.Columns{}
		// Unset, the column means the switch's default, and 0 means never.
		if row.Empty("inactivity_probe") || row.Int("inactivity_probe") != probe {
			columns["inactivity_probe"] = ovsdb.Int(probe)
		}
		if spec.PrimaryController && !isPrimary(row) {
			columns["type"] = text(primaryController)
		}
		tx.edit(tableController, row.UUID, columns, nil)
	}
}
