package vswitch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const maxVLAN = 4095

// PortSpec describes a port with one interface, of the same name.
type PortSpec struct {
	Bridge, Name, Type string
	// Options are exactly the interface's options.
	Options map[string]string
	// OtherConfig is merged into the Port row's.
	OtherConfig map[string]string
	// OFPortRequest is left as it is if 0.
	OFPortRequest int
}

// VLANSpec is a port's VLAN setting. A zero Tag, Mode or Trunks clears that column.
type VLANSpec struct {
	Tag    int
	Mode   string
	Trunks []int
	// Set and Unset edit keys of the Port row's other_config.
	Set   map[string]string
	Unset []string
}

// portPlan is a port as a transaction will leave it.
type portPlan struct {
	Port
	iface  string // the Interface row's UUID; empty for a bond
	tagged bool   // tells tag=0 from no tag
}

// port returns the transaction's own copy of a port, or nil.
func (tx *Tx) port(name string) *portPlan {
	if p, ok := tx.ports[name]; ok {
		return p
	}
	tx.s.mu.RLock()
	defer tx.s.mu.RUnlock()
	m := tx.s.mirror
	p, ok := m.ports[name]
	if !ok {
		return nil
	}
	if tx.bridges[p.Bridge] == nil { // from the same state as the port
		tx.bridges[p.Bridge] = new(m.bridges[p.Bridge])
	}
	tx.ports[name] = &portPlan{Port: p, iface: m.interfaces[p.Interface], tagged: !m.rows[p.UUID].Empty("tag")}
	return tx.ports[name]
}

// interfaceTaken reports whether a port of another name, such as a bond, keeps an
// interface of this name. A second one would fail the whole transaction.
func (tx *Tx) interfaceTaken(name string) bool {
	tx.s.mu.RLock()
	m := tx.s.mirror
	holder := m.rows[m.portOf[m.interfaces[name]]]
	tx.s.mu.RUnlock()
	if holder == nil || holder.Text("name") == name {
		return false
	}
	p := tx.port(holder.Text("name"))
	return p != nil && p.UUID == holder.UUID
}

// EnsurePort makes a port, or corrects it in place, which keeps its ofport. One
// found on another bridge is removed there and made afresh.
func (tx *Tx) EnsurePort(spec PortSpec) {
	p := tx.port(spec.Name)
	switch {
	case spec.Name == "":
		tx.refuse("a port for bridge %s has no name", spec.Bridge)
	case tx.bridge(spec.Bridge) == nil:
		tx.refuse("port %s: bridge %s: %w", spec.Name, spec.Bridge, ErrNoBridge)
	case tx.bridge(spec.Name) != nil:
		tx.refuse("port %s: a bridge has that name; choose another", spec.Name)
	case p != nil && p.iface == "" || tx.interfaceTaken(spec.Name):
		tx.refuse("port %s: a bond or another port's interface has that name; remove it or choose another", spec.Name)
	case p == nil || p.Bridge != spec.Bridge:
		tx.DeletePort(spec.Name)
		tx.createPort(spec)
	default:
		columns := ovsdb.Columns{}
		if cmp.Or(p.Type, "system") != cmp.Or(spec.Type, "system") {
			p.Type = spec.Type
			columns["type"] = text(p.Type)
		}
		if !maps.Equal(p.Options, spec.Options) {
			p.Options = maps.Clone(spec.Options)
			columns["options"] = textMap(p.Options)
		}
		if spec.OFPortRequest != 0 && p.OFPortRequest != spec.OFPortRequest {
			p.OFPortRequest = spec.OFPortRequest
			columns["ofport_request"] = ovsdb.Int(p.OFPortRequest)
		}
		tx.edit(tableInterface, p.iface, columns, nil)
		tx.edit(tablePort, p.UUID, nil, merge("other_config", &p.OtherConfig, spec.OtherConfig, nil))
	}
}

func (tx *Tx) createPort(spec PortSpec) {
	p := &portPlan{Port: Port{
		Name: spec.Name, Bridge: spec.Bridge, Interface: spec.Name, Type: spec.Type,
		Options: maps.Clone(spec.Options), OtherConfig: maps.Clone(spec.OtherConfig), OFPortRequest: spec.OFPortRequest,
	}}
	columns := ovsdb.Columns{"name": text(p.Name), "type": text(p.Type), "options": textMap(p.Options)}
	if p.OFPortRequest != 0 {
		columns["ofport_request"] = ovsdb.Int(p.OFPortRequest)
	}
	p.iface = tx.insert(tableInterface, columns)
	p.UUID = tx.insert(tablePort, ovsdb.Columns{"name": text(p.Name), "interfaces": ovsdb.Named(p.iface), "other_config": textMap(p.OtherConfig)})
	tx.ports[p.Name] = p
	tx.joining[p.Bridge] = append(tx.joining[p.Bridge], p.UUID)
}

// DeletePort removes a port and its interfaces, if it exists.
func (tx *Tx) DeletePort(name string) {
	if p := tx.port(name); p != nil {
		// The server removes rows that nothing refers to.
		tx.leaving[p.Bridge] = append(tx.leaving[p.Bridge], p.UUID)
		tx.ports[name] = nil
	}
}

// SetVLAN sets the VLAN columns of the very row that port was read from. If
// that row has gone, or goes before the commit, nothing happens: a successor of
// the same name may belong to another guest.
func (tx *Tx) SetVLAN(port Port, spec VLANSpec) {
	for _, vlan := range append([]int{spec.Tag}, spec.Trunks...) {
		if vlan < 0 || vlan > maxVLAN {
			tx.refuse("port %s: VLAN %d is not from 0 to %d", port.Name, vlan, maxVLAN)
			return
		}
	}
	switch spec.Mode {
	case "", "access", "trunk", "native-tagged", "native-untagged", "dot1q-tunnel":
	default:
		tx.refuse("port %s: %q is not a vlan_mode", port.Name, spec.Mode)
		return
	}
	p := tx.port(port.Name)
	if p == nil || p.UUID != port.UUID {
		return
	}
	// The three columns go together, so that another's write cannot leave a mixture.
	var columns ovsdb.Columns
	trunks := sortedSet(spec.Trunks)
	if p.Tag != spec.Tag || p.tagged != (spec.Tag != 0) || p.VLANMode != spec.Mode || !slices.Equal(p.Trunks, trunks) {
		p.Tag = spec.Tag
		p.tagged = spec.Tag != 0
		p.VLANMode = spec.Mode
		p.Trunks = trunks
		columns = ovsdb.Columns{"tag": ovsdb.Int(unlessZero(spec.Tag)...), "vlan_mode": text(unlessZero(spec.Mode)...), "trunks": ovsdb.Int(trunks...)}
	}
	tx.edit(tablePort, p.UUID, columns, merge("other_config", &p.OtherConfig, spec.Set, spec.Unset))
}
