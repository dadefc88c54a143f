package rpcloop

import (
	"cmp"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

var portRetries = backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}

// port is a port id that some interface on br-int bears, or did until its flows were removed.
type port struct {
	id string
	// interfaces has more than one while a guest is rebuilt, or by mistake.
	interfaces []*iface
	// binding is the Source's answer in the present pass.
	binding source.Binding
	// at is nil unless the port has a local VLAN.
	at *attachment
	// withoutDevice is the interface of which the Source last heard that it has no device.
	withoutDevice *iface

	state, reason string
	reported      report
	failures      int
	retryAt       time.Time
	timer         *time.Timer
}

// attachment is a port's tie to one interface, OpenFlow port number and local VLAN. If any of them
// changes, the port is detached and attached anew.
type attachment struct {
	pipeline.Port
	related resource.Related
	iface   *iface
	network *network
	// deadline ends the wait for extensions that are not required.
	deadline time.Time
	// open is true once nothing stands in the way of the port's flows.
	open bool
	// stale is true while those flows have yet to be acknowledged in their present form.
	stale bool
	// wired is true once the switch has acknowledged them in any form.
	wired bool
	// rewired is true if the port was not being served when it was attached.
	rewired bool
}

type report int

const (
	unreported report = iota
	reportedUp
	reportedDown
)

// chosen returns the interface to wire: one that works, then the one that is wired, then the newest.
// A guest's new interface thus waits for the old one to go, and cannot take a running guest's place.
func (p *port) chosen() *iface {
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

// plug ties a new interface to its port, and returns the port's id if that is new too.
func (l *Loop) plug(i *iface) (newPort string) {
	if i.id == "" {
		return ""
	}
	p := l.ports[i.id]
	if p == nil {
		p = &port{id: i.id}
		l.ports[i.id], newPort = p, i.id
	}
	p.interfaces, p.retryAt = append(p.interfaces, i), time.Time{}
	if len(p.interfaces) > 1 {
		l.Log.WithField("port", p.id).Warn("several interfaces have this port's iface-id; only one is wired")
	}
	return newPort
}

func (l *Loop) unplug(i *iface) {
	if p := l.ports[i.id]; p != nil {
		p.interfaces = slices.DeleteFunc(p.interfaces, func(other *iface) bool { return other == i })
		l.dirty.ports.add(p.id)
	}
}

// forget drops a port that has no interface and no attachment left.
func (l *Loop) forget(p *port) {
	if l.ancillary.has(p.id) {
		// It has moved to an ancillary bridge, and is up there whatever its unwiring here has said.
		l.Source.Report(source.PortStatus{ID: p.id, Up: true, Ancillary: true})
	} else {
		l.report(p, reportedDown)
		l.view.removePort(p.id)
	}
	l.Source.Forget(p.id)
	if p.timer != nil {
		p.timer.Stop()
	}
	delete(l.ports, p.id)
	delete(l.failing, p.id)
	delete(l.awaiting, p.id)
	l.Log.WithField("port", p.id).Info("port removed")
}

func (l *Loop) report(p *port, r report) {
	if p.reported != r {
		p.reported, p.withoutDevice = r, nil
		l.Source.Report(source.PortStatus{ID: p.id, Up: r == reportedUp, Rewired: r == reportedUp && p.at.rewired})
	}
}

// reportNoDevice does so once for each interface, as each plug may be that of another migration.
func (l *Loop) reportNoDevice(p *port, i *iface) {
	if p.withoutDevice != i {
		p.withoutDevice = i
		l.Source.Report(source.PortStatus{ID: p.id, NoDevice: true})
	}
}

// wakeAt has the port looked at again at the given time, instead of any other that was set.
func (l *Loop) wakeAt(p *port, when time.Time) {
	if p.timer != nil {
		p.timer.Stop()
	}
	id := p.id
	p.timer = time.AfterFunc(time.Until(when), func() { l.inbox.port(id) })
}

// fail has a port tried again, alone and with back-off. What it had stays in force.
func (l *Loop) fail(p *port, err error) {
	p.failures++
	p.retryAt = time.Now().Add(portRetries.After(p.failures))
	l.failing.add(p.id)
	l.wakeAt(p, p.retryAt)
	l.setState(p, control.PortError, err.Error())
}

// setState publishes a port's state, and logs it when it has come to rest somewhere new.
func (l *Loop) setState(p *port, state, reason string) {
	if state == control.PortActive || state == control.PortDown {
		p.failures, p.retryAt = 0, time.Time{}
		delete(l.failing, p.id)
	}
	changed := state != p.state || reason != p.reason
	p.state, p.reason = state, reason

	v := control.Port{ID: p.id, State: state, Reason: reason}
	if i := p.chosen(); i != nil {
		v.Interface, v.OFPort = i.row.Name, i.row.OFPort
	}
	if b := p.binding; b.State == source.Bound || p.at != nil {
		if p.at != nil {
			b.Port, v.LocalVLAN = p.at.Port.Port, int(p.at.LocalVLAN)
		}
		v.MAC, v.Network = b.Port.MAC.String(), b.Port.NetworkID
		v.NetworkType, v.SegmentationID = string(b.Port.Segment.Type), b.Port.Segment.ID
	}
	l.view.setPort(v)
	l.trunks.PortChanged(v.Interface)
	if !changed || state == control.PortBuild && !l.Log.Logger.IsLevelEnabled(logrus.DebugLevel) {
		return
	}
	log := l.Log.WithFields(logrus.Fields{"port": p.id, "interface": v.Interface})
	switch state {
	case control.PortActive:
		log.WithFields(logrus.Fields{"network": v.Network, "vlan": v.LocalVLAN, "ofport": v.OFPort}).Info("port wired")
	case control.PortDown:
		log.WithField("reason", reason).Info("port is down")
	case control.PortError:
		log.WithField("error", reason).Error("port failed; retrying")
	default:
		log.WithField("reason", reason).Debug("port waits")
	}
}

// retryNow cuts a port's back-off short, as what it failed for may have been mended.
func (l *Loop) retryNow(p *port) {
	p.retryAt = time.Time{}
	l.dirty.ports.add(p.id)
	l.inbox.bell.Ring()
}
