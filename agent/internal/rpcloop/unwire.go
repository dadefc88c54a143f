package rpcloop

import (
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// inPlace reports whether the interface of an attachment is still there, under the same number.
func (l *Loop) inPlace(at *attachment) bool {
	return l.interfaces[at.iface.row.Name] == at.iface && at.iface.row.OFPort == int(at.OFPort)
}

func (l *Loop) stillHolds(p *port) bool {
	b := p.binding
	return l.inPlace(p.at) && (b.State == source.Pending ||
		b.State == source.Bound && b.Port.AdminStateUp && keyOf(b.Port) == p.at.network.key)
}

// detach unwires a port.
func (l *Loop) detach(w *work, p *port) {
	at := p.at
	if !l.inPlace(at) {
		// Whoever plugged the port again waits to hear it come up, which takes a change of status.
		l.report(p, reportedDown)
	}
	p.at = nil
	delete(l.holders, int(at.OFPort))
	l.brInt.DiscardFrames(at.OFPort)
	at.network.departing = l.firewall.Stateful()
	l.removeFlows(w, p, func() {
		at.network.departing = false
		l.releaseAddresses(at.network, at.FixedIPs)
		l.inbox.bell.Ring() // for any port that waits
	})
	l.extensions.DeletePort(p.id)
	l.leave(at.network, p)
	for _, i := range p.interfaces {
		l.dirty.interfaces.add(i.row.Name)
	}
}

// removeFlows shuts a port both ways, and calls done when the switch has heard of it or is away.
func (l *Loop) removeFlows(w *work, p *port, done func()) {
	l.firewall.RemovePort(p.id)
	l.switching.RemovePort(p.id)
	l.routers.removePort(w, p.id)
	w.write(l.brInt, func(c *flowmgr.Change) error {
		c.Drop(l.firewallOwner, pipeline.PortScope(p.id))
		c.Drop(l.forwardingOwner, switching.PortScope(p.id))
		c.Drop(l.forwardingOwner, pipeline.PortScope(p.id))
		return nil
	}, func(error) { done() })
}

// closeUnhandled shuts the ports that are open only on the strength of a required extension's flows from
// the last run. If the switch has lost those, no one can put them back.
func (l *Loop) closeUnhandled(w *work) {
	for _, p := range l.ports {
		if p.at != nil && p.at.open && l.extensions.WaitingFor(p.id, true) != "" {
			p.at.open, p.at.stale, p.at.wired = false, true, false
			l.removeFlows(w, p, func() {})
			l.dirty.ports.add(p.id)
		}
	}
}
