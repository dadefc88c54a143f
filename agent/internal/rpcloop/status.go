package rpcloop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

type phase int

const (
	phaseStarting phase = iota
	phaseSyncing
	phaseSynced
)

// view is the loop's state as others may read it, also while the loop waits for the switch.
type view struct {
	mu        sync.Mutex
	phase     phase
	ports     map[string]control.Port
	journal   journal
	problems  map[string]string
	ancillary []string
	passes    uint64
	busy      time.Duration
	timings   timings
}

func newView() view {
	return view{ports: map[string]control.Port{}, problems: map[string]string{}, timings: newTimings(), journal: newJournal()}
}

func (v *view) update(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f()
}

func (v *view) setPhase(p phase) { v.update(func() { v.phase = p }) }
func (v *view) setPort(p control.Port) {
	v.update(func() { v.timeWiring(p); v.journal.record(v.ports[p.ID], p); v.ports[p.ID] = p })
}
func (v *view) removePort(id string) {
	v.update(func() { v.journal.forget(v.ports[id]); delete(v.ports, id); delete(v.timings.began, id) })
}
func (v *view) setAncillary(names []string) { v.update(func() { v.ancillary = names }) }

// setProblem records or, for nil, clears a problem, and reports whether it is new.
func (v *view) setProblem(what string, err error) (isNew bool) {
	v.update(func() {
		if err == nil {
			delete(v.problems, what)
			return
		}
		isNew, v.problems[what] = v.problems[what] != err.Error(), err.Error()
	})
	return isNew
}

// closedBy returns a problem if ports wait for an extension.
func (v *view) closedBy(extension string) []string {
	var ids []string
	reason := waitingForExtension + extension
	v.update(func() {
		for id, p := range v.ports {
			if p.Reason == reason {
				ids = append(ids, id)
			}
		}
	})
	if len(ids) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d port(s), such as %s, stay closed until extension %s has handled them; mend it, or add it to [agent] optional_extensions",
		len(ids), slices.Min(ids), extension)}
}

// Status fills in what the loop knows of the agent's health.
func (l *Loop) Status(s *control.Status) {
	l.Brief(s)
	for _, br := range l.shownBridges() {
		i := slices.IndexFunc(s.Bridges, func(b control.Bridge) bool { return b.Name == br.name })
		if i < 0 {
			continue // A trunk's, which has just come.
		}
		b, census := &s.Bridges[i], br.FlowCounts()
		b.Missing, b.Stale, b.Foreign = census.Missing, census.Stale, census.Foreign
		for _, o := range census.Owners {
			b.Flows += o.Flows
		}
	}
}

// Brief is Status without the numbers of flows, and cheap enough for every second.
func (l *Loop) Brief(s *control.Status) {
	var now phase
	var ancillary []string
	failing := 0
	l.view.update(func() {
		v := &l.view
		now, ancillary, s.Ports, s.Passes, s.BusySeconds = v.phase, v.ancillary, len(v.ports), v.passes, v.busy.Seconds()
		s.ActivePorts, failing = v.journal.states[control.PortActive], v.journal.states[control.PortError]
		for _, what := range slices.Sorted(maps.Keys(v.problems)) {
			s.Problems = append(s.Problems, what+": "+v.problems[what])
		}
	})
	if failing > 0 {
		s.Problems = append(s.Problems, fmt.Sprintf("%d port(s) cannot be wired; see \"agentctl ports\"", failing))
	}
	if l.DB.System().FlowRestoreWait {
		s.Problems = append(s.Problems, l.flowRestoreProblem())
	}
	for _, br := range l.shownBridges() {
		refused, counters := br.Refused(), br.Counters()
		b := control.Bridge{
			Name: br.name, Role: string(br.role), Connected: br.Connected(),
			Added: counters.Added, Deleted: counters.Deleted, Drift: counters.Drift,
		}
		s.Bridges = append(s.Bridges, b)
		if !b.Connected {
			s.Problems = append(s.Problems, "bridge "+br.name+": no answer from ovs-vswitchd")
		} else if refused > 0 {
			s.Problems = append(s.Problems, fmt.Sprintf("bridge %s: the switch refuses %d wanted flow(s); see the log", br.name, refused))
		}
		if br.Backlogged() {
			s.Problems = append(s.Problems, "bridge "+br.name+": too many changes wait for ovs-vswitchd, so the agent plans no more until it answers")
		}
	}
	for _, name := range ancillary {
		s.Bridges = append(s.Bridges, control.Bridge{Name: name, Role: "ancillary"})
	}
	s.Synced = now == phaseSynced && !l.removed.inForce.Load()
	for _, ext := range l.extensions.Status() {
		s.Synced = s.Synced && ext.Synced
		if ext.Problem != "" {
			s.Problems = append(s.Problems, "extension "+ext.Owner.Name+": "+ext.Problem)
			s.Problems = append(s.Problems, l.view.closedBy(ext.Owner.Name)...)
		}
	}
	switch {
	case now == phaseStarting:
		s.State = control.Starting
	case now == phaseSynced && len(s.Problems) > 0:
		s.State = control.Degraded
	case !s.Synced:
		s.State = control.Syncing
	default:
		s.State = control.Ready
	}
}

// SwitchPaused reports whether the switch passes no new traffic, as it waits for its saved flows.
func (l *Loop) SwitchPaused() bool { return l.DB.System().FlowRestoreWait && l.brInt.Restoring() }

func (l *Loop) flowRestoreProblem() string {
	effect := "will pass no new traffic after its next start"
	if l.SwitchPaused() {
		effect = "passes no new traffic"
	}
	return "other_config:flow-restore-wait is set, so the switch " + effect +
		`; unless it is being restarted, run "ovs-vsctl remove Open_vSwitch . other_config flow-restore-wait"`
}

// Ports lists the ports by id.
func (l *Loop) Ports() []control.Port {
	var ports []control.Port
	l.view.update(func() { ports = slices.Collect(maps.Values(l.view.ports)) })
	slices.SortFunc(ports, func(a, b control.Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports
}

// ExtensionStatus lists the extensions in their configured order.
func (l *Loop) ExtensionStatus() []control.Extension {
	var censuses []flowmgr.FlowCounts
	for _, br := range l.bridges {
		censuses = append(censuses, br.FlowCounts())
	}
	var list []control.Extension
	for _, ext := range l.extensions.Status() {
		e := control.Extension{
			Name: ext.Owner.Name, State: control.Ready, Problem: ext.Problem, Required: ext.Required, Queued: ext.Queued, Failures: ext.Failures,
			Cookie: fmt.Sprintf("%#x/%#x", uint64(cookie.For(ext.Owner.ID, cookie.Scope{})), uint64(cookie.OwnerMask)),
		}
		if ext.Problem != "" {
			e.State = control.Degraded
		} else if !ext.Synced {
			e.State = control.Syncing
		}
		for _, m := range ext.Metrics {
			e.Metrics = append(e.Metrics, control.NewMetric(m.Name, m.Help, m.Counter, m.Value()))
		}
		for _, c := range censuses {
			e.Flows, e.Conflicts = e.Flows+c.Owners[ext.Owner.ID].Flows, e.Conflicts+c.Owners[ext.Owner.ID].Waiting
		}
		list = append(list, e)
	}
	return list
}
