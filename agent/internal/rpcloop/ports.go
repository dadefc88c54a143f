package rpcloop

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/network"
	"github.com/l2agent/l2agent/agent/internal/port"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// localPort is a port id that some interface on br-int bears, or did until its flows were removed.
type localPort struct {
	id    string
	state port.State
	// interfaces has more than one while a guest is rebuilt, or by mistake.
	interfaces []*iface
	// binding is the Source's answer in the present pass.
	binding source.Binding
	// at is nil unless the state is an attached one.
	at *attachment

	// reported is what the Source last heard: port.ReportUp, port.ReportDown, or nothing.
	reported port.Op
	// withoutDevice is the interface of which the Source last heard that it has no device.
	withoutDevice *iface
}

// attachment is a port's tie to one interface, ofport and local VLAN. If any of them changes, the port is
// detached and attached anew.
type attachment struct {
	pipeline.Port
	related resource.Related
	iface   *iface
	network *network.Network
	// adopted is true if the last run's flows were serving the port when it was attached.
	adopted bool
	// deadline ends the wait for extensions that are not required.
	deadline time.Time
	flows    port.Flows
	flowsErr error
}

// syncPorts takes each dirty port as far as it can go before the pass writes, and returns those that may be open.
func (l *Loop) syncPorts(w *pass) (open []*localPort) {
	l.dirtyPorts.Add(l.due.Take()...)
	var dirty []*localPort
	for _, id := range set.Sorted(l.dirtyPorts.Take()) {
		if p := l.ports[id]; p != nil {
			l.readBinding(p)
			dirty = append(dirty, p)
		}
	}
	for _, p := range dirty {
		if p.state.Attached() && port.Leaving(p.state, l.facts(w, p)) {
			l.step(w, p)
		}
	}
	for _, p := range dirty {
		l.advance(w, p)
		if p.state.MayOpen() {
			open = append(open, p)
		}
	}
	return open
}

func (l *Loop) readBinding(p *localPort) {
	if !l.synced {
		return
	}
	before := p.binding
	p.binding = l.Source.Port(p.id)
	l.history.ReadPort(p.id, p.binding)
	if l.due.BackingOff(p.id) && !reflect.DeepEqual(before, p.binding) {
		l.due.RetryNow(p.id)
	}
}

// advance steps a port until it has to wait.
func (l *Loop) advance(w *pass, p *localPort) {
	for again := true; again; {
		again = l.step(w, p)
	}
}

// step asks the state machine about a port, and does what it says.
func (l *Loop) step(w *pass, p *localPort) (again bool) {
	facts := l.facts(w, p)
	next, actions := port.Next(p.state, facts)
	p.state = next
	for _, action := range actions {
		l.carryOut(w, p, action, facts)
	}
	return slices.Contains(actions, port.Action{Op: port.Again})
}

// facts gathers what the state machine needs to know of a port in its present state. It changes nothing.
func (l *Loop) facts(w *pass, p *localPort) port.Facts {
	f := port.Facts{
		Synced:        l.synced,
		AfterWrite:    w.afterWrite,
		BackingOff:    l.due.BackingOff(p.id),
		Snooping:      l.Config.OVS.IGMPSnooping,
		Binding:       bindingFact(p.binding),
		UnboundReason: p.binding.Reason,
		ReportedUp:    p.reported == port.ReportUp,
		Interface:     l.interfaceFacts(w, p),
		Network:       l.networkFacts(p),
	}
	if p.state.Attached() {
		f.Attachment = l.attachmentFacts(p)
	}
	if p.state == port.Awaiting {
		f.Extension = l.extensions.WaitingFor(p.id, !w.now.Before(p.at.deadline))
		f.RouterUnconfined = !l.routers.Confined(p.at.Port)
		f.OldConnections, f.ConntrackErr = l.networks.OldConnections(p.at.network, p.id)
	}
	return f
}

func bindingFact(b source.Binding) port.Binding {
	switch {
	case b.State == source.Pending:
		return port.Pending
	case b.State == source.Unbound:
		return port.Unbound
	case !b.Port.AdminStateUp:
		return port.AdminDown
	default:
		return port.Bound
	}
}

func (l *Loop) interfaceFacts(w *pass, p *localPort) port.Interface {
	i := p.iface()
	if i == nil {
		return port.Interface{}
	}
	f := port.Interface{
		Plugged:     true,
		OFPort:      i.row.OFPort,
		DeviceError: i.row.Error,
		WiredBefore: i.networkID() != "",
		Inherited:   i.inherited,
		InGrace:     w.now.Before(i.graceUntil),
		TagApplied:  l.applied >= i.cfg,
	}
	switch {
	case i.onDeadVLAN():
		f.Tag = port.DeadTag
	case w.afterWrite && p.at != nil && i.hasVLAN(p.at.network.VLANSpec()):
		f.Tag = port.OwnTag
	}
	// Where ports cannot have hints, that setting is the operator's.
	f.HintsChanged = p.at != nil && p.at.Hints != nil && p.at.Hints.TxSteering != i.row.TxSteering
	return f
}

func (l *Loop) networkFacts(p *localPort) port.Network {
	if p.at != nil {
		n := p.at.network
		return port.Network{NetworkErr: n.Err, LinkPending: n.LinkPending(), LinkApplied: n.Uplink == nil || n.Uplink.Applied(l.applied)}
	}
	i := p.iface()
	if i == nil || p.binding.State != source.Bound {
		return port.Network{}
	}
	if holder := l.byOFPort[i.row.OFPort]; holder != nil {
		return port.Network{Refusal: fmt.Errorf("ofport %d is still wired for port %s", i.row.OFPort, holder.id)}
	}
	key := network.KeyOf(p.binding.Port)
	return port.Network{Refusal: l.networks.Refusal(key), KeepsVLAN: i.networkID() == key.ID && i.formerVLAN == l.networks.VLAN(key)}
}

func (l *Loop) attachmentFacts(p *localPort) port.Attachment {
	at, b := p.at, p.binding
	bound := b.State == source.Bound
	return port.Attachment{
		Replugged:  l.interfaces[at.iface.row.Name] != at.iface || at.iface.row.OFPort != int(at.OFPort),
		Moved:      bound && network.KeyOf(b.Port) != at.network.Key,
		Changed:    bound && (at.detailsDiffer(b) || at.Migrating != b.Migrating || !slices.Equal(at.TakenMACs, b.TakenMACs)),
		Flows:      at.flows,
		FlowsErr:   at.flowsErr,
		SwitchAway: errors.Is(at.flowsErr, flowmgr.ErrDisconnected),
	}
}

// detailsDiffer compares what extensions are told of a port.
func (at *attachment) detailsDiffer(b source.Binding) bool {
	return !reflect.DeepEqual(b.Port, at.Port.Port) || !reflect.DeepEqual(b.Related, at.related)
}

// iface returns the interface that a port is attached to, or would be. It is nil if there is none.
func (p *localPort) iface() *iface {
	if p.at != nil {
		return p.at.iface
	}
	return p.chosen()
}

// chosen returns the interface to wire: one that works, then the one that is wired, then the newest.
// A guest's new interface thus waits for the old one to go, and cannot take a running guest's place.
func (p *localPort) chosen() *iface {
	if len(p.interfaces) == 0 {
		return nil
	}
	rank := func(i *iface) int {
		switch {
		case i.row.OFPort <= 0:
			return 0
		case i.inherited || p.at != nil && p.at.iface == i:
			return 2
		default:
			return 1
		}
	}
	return slices.MaxFunc(p.interfaces, func(a, b *iface) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.row.OFPort, b.row.OFPort))
	})
}

// retryPorts cuts the ports' back-off short, as what they failed or waited for may have been mended.
func (l *Loop) retryPorts(ids ...string) {
	l.due.RetryNow(ids...)
	l.due.Add(ids...)
}

// invalidateFlows has the flows of these ports made again.
func (l *Loop) invalidateFlows(ids ...string) {
	for _, id := range ids {
		if p := l.ports[id]; p != nil && p.at != nil {
			p.at.flows = port.FlowsStale
			l.due.RetryNow(id)
			l.dirtyPorts.Add(id)
		}
	}
}

// closeUnprotectedPorts shuts the ports that are open only on the strength of a required extension's flows from
// the last run. If the switch has lost those, no one can put them back.
func (l *Loop) closeUnprotectedPorts(w *pass) {
	for id, p := range l.ports {
		if p.state.MayOpen() && l.extensions.WaitingFor(id, true) != "" {
			p.at.flows = port.FlowsUnprotected
			l.step(w, p)
			l.dirtyPorts.Add(id)
		}
	}
}
