package rpcloop

import (
	"github.com/l2agent/l2agent/agent/internal/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/intent"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// inPlace reports whether the interface of an attachment is still there, under the same number.
func (l *Loop) inPlace(at *attachment) bool {
	return l.interfaces[at.iface.row.Name] == at.iface && at.iface.row.OFPort == int(at.OFPort)
}

func (l *Loop) stillHolds(p *port) bool {
	b := p.binding
	return l.inPlace(p.at) && (b.State == intent.Pending ||
		b.State == intent.Bound && b.Port.AdminStateUp && keyOf(b.Port) == p.at.network.key)
}

// detach unwires a port, and reports whether that is done. An interface that is still there is shut
// before its filter goes, or it would receive whatever its VLAN carries.
func (l *Loop) detach(w *work, p *port) bool {
	at := p.at
	// The row may have lost this port's id and stayed.
	if i := l.interfaces[at.iface.row.Name]; i != nil && i.row.UUID == at.iface.row.UUID && i.row.OFPort == int(at.OFPort) && !l.isolate(w, i) {
		l.gag(w, p)
		l.awaitIsolation(p, i)
		return false
	}
	if !l.inPlace(at) {
		// Whoever plugged the port again waits to hear it come up, which takes a change of status.
		l.report(p, reportedDown)
	}
	p.at = nil
	delete(l.holders, int(at.OFPort))
	l.brInt.DiscardFrames(at.OFPort)
	l.firewall.RemovePort(p.id)
	l.routers.removePort(w, p.id)
	at.network.departing = l.firewall.Stateful()
	w.write(l.brInt, func(c *flowmgr.Change) error {
		c.Drop(l.firewallOwner, pipeline.PortScope(p.id))
		c.Drop(l.forwardingOwner, pipeline.PortScope(p.id))
		return nil
	}, func(error) {
		at.network.departing = false
		l.releaseAddresses(at.network, at.FixedIPs)
		l.inbox.bell.Ring() // for any port that waits
	})
	l.extensions.DeletePort(p.id)
	l.leave(at.network, p)
	for _, i := range p.interfaces {
		l.dirty.interfaces.add(i.row.Name)
	}
	return true
}

func (l *Loop) awaitIsolation(p *port, i *iface) {
	l.awaiting.add(p.id)
	if i.isDead() {
		l.setState(p, control.PortBuild, waitingForSwitch+" to put it on the dead VLAN")
	} else {
		l.setState(p, control.PortBuild, waitingForDatabase+" to put it on the dead VLAN")
	}
}

// gag stops a port from sending without waiting for OVSDB, which may be away. Its filter stays, and the
// next write of its flows lifts the gag.
func (l *Loop) gag(w *work, p *port) {
	at := p.at
	if at.stale = true; !at.gagged {
		at.gagged = true
		w.write(l.brInt, func(c *flowmgr.Change) error {
			return c.Set(l.forwardingOwner, pipeline.PortScope(p.id), []flow.Flow{forwarding.Gag(at.OFPort)})
		}, func(err error) { at.gagged = err == nil })
	}
}

// closeUnhandled shuts the ports that are open only on the strength of a required extension's flows from
// the last run. If the switch has lost those, no one can put them back.
func (l *Loop) closeUnhandled(w *work) {
	for _, p := range l.ports {
		if p.at != nil && p.at.open && l.extensions.WaitingFor(p.id, true) != "" {
			p.at.open = false
			l.gag(w, p)
			l.dirty.ports.add(p.id)
		}
	}
}
