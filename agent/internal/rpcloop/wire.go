package rpcloop

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

const (
	waitingForSwitch   = "waiting for ovs-vswitchd"
	waitingForDatabase = "waiting for ovsdb-server"
	// waitingForExtension is followed by its name.
	waitingForExtension = "waiting for extension "
)

// processPorts takes each dirty port as far as it can go. All that are leaving go first, as others may be
// waiting for their port numbers and segments.
func (l *Loop) processPorts(w *work) {
	var staying []*port
	maps.Copy(l.dirty.ports, take(&l.flushing))
	for _, id := range sorted(take(&l.dirty.ports)) {
		p := l.ports[id]
		if p == nil {
			continue
		}
		before := p.binding
		p.binding = l.Source.Port(id)
		if p.failures > 0 && !reflect.DeepEqual(before, p.binding) {
			p.retryAt = time.Time{}
		}
		if p.at != nil && !l.stillHolds(p) {
			l.detach(w, p)
		}
		if len(p.interfaces) == 0 {
			l.forget(p)
		} else {
			staying = append(staying, p)
		}
	}
	for _, p := range staying {
		l.advance(w, p)
	}
}

// showWaiting is all that happens to ports before the first pass.
func (l *Loop) showWaiting() {
	for id := range take(&l.dirty.ports) {
		switch p := l.ports[id]; {
		case p == nil:
		case len(p.interfaces) == 0:
			l.forget(p)
		default:
			l.setState(p, control.PortBuild, "the agent has not synced yet; the port stays as it was")
		}
	}
}

// advance takes a port that has an interface towards being wired.
func (l *Loop) advance(w *work, p *port) {
	i := p.chosen()
	if time.Now().Before(p.retryAt) {
		if p.at == nil || !p.at.open {
			l.isolate(w, i)
		} else if !p.at.stale && p.at.network.err == nil {
			w.filtered = append(w.filtered, p)
		}
		return
	}
	if p.at == nil && !l.attach(p, i) {
		if p.state == control.PortBuild {
			l.park(w, p, i)
		} else {
			l.isolate(w, i)
		}
		return
	}
	at := p.at
	if b := p.binding; b.State == source.Bound {
		if !reflect.DeepEqual(b.Port, at.Port.Port) || !reflect.DeepEqual(b.Related, at.related) {
			addresses := at.FixedIPs
			at.Port.Port, at.related, at.stale = b.Port, b.Related, true
			l.changeAddresses(at, addresses)
			l.tellExtensions(at)
		}
		if at.Migrating != b.Migrating || !slices.Equal(at.TakenMACs, b.TakenMACs) {
			at.Migrating, at.TakenMACs, at.stale = b.Migrating, b.TakenMACs, true
		}
	}
	if at.network.err != nil {
		l.dirtyNetworks.add(at.network)
	}
	if !at.open && !l.open(w, p) {
		return
	}
	if !at.stale {
		w.filtered = append(w.filtered, p)
		return
	}
	l.writePort(w, p)
}

// writePort gives a port its filter and its way in and out, in one step.
func (l *Loop) writePort(w *work, p *port) {
	at := p.at
	filter, switched := l.firewall.SetPort(at.Port), l.switching.SetPort(at.Port)
	l.routers.setPort(at.Port)
	l.view.noteStep(p, "installing its flows")
	w.write(l.brInt, func(c *flowmgr.Change) error {
		scope := pipeline.PortScope(p.id)
		return errors.Join(
			c.Set(l.firewallOwner, scope, filter),
			c.Set(l.forwardingOwner, switching.PortScope(p.id), switched),
			c.Set(l.forwardingOwner, scope, append(l.hooks.PortFlows(at.Port), l.switching.LearningFlows(at.Port)...)))
	}, func(err error) {
		if err == nil {
			at.stale, at.wired = false, true
			w.filtered = append(w.filtered, p)
			return
		}
		if !at.wired && !errors.Is(err, flowmgr.ErrDisconnected) {
			// It has no filter, and must leave its network's list.
			l.switching.RemovePort(p.id)
			l.inbox.bell.Ring()
		}
		l.fail(p, err)
	})
}

// attach gives a port its local VLAN and hands it to the extensions, or records why it cannot have one.
func (l *Loop) attach(p *port, i *iface) bool {
	b := p.binding
	switch {
	case b.State == source.Pending:
		l.setState(p, control.PortBuild, "waiting for the port's details")
	case b.State == source.Unbound:
		if p.reported == reportedUp {
			l.report(p, reportedDown)
		}
		l.setState(p, control.PortDown, b.Reason)
	case !b.Port.AdminStateUp:
		l.report(p, reportedDown)
		l.setState(p, control.PortDown, "the port is administratively down")
	case i.row.OFPort < 0:
		// It has been wired here, as before a reboot. A new one was never up.
		if i.row.OtherConfig[pipeline.NetworkIDKey] != "" {
			l.report(p, reportedDown)
		}
		l.reportNoDevice(p, i)
		l.setState(p, control.PortBuild, "the switch cannot open the interface: "+i.row.Error)
	case i.row.OFPort == 0:
		l.setState(p, control.PortBuild, waitingForSwitch)
	case l.holders[i.row.OFPort] != nil:
		l.fail(p, fmt.Errorf("ofport %d is still wired for port %s", i.row.OFPort, l.holders[i.row.OFPort].id))
	default:
		n, err := l.join(p)
		if err != nil {
			if p.reported == reportedUp || i.inherited {
				l.report(p, reportedDown)
			}
			l.fail(p, err)
			return false
		}
		inherited := i.inherited && i.formerVLAN == n.vlan && i.row.OtherConfig[pipeline.NetworkIDKey] == n.key.id
		p.at = &attachment{
			Port:    pipeline.Port{Port: b.Port, OFPort: flow.OFPort(i.row.OFPort), LocalVLAN: n.vlan},
			related: b.Related, iface: i, network: n, deadline: time.Now().Add(l.Config.Agent.ExtensionTimeout),
			open: inherited, rewired: !inherited, stale: true,
		}
		i.inherited, l.holders[i.row.OFPort] = false, p
		if !inherited && p.reported == reportedUp {
			p.reported = unreported // It was rebound, and the server has started over.
		}
		if !inherited {
			l.brInt.HoldFrames(p.at.OFPort)
		}
		if !inherited {
			l.claimAddresses(n, p.at.FixedIPs)
		}
		l.tellExtensions(p.at)
		return true
	}
	return false
}

func (l *Loop) tellExtensions(at *attachment) {
	l.extensions.HandlePort(extensions.Port{
		Port: at.Port.Port, Interface: at.iface.row.Name, OFPort: at.OFPort, LocalVLAN: at.LocalVLAN, Related: at.related,
	})
}

// open reports whether a new port may have its flows.
func (l *Loop) open(w *work, p *port) bool {
	at := p.at
	overdue := !time.Now().Before(at.deadline)
	if name := l.extensions.WaitingFor(p.id, overdue); name != "" {
		if !overdue {
			l.wakeAt(p, at.deadline)
		}
		l.setState(p, control.PortBuild, waitingForExtension+name)
	} else if l.routers.clears(p) && !l.awaitFlush(p) && !l.awaitDeadVLAN(w, p) {
		at.open = true
		return true
	}
	if overdue || at.iface.graceUntil.Before(at.deadline) {
		l.park(w, p, at.iface)
	}
	return false
}

// awaitDeadVLAN reports whether a new port has to wait for that. IGMP snooping switches by the tag, so a port
// that has none yet would send multicast to every other such port.
func (l *Loop) awaitDeadVLAN(w *work, p *port) bool {
	i := p.at.iface
	if !l.Config.OVS.IGMPSnooping || l.isolate(w, i) {
		return false
	}
	l.awaiting.add(p.id)
	if i.isDead() {
		l.setState(p, control.PortBuild, waitingForSwitch+" to put it on the dead VLAN")
	} else {
		l.setState(p, control.PortBuild, waitingForDatabase+" to put it on the dead VLAN")
	}
	return true
}
