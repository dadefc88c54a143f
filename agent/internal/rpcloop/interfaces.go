package rpcloop

import (
	"maps"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// deadVLAN is for an interface that is not wired. No flow of ours names that, but NORMAL would reach it: in the
// flows of others, and after a hand-back. As a trunk it has no VLAN for untagged frames.
var deadVLAN = vswitch.VLANSpec{Tag: int(pipeline.DeadVLAN), Mode: "trunk", Trunks: []int{int(pipeline.DeadVLAN)}}

// iface is a Port row on br-int, other than our patch ports and the bridge's own.
type iface struct {
	row vswitch.Port
	// portID is empty if the interface is no port's.
	portID string
	// cfg is the OVSDB configuration with our last write to the row.
	cfg int
	// formerVLAN is the local VLAN that it had when the agent started, if any.
	formerVLAN flow.VLAN
	// inherited is true while the flows of the last run are serving it.
	inherited bool
	// graceUntil is when a new interface goes to the dead VLAN, unless it is wired by then. It is zero once it has.
	graceUntil time.Time
}

// networkID returns the network that the interface was last wired to, by either agent.
func (i *iface) networkID() string { return i.row.OtherConfig[pipeline.NetworkIDKey] }

func (i *iface) hasDeadTrunk() bool {
	return i.row.VLANMode == deadVLAN.Mode && slices.Equal(i.row.Trunks, deadVLAN.Trunks)
}

func (i *iface) onDeadVLAN() bool { return i.row.Tag == deadVLAN.Tag && i.hasDeadTrunk() }

// hasVLAN reports whether the row is an access port just as spec says.
func (i *iface) hasVLAN(spec vswitch.VLANSpec) bool {
	for key, value := range spec.Set {
		if i.row.OtherConfig[key] != value {
			return false
		}
	}
	for _, key := range spec.Unset {
		if _, present := i.row.OtherConfig[key]; present {
			return false
		}
	}
	return i.row.Tag == spec.Tag && i.row.VLANMode == "" && len(i.row.Trunks) == 0
}

// isOperators reports whether an interface is the operator's own: no port's, now or before, and either a
// patch port or given VLAN settings on purpose.
func (i *iface) isOperators() bool {
	row := i.row
	if i.portID != "" || i.networkID() != "" || row.Tag == deadVLAN.Tag {
		return false
	}
	return row.Type == "patch" || row.Tag != 0 || row.VLANMode != "" || len(row.Trunks) > 0
}

// syncInterfaces deals with the interfaces that no port's state accounts for.
func (l *Loop) syncInterfaces(w *pass) {
	for name := range l.dirtyInterfaces.Take() {
		i := l.interfaces[name]
		if i == nil {
			l.switching.RemoveOperatorPort(name)
			l.tasks.Clear("interface " + name)
			continue
		}
		l.syncInterface(w, i)
	}
}

func (l *Loop) syncInterface(w *pass, i *iface) {
	name := i.row.Name
	leftover := i.portID == "" && l.bridges.IsLeftoverPatch(i.row)
	admitted := i.isOperators() && i.row.OFPort > 0 && !leftover
	if !admitted {
		l.switching.RemoveOperatorPort(name)
	}
	l.removeOldFlows(w, i)

	written := func(_ int, err error) {
		l.tasks.Done("interface "+name, err, func() { l.dirtyInterfaces.Add(name) })
	}
	warn := func(message string) { l.Log.WithField("interface", name).Warn(message) }
	switch {
	case leftover:
		warn("removing the patch port of a bridge that is no longer configured")
		w.Before.DeletePort(name)
		w.Before.Then(written)
	case i.isOperators() && i.row.Tag != 0 && i.hasDeadTrunk():
		// The operator has tagged a port that we had shut.
		w.Before.SetVLAN(i.row, vswitch.VLANSpec{Tag: i.row.Tag})
		w.Before.Then(written)
	case admitted:
		own := switching.OperatorPort{OFPort: flow.OFPort(i.row.OFPort), Mode: i.row.VLANMode, Tag: i.row.Tag, Trunks: i.row.Trunks}
		if l.networks.UsesVLAN(own.Carries) {
			warn("an interface that is no port's shares a VLAN with guests, and is not filtered")
		}
		l.switching.SetOperatorPort(name, own)
	case i.isOperators():
	case i.portID == "":
		if !i.onDeadVLAN() {
			warn("interface has no iface-id and goes to the dead VLAN; if it is your own, add it anew with a tag")
		}
		l.isolate(w, i)
	case !l.synced && !i.inherited:
		// No flow of the last run filters it.
		l.isolate(w, i)
	case l.synced && l.ports[i.portID].chosen() != i:
		// Another interface has the same port.
		l.isolate(w, i)
	}
}

// isolate puts an interface on the dead VLAN.
func (l *Loop) isolate(w *pass, i *iface) {
	i.inherited = false
	i.graceUntil = time.Time{}
	if !i.onDeadVLAN() {
		w.Before.SetVLAN(i.row, deadVLAN)
		l.awaitVLAN(w.Before, i)
	}
}

// awaitVLAN follows a write to an interface's VLAN settings. Its success shows in the next scan.
func (l *Loop) awaitVLAN(tx *reconcile.Transaction, i *iface) {
	tx.Then(func(cfg int, err error) {
		if cfg > 0 {
			i.cfg = cfg
			err = nil // Whatever was left out of the write, it was not this.
		}
		l.tasks.Done("VLAN settings", err, l.invalidateInterfaces)
	})
}

// invalidateInterfaces marks all interfaces and ports dirty.
func (l *Loop) invalidateInterfaces() {
	l.dirtyInterfaces.Add(slices.Collect(maps.Keys(l.interfaces))...)
	l.dirtyPorts.Add(l.portIDs()...)
}
