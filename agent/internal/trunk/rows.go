package trunk

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Keys in an Interface's external_ids.
const (
	macKey = "attached-mac"
	// The Python agent keeps these on the guest's interface, and reads them when that goes.
	bridgeKey, trunkKey, subportsKey = "bridge_name", "trunk_id", "subport_ids"
)

// rows plans the OVSDB writes of one pass.
type rows struct {
	*vswitch.Tx
	brInt string
	dead  vswitch.VLANSpec
}

// removeOrphan removes br-int's end of a pair whose other end has gone, as it does with its bridge.
func (r rows) removeOrphan(near, far string) {
	row, _ := r.Port(far)
	if _, whole := r.Port(near); !whole && isPatch(row) && row.Bridge == r.brInt && row.Options["peer"] == near {
		r.DeletePort(far)
	}
}

// unplug removes a pair, given its end on a trunk bridge.
func (r rows) unplug(name string) {
	near, far, _ := ends(name)
	r.DeletePort(name)
	r.removeOrphan(near, far)
}

// plug makes a link, or corrects it in place. It returns why it cannot.
func (r rows) plug(bridge string, l link) (fault string) {
	// The bridge may have been made anew before the news of its old ports has come.
	r.removeOrphan(l.near, l.far)
	near, hasNear := r.Port(l.near)
	far, hasFar := r.Port(l.far)
	for _, end := range []struct {
		row    vswitch.Port
		bridge string
	}{{near, bridge}, {far, r.brInt}} {
		if row := end.row; row.Name != "" && (row.Bridge != end.bridge || !isPatch(row) || row.ExternalIDs[pipeline.PortIDKey] != l.portID) {
			return fmt.Sprintf("another port, on %s, has the name %s; remove that, or use a port with another id", row.Bridge, row.Name)
		}
	}
	ids := map[string]string{pipeline.PortIDKey: l.portID}
	if l.mac != "" {
		ids[macKey] = l.mac
	}
	ensure := func(bridge, name, peer string) vswitch.Port {
		r.EnsurePort(vswitch.PortSpec{Bridge: bridge, Name: name, Type: "patch", Options: map[string]string{"peer": peer}})
		row, _ := r.Port(name)
		r.SetExternalIDs(row, ids)
		return row
	}
	// The parent's end is an access port too, of the untagged frames. Left a trunk, it would get every VLAN's floods.
	near = ensure(bridge, l.near, l.far)
	access := near.VLANMode == "access" || near.VLANMode == "" && near.Tag != 0
	if !hasNear || !access || near.Tag != int(l.vlan) {
		r.SetVLAN(near, vswitch.VLANSpec{Tag: int(l.vlan), Mode: "access"})
	}
	// From here on the loop treats br-int's end as it does any port.
	far = ensure(r.brInt, l.far, l.near)
	if !hasFar {
		r.SetVLAN(far, r.dead)
	}
	return ""
}

// prepare keeps a trunk bridge's own port, which would hear every VLAN, out of the guest's traffic.
func (r rows) prepare(bridge string) {
	r.SetBridgeExternalID(bridge, pipeline.RoleKey, string(pipeline.Trunk))
	if own, ok := r.Port(bridge); ok {
		r.SetVLAN(own, r.dead)
	}
}

// admit takes a guest's interface off the dead VLAN, where os-vif's isolate_vif puts it on any bridge.
func (r rows) admit(guest vswitch.Port) {
	if guest.Tag == r.dead.Tag {
		r.SetVLAN(guest, vswitch.VLANSpec{})
	}
}

// describe keeps the Python agent's notes true, for a hand-back.
func (r rows) describe(guest vswitch.Port, trunkID string, links []link) {
	ids := map[string]string{bridgeKey: guest.Bridge, trunkKey: trunkID}
	want := []string{}
	for _, l := range links {
		if l.vlan != 0 {
			want = append(want, l.portID)
		}
	}
	var have []string
	err := json.Unmarshal([]byte(guest.ExternalIDs[subportsKey]), &have)
	slices.Sort(have)
	if err != nil || !slices.Equal(have, want) {
		text, _ := json.Marshal(want) // Strings always encode.
		ids[subportsKey] = string(text)
	}
	r.SetExternalIDs(guest, ids)
}
