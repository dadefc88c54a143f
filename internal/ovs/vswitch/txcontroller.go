package vswitch

import (
	"slices"
	"strings"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

// The switch wipes a bridge's flows when the bridge gains its first primary controller or loses its last. A service
// controller is dialled just the same, and does not count. For that count the switch goes by the type that a row
// had when it first read it, so a later change of the type wipes nothing.
const (
	primaryController = "primary"
	serviceController = "service"
)

func (row controllerRow) primary() bool {
	if row.Type != nil {
		return *row.Type == primaryController
	}
	return !strings.HasPrefix(row.Target, "p")
}

func (tx *Tx) controllers(bridge string) (rows []controllerRow) {
	tx.s.mu.RLock()
	defer tx.s.mu.RUnlock()
	for _, uuid := range tx.s.mirror.bridgeRows[bridge].Controllers {
		rows = append(rows, tx.s.mirror.controllerRows[uuid])
	}
	return rows
}

// insertController makes the row that is to replace a bridge's controllers.
func (tx *Tx) insertController(bridge string, spec BridgeSpec, keepFlows bool) (uuid string) {
	row := wire.Row{"target": spec.Controller, "connection_mode": "out-of-band", "inactivity_probe": int(spec.InactivityProbe.Milliseconds())}
	if keepFlows && !slices.ContainsFunc(tx.controllers(bridge), controllerRow.primary) {
		row["type"] = serviceController
	}
	return tx.insert(tableController, row)
}

// editController changes a bridge's Controller row in place, which wipes no flows.
func (tx *Tx) editController(bridge string, spec BridgeSpec) {
	probe := int(spec.InactivityProbe.Milliseconds())
	for _, row := range tx.controllers(bridge) {
		if row.Target != spec.Controller {
			continue
		}
		columns := wire.Row{}
		if row.InactivityProbe == nil || *row.InactivityProbe != probe {
			columns["inactivity_probe"] = probe
		}
		if spec.PrimaryController && !row.primary() {
			columns["type"] = primaryController
		}
		tx.edit(tableController, row.UUID, columns, nil)
	}
}
