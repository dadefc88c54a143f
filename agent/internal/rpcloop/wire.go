package rpcloop

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/l2agent/l2agent/agent/internal/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovsdb"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc"
)

const (
	waitingForSwitch   = "waiting for ovs-vswitchd"
	waitingForDatabase = "waiting for ovsdb-server"
)

// processPorts takes each dirty port as far as it can go. All that are leaving go first, as others may be
// waiting for their port numbers and segments.
func (l *Loop) processPorts(ctx context.Context, w *work) {
	var staying []*port
	for _, id := range sorted(take(&l.dirty.ports)) {
		p := l.ports[id]
		if p == nil {
			continue
		}
		before := p.binding
		if p.binding = l.Source.Port(id); p.failures > 0 && !reflect.DeepEqual(before, p.binding) {
			p.retryAt = time.Time{}
		}
		if p.at != nil && !l.stillHolds(p) && !l.detach(ctx, w, p) {
			continue
		}
		if len(p.interfaces) == 0 {
			l.forget(p)
		} else {
			staying = append(staying, p)
		}
	}
	for _, p := range staying {
		l.advance(ctx, w, p)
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

// inPlace reports whether the interface of an attachment is still there, under the same number.
func (l *Loop) inPlace(at *attachment) bool {
	return l.interfaces[at.iface.row.Name] == at.iface && at.iface.row.OFPort == int(at.OFPort)
}

func (l *Loop) stillHolds(p *port) bool {
	b := p.binding
	return l.inPlace(p.at) && (b.State == rpc.Pending ||
		b.State == rpc.Bound && b.Port.AdminStateUp && keyOf(b.Port) == p.at.network.key)
}

// detach unwires a port, and reports whether that is done. An interface that is still there is shut
// before its filter goes, or it would receive whatever its VLAN carries.
func (l *Loop) detach(ctx context.Context, w *work, p *port) bool {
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
	l.firewall.RemovePort(p.id)
	w.write(l.brInt, func(c *flowmgr.Change) error {
		c.Drop(l.firewallOwner, pipeline.PortScope(p.id))
		c.Drop(l.forwardingOwner, pipeline.PortScope(p.id))
		return nil
	}, func(error) {
		if l.flushConnections(ctx, at) != nil {
			at.network.unswept = true
		}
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
		l.setState(p, control.PortBuild, waitingForSwitch)
	} else {
		l.setState(p, control.PortBuild, waitingForDatabase)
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

// advance takes a port that has an interface towards being wired.
func (l *Loop) advance(ctx context.Context, w *work, p *port) {
	i := p.chosen()
	if time.Now().Before(p.retryAt) {
		if p.at == nil || !p.at.open {
			l.isolate(w, i)
		} else if !p.at.stale && p.at.network.err == nil {
			w.filtered = append(w.filtered, p)
		}
		return
	}
	if p.at == nil && !l.attach(ctx, p, i) {
		l.isolate(w, i)
		return
	}
	at := p.at
	if b := p.binding; b.State == rpc.Bound && !reflect.DeepEqual(b, rpc.Binding{State: rpc.Bound, Port: at.Port.Port, Related: at.related}) {
		at.Port.Port, at.related, at.stale = b.Port, b.Related, true
		l.tellExtensions(at)
	}
	if at.network.err != nil {
		l.dirtyNetworks.add(at.network)
	}
	if !at.open && !l.open(ctx, w, p) {
		return
	}
	if !at.stale {
		w.filtered = append(w.filtered, p)
		return
	}
	flows := l.firewall.SetPort(at.Port)
	at.gagged = false
	w.write(l.brInt, func(c *flowmgr.Change) error {
		scope := pipeline.PortScope(p.id)
		return errors.Join(c.Set(l.firewallOwner, scope, flows), c.Set(l.forwardingOwner, scope, l.hooks.PortFlows(at.Port)))
	}, func(err error) {
		if err != nil {
			l.fail(p, err)
			return
		}
		at.stale, w.filtered = false, append(w.filtered, p)
	})
}

// attach gives a port its local VLAN and hands it to the extensions, or records why it cannot have one.
func (l *Loop) attach(ctx context.Context, p *port, i *iface) bool {
	b := p.binding
	switch {
	case b.State == rpc.Pending:
		l.setState(p, control.PortBuild, "waiting for the port's details")
	case b.State == rpc.Unbound:
		if p.reported == reportedUp {
			l.report(p, reportedDown)
		}
		l.setState(p, control.PortDown, b.Reason)
	case !b.Port.AdminStateUp:
		l.report(p, reportedDown)
		l.setState(p, control.PortDown, "the port is administratively down")
	case i.row.OFPort < 0:
		l.setState(p, control.PortBuild, "the switch cannot open the interface: "+i.row.Error)
	case i.row.OFPort == 0:
		l.setState(p, control.PortBuild, waitingForSwitch)
	case l.holders[i.row.OFPort] != nil:
		l.fail(p, fmt.Errorf("ofport %d is still wired for port %s", i.row.OFPort, l.holders[i.row.OFPort].id))
	default:
		n, err := l.join(ctx, p)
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

// open reports whether a new port may have its flows. It must be on the dead VLAN, since with them and
// no tag it could send on any; and the extensions must have had their say.
func (l *Loop) open(ctx context.Context, w *work, p *port) bool {
	at := p.at
	isolated := l.isolate(w, at.iface)
	overdue := !time.Now().Before(at.deadline)
	if name := l.extensions.WaitingFor(p.id, overdue); name != "" {
		if !overdue {
			l.wakeAt(p, at.deadline)
		}
		l.setState(p, control.PortBuild, "waiting for extension "+name)
		return false
	}
	if !isolated {
		l.awaitIsolation(p, at.iface)
		return false
	}
	if at.network.unswept {
		if err := l.flushConnections(ctx, at); err != nil {
			l.fail(p, fmt.Errorf("removing old connections: %w", err))
			return false
		}
	}
	at.open = true
	return true
}

// tagPorts gives the ports that have their flows their tag, and reports them up once the switch has it.
func (l *Loop) tagPorts(w *work) {
	for _, p := range w.filtered {
		at := p.at
		i, spec := at.iface, at.network.vlanSpec()
		switch {
		case at.network.err != nil && p.state != control.PortActive:
			if errors.Is(at.network.err, errNotLinked) && at.network.bridge.linked() {
				l.setState(p, control.PortBuild, at.network.err.Error())
			} else {
				l.fail(p, at.network.err)
			}
		case !hasVLAN(i.row, spec):
			l.setVLAN(w.after, i, spec)
			l.setState(p, control.PortBuild, waitingForDatabase)
		case l.applied < max(i.cfg, l.linkCfg(p)):
			l.awaiting.add(p.id)
			l.setState(p, control.PortBuild, waitingForSwitch)
		default:
			l.report(p, reportedUp)
			l.setState(p, control.PortActive, "")
		}
	}
}

// linkCfg returns the OVSDB configuration that a port's way out of the host needs, unless the port is up already.
func (l *Loop) linkCfg(p *port) int {
	if br := p.at.network.bridge; br != nil && p.state != control.PortActive {
		return br.cfg
	}
	return 0
}

// vlanSpec is the Port row as Neutron writes it, from which either agent recovers the local VLANs.
func (n *network) vlanSpec() ovsdb.VLANSpec {
	segment := n.key.segment
	spec := ovsdb.VLANSpec{Tag: int(n.vlan), Set: map[string]string{
		pipeline.NetworkIDKey: n.key.id, "network_type": string(segment.Type), "physical_network": "None", "tag": strconv.Itoa(int(n.vlan)),
	}}
	if segment.PhysicalNetwork != "" {
		spec.Set["physical_network"] = segment.PhysicalNetwork
	}
	if segment.ID != 0 {
		spec.Set["segmentation_id"] = strconv.FormatUint(uint64(segment.ID), 10)
	} else {
		spec.Unset = []string{"segmentation_id"}
	}
	return spec
}

func hasVLAN(row ovsdb.Port, spec ovsdb.VLANSpec) bool {
	for key, value := range spec.Set {
		if row.OtherConfig[key] != value {
			return false
		}
	}
	for _, key := range spec.Unset {
		if _, present := row.OtherConfig[key]; present {
			return false
		}
	}
	return row.Tag == spec.Tag && row.VLANMode == "" && len(row.Trunks) == 0
}
