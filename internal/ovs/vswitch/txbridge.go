package vswitch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

var allProtocols = []string{"OpenFlow10", "OpenFlow11", "OpenFlow12", "OpenFlow13", "OpenFlow14", "OpenFlow15"}

// BridgeSpec is what a bridge should have. A zero field leaves that part alone.
type BridgeSpec struct {
	Name string
	// Create allows a missing bridge to be made; otherwise it is an [ErrNoBridge].
	Create bool
	// DatapathType "system" is the same as an empty column.
	DatapathType string
	// Protocols are added to those of the bridge, unless it lists none and so offers all. With a Controller it then
	// gets a list of all: the Python agent would make one, which drops its own connection and can leave it hanging.
	Protocols []string
	// Controller, if the bridge lacks that target, replaces its controllers.
	Controller      string
	InactivityProbe time.Duration
	// PrimaryController turns a service controller into a primary one, which gets packets unasked.
	// Set it only once the switch has applied the row.
	PrimaryController bool
	McastSnooping     *bool
	// OtherConfig is merged into the bridge's.
	OtherConfig map[string]string
}

// bridge returns the transaction's own copy of a bridge, or nil.
func (tx *Tx) bridge(name string) *Bridge {
	if tx.bridges[name] == nil {
		if b, ok := tx.s.Bridge(name); ok {
			tx.bridges[name] = &b
		}
	}
	return tx.bridges[name]
}

// EnsureBridge gives a bridge what spec says, secure fail mode, and no in-band
// control. Changing the fail mode, the datapath type or the controllers can wipe
// a bridge's flows, so each is written only if it is wrong.
func (tx *Tx) EnsureBridge(spec BridgeSpec) {
	b := tx.bridge(spec.Name)
	if b == nil {
		b = tx.createBridge(spec)
	}
	if b == nil {
		return
	}

	columns := ovsdb.Columns{}
	keepsFlows := b.FailMode == "secure"
	if !keepsFlows {
		b.FailMode = "secure"
		columns["fail_mode"] = text(b.FailMode)
	}
	if spec.DatapathType != "" && spec.DatapathType != cmp.Or(b.DatapathType, "system") {
		b.DatapathType = spec.DatapathType
		columns["datapath_type"] = text(b.DatapathType)
	}
	if on := spec.McastSnooping; on != nil && *on != b.McastSnooping {
		b.McastSnooping = *on
		columns["mcast_snooping_enable"] = ovsdb.Bool(*on)
	}
	if slices.Contains(b.Controllers, spec.Controller) {
		tx.editController(b.UUID, spec)
	} else if spec.Controller != "" {
		b.Controllers = []string{spec.Controller}
		columns["controller"] = ovsdb.Named(tx.insertController(b.UUID, spec, keepsFlows))
	}

	// In-band control installs hidden flows that outrank ours.
	config := map[string]string{}
	maps.Copy(config, spec.OtherConfig)
	config["disable-in-band"] = "true"
	mutations := merge("other_config", &b.OtherConfig, config, nil)
	wanted := spec.Protocols
	if len(b.Protocols) == 0 {
		wanted = nil
		if spec.Controller != "" {
			wanted = allProtocols
		}
	}
	if all := sortedSet(slices.Concat(b.Protocols, wanted)); len(all) > len(b.Protocols) {
		b.Protocols = all
		mutations = append(mutations, ovsdb.Add("protocols", text(all...))...)
	}
	tx.edit(tableBridge, b.UUID, columns, mutations)
}

func (tx *Tx) createBridge(spec BridgeSpec) *Bridge {
	switch {
	case !spec.Create || spec.Name == "":
		tx.refuse("bridge %s: %w", spec.Name, ErrNoBridge)
		return nil
	case tx.port(spec.Name) != nil || tx.interfaceTaken(spec.Name):
		tx.refuse("bridge %s: a port already has that name; remove it or choose another", spec.Name)
		return nil
	}
	b := &Bridge{Name: spec.Name, DatapathType: spec.DatapathType, Protocols: sortedSet(spec.Protocols)}
	b.UUID = tx.insert(tableBridge, ovsdb.Columns{"name": text(b.Name), "datapath_type": text(b.DatapathType), "protocols": text(b.Protocols...)})
	tx.bridges[b.Name] = b

	tx.s.mu.RLock()
	root := tx.s.mirror.root
	tx.s.mu.RUnlock()
	tx.edit(tableSystem, root, nil, ovsdb.Add("bridges", ovsdb.Named(b.UUID)))
	tx.createPort(PortSpec{Bridge: b.Name, Name: b.Name, Type: "internal"})
	return b
}

// DeleteBridge removes a bridge with all that is on it, if it exists. Ask nothing more of that bridge in this transaction.
func (tx *Tx) DeleteBridge(name string) {
	b := tx.bridge(name)
	if b == nil {
		return
	}
	tx.s.mu.RLock()
	root := tx.s.mirror.root
	tx.s.mu.RUnlock()
	tx.edit(tableSystem, root, nil, ovsdb.Remove("bridges", ovsdb.RefOrNamed(b.UUID)))
}

// SetBridgeExternalID sets one key of a bridge's external_ids.
func (tx *Tx) SetBridgeExternalID(bridge, key, value string) {
	b := tx.bridge(bridge)
	if b == nil {
		tx.refuse("bridge %s: %w", bridge, ErrNoBridge)
		return
	}
	tx.edit(tableBridge, b.UUID, nil, merge("external_ids", &b.ExternalIDs, map[string]string{key: value}, nil))
}
