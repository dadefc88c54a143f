package trunk

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/source"
)

// status adds to a bridge's faults those of its plugged ports, and returns the trunk's status. There is none while
// a port is still on its way, so that DEGRADED says that all the others work.
func (m *Manager) status(b *bridge) source.TrunkStatus {
	if b.trunk.ID == "" {
		return source.TrunkUnsettled
	}
	subports := make(map[string]source.Subport, len(b.trunk.Subports))
	for _, s := range b.trunk.Subports {
		subports[s.PortID] = s
	}
	waiting := false
	for _, l := range b.links {
		done, fault := m.progress(l)
		if s, ok := subports[l.portID]; ok && s.State != source.Bound {
			done, fault = false, s.Reason
		}
		if fault != "" {
			b.faults[l.portID] = fault
		}
		waiting = waiting || !done && fault == ""
	}
	own, _ := m.DB.Bridge(b.name)
	brInt, _ := m.DB.Bridge(m.Config.OVS.IntegrationBridge)
	if have, want := cmp.Or(own.DatapathType, "system"), cmp.Or(brInt.DatapathType, "system"); have != want {
		b.faults[b.parent] = fmt.Sprintf("no patch port can join datapath_type %s to %s's; set it to %s", have, brInt.Name, want)
	}
	switch {
	case b.faults[b.parent] != "":
		return source.TrunkError
	case waiting:
		return source.TrunkUnsettled
	case len(b.faults) > 0:
		return source.TrunkDegraded
	}
	return source.TrunkActive
}

// progress says how far the loop has come with a link's port. One that its owner has disabled is as it should be.
func (m *Manager) progress(l link) (done bool, fault string) {
	near, _ := m.DB.Port(l.near)
	far, _ := m.DB.Port(l.far)
	switch port := m.Port(l.portID); {
	case near.OFPort < 0 || far.OFPort < 0:
		return false, "the switch cannot make its patch ports: " + cmp.Or(near.Error, far.Error)
	case port.SavedState:
		return false, ""
	case port.Interface != "" && port.Interface != l.far && port.State == control.PortActive:
		return false, "the port is in use on interface " + port.Interface + "; unplug that"
	case near.OFPort == 0 || far.OFPort == 0 || port.OFPort != far.OFPort:
		return false, ""
	case port.State == control.PortError:
		return false, port.Reason
	case port.State == control.PortDown:
		binding := m.Source.Port(l.portID)
		return binding.State == source.Bound && !binding.Port.AdminStateUp, ""
	default:
		return port.State == control.PortActive, ""
	}
}

// report tells the server, the log and the agent's status how a trunk is.
func (m *Manager) report(b *bridge) {
	status := m.status(b)
	m.Source.ReportTrunk(b.trunk, status)

	log := m.Log.WithFields(logrus.Fields{"bridge": b.name, "trunk": b.trunk.ID})
	var problem error
	for _, id := range slices.Sorted(maps.Keys(b.faults)) {
		if b.logged[id] != b.faults[id] {
			log.WithFields(logrus.Fields{"port": id, "reason": b.faults[id]}).Error("a trunk's port cannot be wired")
		}
		if problem == nil {
			problem = fmt.Errorf("%d port(s) cannot be wired, such as %s: %s", len(b.faults), id, b.faults[id])
		}
	}
	b.logged = b.faults
	m.OnProblem("trunk bridge "+b.name, problem)
	if status != source.TrunkUnsettled && status != b.status {
		b.status = status
		log.WithFields(logrus.Fields{"status": status, "subports": len(b.trunk.Subports)}).Info("trunk status")
	}
}
