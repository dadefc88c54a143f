// Package owned finds and removes the bridges, ports and mirrors that bear an extension's name.
package owned

import "github.com/l2agent/l2agent/internal/ovs/vswitch"

// Key is the external_id that names the owner of a row.
const Key = "l2agent-owner"

// The kinds of Row.
const (
	Bridge = "bridge"
	Port   = "port"
	Mirror = "mirror"
)

// Row is something on a bridge, or the bridge itself.
type Row struct{ Kind, Bridge, Name string }

// Remove plans the removal of all that an owner has, and lists it.
func Remove(tx *vswitch.Tx, db *vswitch.Switch, owner string) (removed []Row) {
	for _, br := range db.Bridges() {
		for _, m := range br.Mirrors {
			if m.ExternalIDs[Key] == owner {
				tx.DeleteMirror(br.Name, m.UUID)
				removed = append(removed, Row{Mirror, br.Name, m.Name})
			}
		}
		for _, p := range db.Ports(br.Name) {
			if p.ExternalIDs[Key] == owner {
				tx.DeletePort(p.Name)
				removed = append(removed, Row{Port, br.Name, p.Name})
			}
		}
		if br.ExternalIDs[Key] != owner {
			continue
		}
		deleted := RemoveBridge(tx, db, br)
		if deleted {
			removed = append(removed, Row{Bridge, br.Name, br.Name})
		}
	}
	return removed
}

// RemoveBridge plans the removal of an owner's bridge, unless someone else has a port on it, such as an uplink.
func RemoveBridge(tx *vswitch.Tx, db *vswitch.Switch, br vswitch.Bridge) (deleted bool) {
	for _, p := range db.Ports(br.Name) {
		if p.Name != br.Name && p.ExternalIDs[Key] != br.ExternalIDs[Key] {
			return false
		}
	}
	tx.DeleteBridge(br.Name)
	return true
}
