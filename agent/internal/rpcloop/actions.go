package rpcloop

import (
	"errors"
	"slices"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/agent/internal/port"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// carryOut does one action of a port's state machine. Package port says what each is for.
func (l *Loop) carryOut(w *pass, p *localPort, a port.Action, f port.Facts) {
	//exhaustive:enforce
	switch a.Op {
	case port.Attach:
		l.attach(p, false)
	case port.Adopt:
		l.attach(p, true)
	case port.Update:
		l.update(p)
	case port.Detach:
		l.detach(w, p)
	case port.Forget:
		l.forget(p)

	case port.InstallFlows:
		l.installFlows(w, p)
	case port.RemoveFlows:
		l.removeFlows(w, p)
	case port.InvalidateFlows:
		p.at.flows = port.FlowsStale
	case port.LeaveFloodList:
		l.switching.RemovePort(p.id)
		l.inbox.Bell.Ring()
	case port.ConfineRouter:
		l.routers.Track(p.at.Port, p.at.network.Uplink)
	case port.RetryNetwork:
		l.networks.Invalidate(p.at.network)
	case port.Isolate:
		l.isolate(w, p.iface())
	case port.WriteTag:
		w.After.SetVLAN(p.at.iface.row, p.at.network.VLANSpec())
		l.awaitVLAN(w.After, p.at.iface)
	case port.WriteHints:
		l.writeHints(w, p.at)

	case port.ReportUp, port.ReportDown:
		l.report(p, a.Op)
	case port.ReportNoDevice:
		l.reportNoDevice(p)

	case port.ShowWaiting:
		l.show(p, control.PortBuild, a.Reason)
	case port.ShowError:
		l.show(p, control.PortError, a.Reason)
	case port.ShowDown:
		l.due.Reset(p.id)
		l.showDown(w, p, a.Reason)
	case port.ShowActive:
		l.due.Reset(p.id)
		l.show(p, control.PortActive, "")

	case port.Fail:
		l.due.Retry(p.id)
		l.show(p, control.PortError, a.Reason)
	case port.SetTimer:
		l.setTimer(w, p, f)
	case port.AwaitSwitch:
		l.awaitingSwitch.Add(p.id)
	case port.AwaitConntrack:
		l.dirtyPorts.Add(p.id)
	case port.Again:
	}
}

// installFlows opens a port: it gives it its filter and its way in and out, in one change.
// The entry flow, pipeline.Admit, comes with the filter, whichever the firewall driver.
func (l *Loop) installFlows(w *pass, p *localPort) {
	at, owners := p.at, &l.bridges.Owners
	filter := l.firewall.SetPort(at.Port)
	delivery := l.switching.SetPort(at.Port)
	rest := append(l.hooks.chains.PortFlows(at.Port), l.switching.LearningFlows(at.Port)...)
	l.routers.SetPort(at.Port, at.network.Uplink)
	l.state.NoteStep(p.id, "installing its flows")

	at.flows = port.FlowsSent
	edit := func(c *flowmgr.Change) error {
		return errors.Join(
			c.Set(owners.Firewall, pipeline.PortScope(p.id), filter),
			c.Set(owners.Forwarding, switching.PortScope(p.id), delivery),
			c.Set(owners.Forwarding, pipeline.PortScope(p.id), rest))
	}
	w.Flows(l.bridges.Int.Bridge, edit, func(err error) {
		at.flowsErr = err
		at.flows = port.FlowsInstalled
		if err != nil {
			at.flows = port.FlowsFailed
		}
	})
}

// removeFlows closes a port both ways.
func (l *Loop) removeFlows(w *pass, p *localPort) {
	owners := &l.bridges.Owners
	p.at.flows = port.FlowsStale
	l.firewall.RemovePort(p.id)
	l.switching.RemovePort(p.id)
	w.Always(l.bridges.Int.Bridge, func(c *flowmgr.Change) {
		c.Drop(owners.Firewall, pipeline.PortScope(p.id))
		c.Drop(owners.Forwarding, switching.PortScope(p.id))
		c.Drop(owners.Forwarding, pipeline.PortScope(p.id))
	})
	l.routers.RemovePort(p.id)
}

func (l *Loop) attach(p *localPort, adopted bool) {
	i, b := p.chosen(), p.binding
	n := l.networks.Join(b.Port)
	p.at = &attachment{
		Port:    pipeline.Port{Port: b.Port, OFPort: flow.OFPort(i.row.OFPort), LocalVLAN: n.VLAN, Migrating: b.Migrating, TakenMACs: b.TakenMACs},
		related: b.Related, iface: i, network: n, adopted: adopted, deadline: time.Now().Add(l.Config.Agent.ExtensionTimeout),
	}
	i.inherited = false
	l.byOFPort[i.row.OFPort] = p
	if !adopted {
		if p.reported == port.ReportUp {
			p.reported = "" // It was rebound, and the server has started over.
		}
		l.bridges.Int.HoldFrames(p.at.OFPort)
		l.networks.ClaimAddresses(n, b.Port.FixedIPs)
	}
	l.tellExtensions(p.at)
}

func (l *Loop) update(p *localPort) {
	at, b := p.at, p.binding
	at.flows = port.FlowsStale
	at.Migrating = b.Migrating
	at.TakenMACs = b.TakenMACs
	if at.detailsDiffer(b) {
		at.Port.Port = b.Port
		at.related = b.Related
		l.networks.UpdateAddresses(at.network, b.Port)
		l.tellExtensions(at)
	}
}

func (l *Loop) tellExtensions(at *attachment) {
	l.extensions.HandlePort(extensions.Port{
		Port: at.Port.Port, Interface: at.iface.row.Name, OFPort: at.OFPort, LocalVLAN: at.LocalVLAN, Related: at.related,
	})
}

func (l *Loop) detach(w *pass, p *localPort) {
	at := p.at
	p.at = nil
	delete(l.byOFPort, int(at.OFPort))
	l.bridges.Int.DiscardFrames(at.OFPort)
	l.extensions.DeletePort(p.id)
	l.routers.Detach(w.Writes, p.id)
	l.networks.Leave(w.Writes, at.network, p.id)
	for _, i := range p.interfaces {
		l.dirtyInterfaces.Add(i.row.Name)
	}
}

func (l *Loop) forget(p *localPort) {
	if l.ancillary.Has(p.id) {
		// It has moved to an ancillary bridge, and is up there whatever its unwiring here has said.
		l.Source.Report(source.PortStatus{ID: p.id, Up: true, Ancillary: true})
	} else {
		l.report(p, port.ReportDown)
		l.state.RemovePort(p.id)
	}
	l.history.RemovePort(p.id)
	l.Source.Forget(p.id)
	l.due.Remove(p.id)
	delete(l.ports, p.id)
	delete(l.awaitingSwitch, p.id)
	l.Log.WithField("port", p.id).Info("port removed")
}

func (l *Loop) writeHints(w *pass, at *attachment) {
	w.After.SetTxSteering(at.iface.row, at.Hints.TxSteering)
	w.After.Then(func(cfg int, err error) {
		if cfg > 0 {
			err = nil // Whatever was left out of the write, it was not this.
		}
		l.tasks.Done("port hints", err, func() { l.dirtyPorts.Add(l.portIDs()...) })
	})
}

// setTimer has a waiting port looked at again when its grace time ends or its wait for an extension does,
// whichever is first.
func (l *Loop) setTimer(w *pass, p *localPort, f port.Facts) {
	var times []time.Time
	if f.InGrace {
		times = append(times, p.iface().graceUntil)
	}
	if f.Extension != "" && w.now.Before(p.at.deadline) {
		times = append(times, p.at.deadline)
	}
	if len(times) > 0 {
		l.due.AddAt(p.id, slices.MinFunc(times, time.Time.Compare))
	}
}
