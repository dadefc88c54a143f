package vswitch

import "github.com/l2agent/l2agent/internal/ovs/ovsdb"

const txSteeringKey = "tx-steering"

// SetTxSteering sets other_config:tx-steering of a port's interface, or removes it if mode is empty. Like
// [Tx.SetVLAN], it does nothing if the very row that port was read from has gone.
func (tx *Tx) SetTxSteering(port Port, mode string) {
	p := tx.port(port.Name)
	if p == nil || p.UUID != port.UUID || p.iface == "" || p.TxSteering == mode {
		return
	}
	p.TxSteering = mode
	mutations := ovsdb.Remove("other_config", text(txSteeringKey))
	if mode != "" {
		mutations = append(mutations, ovsdb.Add("other_config", textMap(map[string]string{txSteeringKey: mode}))...)
	}
	tx.edit(tableInterface, p.iface, nil, mutations)
}

// SetExternalIDs merges keys into the external_ids of a port's interface. Like [Tx.SetVLAN], it does
// nothing if the very row that port was read from has gone.
func (tx *Tx) SetExternalIDs(port Port, ids map[string]string) {
	if p := tx.port(port.Name); p != nil && p.UUID == port.UUID && p.iface != "" {
		tx.edit(tableInterface, p.iface, nil, merge("external_ids", &p.ExternalIDs, ids, nil))
	}
}

// Port returns a port as the transaction will leave it, so that a new one can be given further settings.
func (tx *Tx) Port(name string) (Port, bool) {
	if p := tx.port(name); p != nil {
		return p.clone(), true
	}
	return Port{}, false
}
