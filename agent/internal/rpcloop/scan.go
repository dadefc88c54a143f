package rpcloop

import (
	"maps"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// iface is a Port row on br-int, other than our patch ports and the bridge's own.
type iface struct {
	row vswitch.Port
	// id names the port that the interface is for, and is empty if there is none.
	id string
	// cfg is the OVSDB configuration with our last write to the row.
	cfg int
	// formerVLAN is the local VLAN that it had when the agent started, if any.
	formerVLAN flow.VLAN
	// inherited is true while the flows of the last run are serving the interface.
	inherited bool
	// graceUntil is when a new interface goes to the dead VLAN, unless it is wired by then.
	graceUntil time.Time
}

func (i *iface) noteFormerVLAN() {
	if i.row.Tag > 0 && i.row.Tag < int(pipeline.DeadVLAN) && i.row.OtherConfig[pipeline.NetworkIDKey] != "" {
		i.formerVLAN = flow.VLAN(i.row.Tag)
	}
}

// graceTime spares a port that is wired promptly a write to its row, which costs the switch a pass over all its ports.
const graceTime = 250 * time.Millisecond

// deadVLAN is for an interface that is not wired. No flow of ours names that, but NORMAL would reach it: in the
// flows of others, and after a hand-back. As a trunk it has no VLAN for untagged frames.
var deadVLAN = vswitch.VLANSpec{Tag: int(pipeline.DeadVLAN), Mode: "trunk", Trunks: []int{int(pipeline.DeadVLAN)}}

func (i *iface) hasDeadTrunk() bool {
	return i.row.VLANMode == deadVLAN.Mode && slices.Equal(i.row.Trunks, deadVLAN.Trunks)
}

// unmanaged reports whether an interface is the operator's own: no port's, now or before, and either a
// patch port or given VLAN settings on purpose.
func (i *iface) unmanaged() bool {
	row := i.row
	if i.id != "" || row.OtherConfig[pipeline.NetworkIDKey] != "" || row.Tag == int(pipeline.DeadVLAN) {
		return false
	}
	return row.Type == "patch" || !i.bare()
}

// bare reports whether an interface has no VLAN settings, which makes it a trunk of every VLAN.
func (i *iface) bare() bool { return i.row.Tag == 0 && i.row.VLANMode == "" && len(i.row.Trunks) == 0 }

// scan reads what has changed in OVSDB, and marks what depends on it.
func (l *Loop) scan() {
	// Read first, so that the rows are no older than the configuration that is taken to be applied.
	system := l.DB.System()
	changes := l.DB.TakeChanges()
	l.trunks.SwitchChanged(changes)
	if system.CurCfg != l.applied {
		l.applied = system.CurCfg
		maps.Copy(l.dirty.ports, take(&l.awaiting))
	}
	if changes.System && l.DB.System().CurCfg != system.CurCfg {
		l.inbox.bell.Ring()
	}
	l.host.DatapathTypes, l.host.InterfaceTypes = system.DatapathTypes, system.InterfaceTypes
	l.tunnels.setOffload(system.HardwareOffload)

	if changes.Connection && l.DB.Connected() {
		l.forgetLostWrites()
		l.recover()
	}
	if changes.Bridges {
		l.dirty.topology = true
		l.findAncillaryBridges()
	}
	var followed []string
	for _, name := range changes.Ports {
		row, _ := l.DB.Port(name)
		l.numbering.scan(name, row)
		if l.isOurPatch(name) {
			l.dirty.topology = true
			continue
		}
		if id := l.scanInterface(name, row); id != "" {
			followed = append(followed, id)
		}
		l.scanTunnel(name, row)
		l.scanAncillary(name, row)
	}
	if len(followed) > 0 {
		l.Source.Follow(followed...)
	}
}

// forgetLostWrites keeps ports from waiting for configurations that a restored or new database never had.
func (l *Loop) forgetLostWrites() {
	last := l.DB.NextCfg()
	for _, br := range l.bridges {
		br.cfg = min(br.cfg, last)
	}
	for _, i := range l.interfaces {
		i.cfg = min(i.cfg, last)
	}
	maps.Copy(l.dirty.ports, take(&l.awaiting))
}

// scanInterface takes note of a row, which is empty if the port is gone. It returns the id of a new port.
func (l *Loop) scanInterface(name string, row vswitch.Port) (newPort string) {
	i := l.interfaces[name]
	here := row.Bridge == l.brInt.name && name != l.brInt.name
	if i == nil && !here {
		return ""
	}
	l.dirty.interfaces.add(name)
	id := row.ExternalIDs[pipeline.PortIDKey]
	if i != nil {
		l.countTag(i, -1)
		if !here || i.row.UUID != row.UUID || i.id != id {
			l.unplug(i)
			delete(l.interfaces, name)
			i = nil
		}
	}
	if !here {
		return ""
	}
	if i == nil {
		i = &iface{id: id}
		if l.synced && !l.Config.OVS.IGMPSnooping {
			i.graceUntil = time.Now().Add(graceTime)
		}
		l.interfaces[name] = i
		newPort = l.plug(i)
	}
	i.inherited = i.inherited && row.OFPort == i.row.OFPort && row.Tag == i.row.Tag
	i.row = row
	l.countTag(i, +1)
	if id != "" {
		l.dirty.ports.add(id)
	}
	return newPort
}

// guardInterfaces deals with the interfaces that no port accounts for.
func (l *Loop) guardInterfaces(w *work) {
	for name := range take(&l.dirty.interfaces) {
		i := l.interfaces[name]
		admit := i != nil && i.unmanaged() && i.row.OFPort > 0 && !l.isLeftoverPatch(i.row)
		if !admit {
			l.switching.RemoveOperatorPort(name)
		}
		if i != nil {
			l.disinherit(w, i)
		}
		again := func() { l.dirty.interfaces.add(name) }
		switch {
		case i == nil:
			l.outcome("interface "+name, nil, nil)
		case i.id == "" && l.isLeftoverPatch(i.row):
			l.Log.WithField("interface", name).Warn("removing the patch port of a bridge that is no longer configured")
			w.before.DeletePort(name)
			w.before.then(func(_ int, err error) { l.outcome("interface "+name, err, again) })
		case i.unmanaged() && i.row.Tag != 0 && i.hasDeadTrunk():
			// The operator has tagged a port that we had shut.
			w.before.SetVLAN(i.row, vswitch.VLANSpec{Tag: i.row.Tag})
			w.before.then(func(_ int, err error) { l.outcome("interface "+name, err, again) })
		case admit:
			if l.synced && l.overhears(i) {
				l.Log.WithField("interface", name).Warn("an interface that is no port's shares a VLAN with guests, and is not filtered")
			}
			l.switching.SetOperatorPort(name, i.operatorPort())
		case i.unmanaged():
		case i.id == "":
			if !i.isDead() {
				l.Log.WithField("interface", name).
					Warn("interface has no iface-id and goes to the dead VLAN; if it is your own, add it anew with a tag")
			}
			l.isolate(w, i)
		case !l.synced && !i.inherited, l.synced && l.ports[i.id].chosen() != i:
			l.isolate(w, i)
		}
	}
}

func (i *iface) operatorPort() switching.OperatorPort {
	return switching.OperatorPort{OFPort: flow.OFPort(i.row.OFPort), Mode: i.row.VLANMode, Tag: i.row.Tag, Trunks: i.row.Trunks}
}

func (i *iface) isDead() bool { return i.row.Tag == deadVLAN.Tag && i.hasDeadTrunk() }

// isolate puts an interface on the dead VLAN, and reports whether the switch already has it there.
func (l *Loop) isolate(w *work, i *iface) bool {
	i.inherited, i.graceUntil = false, time.Time{}
	if i.isDead() {
		return l.applied >= i.cfg
	}
	l.setVLAN(w.before, i, deadVLAN)
	return false
}

// park is isolate for a port that may be wired in a moment.
func (l *Loop) park(w *work, p *port, i *iface) {
	if time.Now().Before(i.graceUntil) {
		l.wakeAt(p, i.graceUntil)
		return
	}
	l.isolate(w, i)
}

// setVLAN plans a write to a row. Its success shows in the next scan.
func (l *Loop) setVLAN(tx *transaction, i *iface, spec vswitch.VLANSpec) {
	tx.SetVLAN(i.row, spec)
	tx.then(func(cfg int, err error) {
		if cfg > 0 {
			i.cfg, err = cfg, nil // Whatever was left out of the write, it was not this.
		}
		l.outcome("VLAN settings", err, func() {
			for name, i := range l.interfaces {
				l.dirty.interfaces.add(name)
				l.dirty.ports.add(i.id)
			}
		})
	})
}
