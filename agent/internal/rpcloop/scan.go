package rpcloop

import (
	"maps"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// graceTime is how long a new interface is spared the dead VLAN, as it may be wired by then.
const graceTime = 250 * time.Millisecond

// scan reads what has changed in OVSDB, and marks what depends on it.
func (l *Loop) scan() {
	// Read first, so that the rows are no older than the configuration that is taken to be applied.
	system := l.DB.System()
	changes := l.DB.TakeChanges()
	l.trunks.SwitchChanged(changes)
	if system.CurCfg != l.applied {
		l.applied = system.CurCfg
		maps.Copy(l.dirtyPorts, l.awaitingSwitch.Take())
	}
	if changes.System && l.DB.System().CurCfg != system.CurCfg {
		l.inbox.Bell.Ring()
	}
	l.host.DatapathTypes = system.DatapathTypes
	l.host.InterfaceTypes = system.InterfaceTypes
	l.bridges.SetOffload(system.HardwareOffload)

	if changes.Connection && l.DB.Connected() {
		l.forgetLostWrites()
		l.retryAll()
	}
	if changes.Bridges {
		l.bridges.Invalidate()
		l.ownRows.Invalidate()
		l.ancillary.Find()
	}
	var newPorts []string
	for _, name := range changes.Ports {
		row, _ := l.DB.Port(name)
		isLink := l.bridges.Scan(name, row)
		if isLink {
			continue
		}
		isOwned := l.ownRows.Scan(name, row)
		if isOwned {
			row = vswitch.Port{} // It is nothing to the rest of the agent.
		}
		id := l.scanInterface(name, row)
		if id != "" {
			newPorts = append(newPorts, id)
		}
		l.networks.Scan(name, row)
		l.ancillary.Scan(name, row)
		l.iptables.Scan(name, row.Name != "")
	}
	if len(newPorts) > 0 {
		l.Source.Follow(newPorts...)
	}
}

// forgetLostWrites keeps ports from waiting for configurations that a restored or new database never had.
func (l *Loop) forgetLostWrites() {
	last := l.DB.NextCfg()
	l.bridges.ForgetLostWrites(last)
	for _, i := range l.interfaces {
		i.cfg = min(i.cfg, last)
	}
	maps.Copy(l.dirtyPorts, l.awaitingSwitch.Take())
}

// scanInterface takes note of a row, which is empty if it is gone. It returns the id of a new port.
func (l *Loop) scanInterface(name string, row vswitch.Port) (newPort string) {
	brInt := l.bridges.Int.Name()
	here := row.Bridge == brInt && name != brInt
	id := row.ExternalIDs[pipeline.PortIDKey]
	if old := l.interfaces[name]; old != nil {
		l.networks.CountTags(old.row, -1)
		if !here || old.row.UUID != row.UUID || old.portID != id {
			l.unplug(old)
		}
	}
	if !here {
		return ""
	}
	if l.interfaces[name] == nil {
		newPort = l.plug(name, id)
	}
	i := l.interfaces[name]
	i.inherited = i.inherited && row.OFPort == i.row.OFPort && row.Tag == i.row.Tag
	i.row = row
	l.networks.CountTags(row, +1)
	l.dirtyInterfaces.Add(name)
	if id != "" {
		l.dirtyPorts.Add(id)
	}
	return newPort
}

// plug adds an interface, and returns the id of its port if that is new too.
func (l *Loop) plug(name, id string) (newPort string) {
	i := &iface{portID: id}
	if l.synced && !l.Config.OVS.IGMPSnooping {
		i.graceUntil = time.Now().Add(graceTime)
	}
	l.interfaces[name] = i
	if id == "" {
		return ""
	}
	p := l.ports[id]
	if p == nil {
		p = &localPort{id: id}
		l.ports[id] = p
		newPort = id
	}
	p.interfaces = append(p.interfaces, i)
	l.due.RetryNow(id)
	if len(p.interfaces) > 1 {
		l.Log.WithField("port", id).Warn("several interfaces have this port's iface-id; only one is wired")
	}
	return newPort
}

func (l *Loop) unplug(i *iface) {
	delete(l.interfaces, i.row.Name)
	l.dirtyInterfaces.Add(i.row.Name)
	if p := l.ports[i.portID]; p != nil {
		p.interfaces = slices.DeleteFunc(p.interfaces, func(other *iface) bool { return other == i })
		l.dirtyPorts.Add(p.id)
	}
}
