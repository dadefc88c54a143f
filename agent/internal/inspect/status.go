package inspect

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/port"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// closedBy returns a problem if ports wait for an extension.
func (in *Inspector) closedBy(extension string) []string {
	ids := in.State.portsWithReason(port.WaitingForExtension + extension)
	if len(ids) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d port(s), such as %s, stay closed until extension %s has handled them; mend it, or add it to [agent] optional_extensions",
		len(ids), slices.Min(ids), extension)}
}

// Status fills in what the loop has published of the agent's health.
func (in *Inspector) Status(s *control.Status) {
	in.Brief(s)
	for _, br := range in.shownBridges() {
		i := slices.IndexFunc(s.Bridges, func(b control.Bridge) bool { return b.Name == br.Name() })
		if i < 0 {
			continue // A trunk's, which has just come.
		}
		b, counts := &s.Bridges[i], br.FlowCounts()
		b.Missing, b.Stale, b.Foreign = counts.Missing, counts.Stale, counts.Foreign
		for _, o := range counts.Owners {
			b.Flows += o.Flows
		}
	}
}

// Brief is Status without the numbers of flows, and cheap enough for every second.
func (in *Inspector) Brief(s *control.Status) {
	now, byStatus := in.State.summarize()
	for _, n := range byStatus {
		s.Ports += n
	}
	s.ActivePorts = byStatus[control.PortActive]
	s.Passes = now.passes
	s.BusySeconds = now.busy.Seconds()
	s.Problems = append(s.Problems, in.Tasks.Problems()...)
	if failing := byStatus[control.PortError]; failing > 0 {
		s.Problems = append(s.Problems, fmt.Sprintf("%d port(s) cannot be wired; see \"agentctl ports\"", failing))
	}
	if in.DB.System().FlowRestoreWait {
		s.Problems = append(s.Problems, in.flowRestoreProblem())
	}
	for _, br := range in.shownBridges() {
		refused, counters := br.Refused(), br.Counters()
		b := control.Bridge{
			Name: br.Name(), Role: string(br.role), Connected: br.Connected(),
			Added: counters.Added, Deleted: counters.Deleted, Drift: counters.Drift,
		}
		s.Bridges = append(s.Bridges, b)
		if !b.Connected {
			s.Problems = append(s.Problems, "bridge "+br.Name()+": no answer from ovs-vswitchd")
		} else if refused > 0 {
			s.Problems = append(s.Problems, fmt.Sprintf("bridge %s: the switch refuses %d wanted flow(s); see the log", br.Name(), refused))
		}
		if br.Backlogged() {
			s.Problems = append(s.Problems, "bridge "+br.Name()+": too many changes wait for ovs-vswitchd, so the agent plans no more until it answers")
		}
	}
	addFindings(s, now.findings)
	for _, name := range now.ancillary {
		s.Bridges = append(s.Bridges, control.Bridge{Name: name, Role: "ancillary"})
	}
	s.Synced = now.phase == Synced && !now.removedInForce && now.onSavedState == 0
	for _, ext := range in.Extensions.Status() {
		s.Synced = s.Synced && ext.Synced
		if ext.Problem != "" {
			s.Problems = append(s.Problems, "extension "+ext.Owner.Name+": "+ext.Problem)
			s.Problems = append(s.Problems, in.closedBy(ext.Owner.Name)...)
		}
	}
	switch {
	case now.phase == Starting:
		s.State = control.Starting
	case now.phase == Synced && len(s.Problems) > 0:
		s.State = control.Degraded
	case !s.Synced:
		s.State = control.Syncing
	default:
		s.State = control.Ready
	}
}

// SwitchPaused reports whether the switch passes no new traffic, as it waits for its saved flows.
func (in *Inspector) SwitchPaused() bool {
	return in.DB.System().FlowRestoreWait && in.Bridges.Int.Restoring()
}

func (in *Inspector) flowRestoreProblem() string {
	effect := "will pass no new traffic after its next start"
	if in.SwitchPaused() {
		effect = "passes no new traffic"
	}
	return "other_config:flow-restore-wait is set, so the switch " + effect +
		`; unless it is being restarted, run "ovs-vsctl remove Open_vSwitch . other_config flow-restore-wait"`
}

// ExtensionStatus lists the extensions in their configured order.
func (in *Inspector) ExtensionStatus() []control.Extension {
	var perBridge []flowmgr.FlowCounts
	for _, br := range in.Bridges.All {
		perBridge = append(perBridge, br.FlowCounts())
	}
	var list []control.Extension
	for _, ext := range in.Extensions.Status() {
		e := control.Extension{
			Name: ext.Owner.Name, State: control.Ready, Problem: ext.Problem, Required: ext.Required, Queued: ext.Queued, Failures: ext.Failures,
			Cookie:          fmt.Sprintf("%#x/%#x", uint64(cookie.For(ext.Owner.ID, cookie.Scope{})), uint64(cookie.OwnerMask)),
			BypassesFilters: ext.BypassesFilters,
		}
		if ext.Problem != "" {
			e.State = control.Degraded
		} else if !ext.Synced {
			e.State = control.Syncing
		}
		for _, row := range ext.Owns {
			e.Owns = append(e.Owns, control.Owned(row))
		}
		for _, m := range ext.Metrics {
			e.Metrics = append(e.Metrics, control.NewMetric(m.Name, m.Help, m.Counter, m.Value()))
		}
		for _, c := range perBridge {
			e.Flows += c.Owners[ext.Owner.ID].Flows
			e.Conflicts += c.Owners[ext.Owner.ID].Waiting
		}
		list = append(list, e)
	}
	return list
}
