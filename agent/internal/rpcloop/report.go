package rpcloop

import (
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/port"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/source"
)

// report tells the Source that a port is up or down, unless that is what it last heard.
// Nothing is reported from saved state. The server's answer makes the port dirty, and so brings the report again.
func (l *Loop) report(p *localPort, op port.Op) {
	if p.reported == op || p.binding.Saved {
		return
	}
	p.reported = op
	p.withoutDevice = nil
	up := op == port.ReportUp
	l.Source.Report(source.PortStatus{ID: p.id, Up: up, Rewired: up && !p.at.adopted})
}

// reportNoDevice does so once for each interface, as each plug may be that of another migration.
func (l *Loop) reportNoDevice(p *localPort) {
	if p.withoutDevice != p.iface() && !p.binding.Saved {
		p.withoutDevice = p.iface()
		l.Source.Report(source.PortStatus{ID: p.id, NoDevice: true})
	}
}

// show publishes a port's status, and logs it when it is new.
func (l *Loop) show(p *localPort, status, reason string) {
	shown := p.describe(status, reason)
	changed := l.state.SetPort(shown)
	l.trunks.PortChanged(shown.Interface)
	if changed {
		l.history.ShowPort(shown, p.at != nil && p.at.adopted)
	}
	if !changed || status == control.PortBuild && !l.Log.Logger.IsLevelEnabled(logrus.DebugLevel) {
		return
	}
	log := l.Log.WithFields(logrus.Fields{"port": p.id, "interface": shown.Interface})
	switch status {
	case control.PortActive:
		log.WithFields(logrus.Fields{"network": shown.Network, "vlan": shown.LocalVLAN, "ofport": shown.OFPort}).Info("port wired")
	case control.PortDown:
		log.WithField("reason", reason).Info("port is down")
	case control.PortError:
		log.WithField("error", reason).Error("port failed; retrying")
	default:
		log.WithField("reason", reason).Debug("port waits")
	}
}

const noAnswer = "no answer from ovs-vswitchd"

// recordConnections puts the changes to their health into the history.
func (l *Loop) recordConnections() {
	for _, br := range l.bridges.All {
		var problem string
		if !br.Connected() {
			problem = noAnswer
		}
		l.history.Link(control.EventSwitch, br.Name(), problem)
	}
	var problem string
	if err := l.DB.Err(); err != nil {
		problem = err.Error()
	}
	l.history.Link(control.EventSwitch, "ovsdb-server", problem)
	l.history.SourceHealth(l.Source.Health())
}

type closingPort struct {
	*localPort
	reason string
}

// showDown leaves a port ACTIVE for as long as its flows may be in.
func (l *Loop) showDown(w *pass, p *localPort, reason string) {
	if !w.afterWrite && l.state.Port(p.id).State == control.PortActive {
		w.closing = append(w.closing, closingPort{p, reason})
		return
	}
	l.show(p, control.PortDown, reason)
}

// showClosed passes over a port that has gone, or been shown otherwise, since showDown.
func (l *Loop) showClosed(w *pass) {
	for _, p := range w.closing {
		if l.state.Port(p.id).State == control.PortActive {
			l.show(p.localPort, control.PortDown, p.reason)
		}
	}
}

// describe makes the port's row in "agentctl ports".
func (p *localPort) describe(status, reason string) control.Port {
	shown := control.Port{ID: p.id, State: status, Reason: reason, SavedState: p.binding.Saved}
	if shown.SavedState {
		shown.Reason = strings.TrimSuffix("runs on saved state; "+reason, "; ")
	}
	if i := p.iface(); i != nil {
		shown.Interface = i.row.Name
		shown.OFPort = i.row.OFPort
	}
	details := p.binding.Port
	if p.at != nil {
		details = p.at.Port.Port
		shown.LocalVLAN = int(p.at.LocalVLAN)
	} else if p.binding.State != source.Bound {
		return shown
	}
	shown.MAC = details.MAC.String()
	shown.Network = details.NetworkID
	shown.NetworkType = string(details.Segment.Type)
	shown.SegmentationID = details.Segment.ID
	return shown
}
