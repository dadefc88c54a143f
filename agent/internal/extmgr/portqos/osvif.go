package portqos

import (
	"github.com/google/uuid"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// os-vif gives each port of the kernel datapath a QoS row of its default_qos_type, for Neutron to replace if it has
// a limit. That row is never edited or deleted here, as os-vif looks it up to delete it when it unplugs the port.

// replacesKey, in the external_ids of a port's QoS row, holds the UUID of the row of os-vif's that the port had before.
const replacesKey = "l2agent-replaces"

// osVIFNamespace is that of the version 5 UUID which os-vif derives from a port's name, and stores as its row's id.
var osVIFNamespace = uuid.MustParse("68da264a-847f-42a8-8ab0-5e774aee3d95")

// isOSVIFs reports whether a row is as os-vif makes it. One that the operator has given queues or settings is theirs.
func isOSVIFs(q vswitch.QoS) bool {
	return q.Type != "" && q.ExternalIDs["_type"] == q.Type && len(q.Queues) == 0 && len(q.OtherConfig) == 0
}

// replacedRow returns the UUID of os-vif's row for a port that now has the given one, or is empty if there is none.
func (r *Reconciler) replacedRow(port string, have vswitch.QoS) string {
	if isOSVIFs(have) {
		return have.UUID
	}
	row, ok := r.db.QoS(have.ExternalIDs[replacesKey])
	if !ok {
		// The Python agent keeps no record.
		row, _ = r.db.FindQoS(uuid.NewSHA1(osVIFNamespace, []byte(port)).String())
	}
	if !isOSVIFs(row) {
		return ""
	}
	return row.UUID
}

// endShaping takes an owner's row from a port, and gives it back os-vif's.
//
// That takes two writes. Given linux-noop, the switch leaves the device's qdisc as it is, and the limit would hold
// for ever. So the row first loses its type, and is replaced once the switch has removed the qdisc.
func (r *Reconciler) endShaping(tx *vswitch.Tx, port vswitch.Port, have vswitch.QoS, owner string) {
	original := r.replacedRow(port.Name, have)
	switch {
	case original == "":
		tx.SetPortQoS(port, "")
	case have.Type != "":
		// Without a _type, the Python agent does not take it for a row that can hold a limit.
		tx.PutQoS(vswitch.QoS{UUID: have.UUID, ExternalIDs: map[string]string{"id": port.Name, ownerKey: owner, replacesKey: original}})
	case r.qdiscRemoved(port.Name):
		tx.SetPortQoS(port, original)
	}
}

// qdiscRemoved reports whether the switch has applied the port's row without a type. If not, the next pass asks again.
func (r *Reconciler) qdiscRemoved(port string) bool {
	// A database that is restored counts from an earlier number.
	cfg := r.db.NextCfg()
	if first, asked := r.wereClearing[port]; asked {
		cfg = min(cfg, first)
	}
	if r.db.System().CurCfg >= cfg {
		return true
	}
	r.clearing[port] = cfg
	return false
}
