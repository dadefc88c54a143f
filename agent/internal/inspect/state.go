package inspect

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// Phase is how far the agent has come since its start.
type Phase int

// The agent is Starting until it has read the switch, and Syncing until the end of its first full pass.
const (
	Starting Phase = iota
	Syncing
	Synced
)

// State is what the loop has published.
type State struct {
	timings timings

	mu sync.Mutex
	summary
	ports map[string]*portRecord
	// byStatus counts the ports.
	byStatus map[string]int
}

// summary is the part of a State that is not about single ports.
type summary struct {
	phase Phase
	// removedInForce is true while the flows of extensions that are no longer configured are kept.
	removedInForce bool
	// followsPython is true if the Python agent ran before this one.
	followsPython bool
	// onSavedState counts the ports that run on it.
	onSavedState int
	ancillary    []string
	// findings is what the watch has last found.
	findings []control.Finding
	passes   uint64
	busy     time.Duration
}

type portRecord struct {
	control.Port
	history history
	// wiringBegan is zero unless the port is being wired, and timed.
	wiringBegan time.Time
}

// NewState returns the state of an agent that is Starting.
func NewState() *State {
	return &State{ports: map[string]*portRecord{}, byStatus: map[string]int{}, timings: newTimings()}
}

// SetPhase publishes the agent's progress.
func (s *State) SetPhase(p Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.phase = p
}

// FollowPython records that the Python agent ran before this one.
func (s *State) FollowPython() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followsPython = true
}

// FollowsPython reports whether it did.
func (s *State) FollowsPython() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.followsPython
}

// SetRemovedInForce says whether flows of extensions that are no longer configured are still kept.
func (s *State) SetRemovedInForce(inForce bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removedInForce = inForce
}

// SetAncillaryBridges publishes their names.
func (s *State) SetAncillaryBridges(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ancillary = names
}

func (s *State) swapFindings(now []control.Finding) (before []control.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before = s.findings
	s.findings = now
	return before
}

// CountPass records how long a pass has worked, and how long it has waited for the switch.
func (s *State) CountPass(worked, waited time.Duration) {
	s.timings.passes.Observe(worked.Seconds())
	s.timings.waits.Add(waited.Seconds())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.passes++
	s.busy += worked
}

// SetPort publishes a port, and reports whether its status or the reason for that has changed.
func (s *State) SetPort(p control.Port) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.ports[p.ID]
	if r == nil {
		r = &portRecord{}
		s.ports[p.ID] = r
	} else {
		s.byStatus[r.State]--
	}
	s.byStatus[p.State]++
	s.countSaved(r.Port, -1)
	s.countSaved(p, +1)
	s.timeWiring(r, p.State)
	changed = p.State != r.State || p.Reason != r.Reason
	r.Port = p
	r.history = r.history.enter(p.State, p.Reason)
	return changed
}

func (s *State) countSaved(p control.Port, step int) {
	if p.SavedState {
		s.onSavedState += step
	}
}

// timeWiring leaves out the ports of the first pass, whose wait is the start's.
func (s *State) timeWiring(r *portRecord, status string) {
	underWay := func(status string) bool { return status == control.PortBuild || status == control.PortError }
	if underWay(status) {
		if s.phase == Synced && !underWay(r.State) {
			r.wiringBegan = time.Now()
		}
		return
	}
	if status == control.PortActive && !r.wiringBegan.IsZero() {
		s.timings.wiring.Observe(time.Since(r.wiringBegan).Seconds())
	}
	r.wiringBegan = time.Time{}
}

// NoteStep adds a step that begins and ends within one pass to the history of a port that is being wired.
func (s *State) NoteStep(id, what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.ports[id]
	if r == nil {
		// This is the first that is heard of it.
		r = &portRecord{Port: control.Port{ID: id, State: control.PortBuild, Reason: what}}
		s.ports[id] = r
		s.byStatus[r.State]++
		if s.phase == Synced {
			r.wiringBegan = time.Now()
		}
	}
	if r.State != control.PortActive && r.State != control.PortError {
		r.history = r.history.enter(control.PortBuild, what)
	}
}

// RemovePort withdraws a port.
func (s *State) RemovePort(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.ports[id]; r != nil {
		s.byStatus[r.State]--
		s.countSaved(r.Port, -1)
		delete(s.ports, id)
	}
}

// Port returns a port as published, which is zero if there is none.
func (s *State) Port(id string) control.Port {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.ports[id]; r != nil {
		return r.Port
	}
	return control.Port{}
}

// PortAt is Port by its ofport on br-int.
func (s *State) PortAt(ofport int) control.Port {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.ports {
		onAncillaryBridge := r.State == control.PortActive && r.Network == ""
		if r.OFPort == ofport && ofport > 0 && !onAncillaryBridge {
			return r.Port
		}
	}
	return control.Port{}
}

func (s *State) portDetail(id string) (detail control.PortDetail, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.ports[id]
	if r == nil {
		return detail, false
	}
	return control.PortDetail{Port: r.Port, Steps: r.history.steps()}, true
}

func (s *State) portsWithReason(reason string) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, r := range s.ports {
		if strings.HasSuffix(r.Reason, reason) {
			ids = append(ids, id)
		}
	}
	return ids
}

// sortedPorts lists the ports by id.
func (s *State) sortedPorts() (ports []control.Port) {
	s.mu.Lock()
	for _, r := range s.ports {
		ports = append(ports, r.Port)
	}
	s.mu.Unlock()
	slices.SortFunc(ports, func(a, b control.Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports
}

// summarize also counts the ports by status.
func (s *State) summarize() (summary, map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary, maps.Clone(s.byStatus)
}
