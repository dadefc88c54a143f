package neutron

import (
	"cmp"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/source"
)

const (
	subportOwner = "trunk:subport"
	// trunkWorkers is the number of trunks that can have a call in flight. Each has one at most, since all
	// three calls read or write its status.
	trunkWorkers = 4
	// bindBatch keeps a call well within its timeout: the server binds one port after another.
	bindBatch = 20
	// bindTries is how often a subport is asked for before it counts as failed: among others, and then alone,
	// since the server gives up on a call at the first port that it cannot bind.
	bindTries = 2
)

// rebinds is slow because each try takes the trunk through BUILD and ERROR.
var rebinds = backoff.Policy{First: 10 * time.Second, Max: 10 * time.Minute}

var _ source.TrunkSource = (*Source)(nil)

// trunks holds the followed trunks. A push only says that one is to be pulled again, as pushes of subports
// have no revision by which to order them.
type trunks struct {
	notify   func(parentID string)
	byParent map[string]*trunk
	// retries holds the trunks whose last call failed. It only times the back-off.
	retries *workqueue.Queue[*trunk]
}

type trunk struct {
	parent string
	trunkContent
	known      bool
	generation uint64
	// members holds the subports by port id.
	members map[string]*subport
	// parentRevision is the parent's as last seen.
	parentRevision int64
	// wanted is the agent's status for this generation.
	wanted source.TrunkStatus

	// stale asks for a pull, and idle says that there is nothing to do until something changes.
	stale, idle, inFlight bool
}

// subport is how the binding of one has gone.
type subport struct {
	tries int
	next  time.Time
}

// WatchTrunks implements source.TrunkSource.
func (s *Source) WatchTrunks(notify func(parentID string)) {
	s.trunks.notify = notify
	s.trunks.byParent = map[string]*trunk{}
	s.servePushes(trunkType, cast(s.trunksPushed))
	s.servePushes(subportType, cast(s.trunksPushed))
}

// FollowTrunk implements source.TrunkSource.
func (s *Source) FollowTrunk(parentID string) {
	s.update(func() {
		if s.trunks.byParent[parentID] == nil {
			s.trunks.byParent[parentID] = &trunk{parent: parentID, stale: true}
		}
	})
}

// ForgetTrunk implements source.TrunkSource.
func (s *Source) ForgetTrunk(parentID string) {
	s.update(func() {
		s.trunks.retries.Remove(s.trunks.byParent[parentID])
		delete(s.trunks.byParent, parentID)
		s.clearTrunkProblems()
	})
}

// Trunk implements source.TrunkSource.
func (s *Source) Trunk(parentID string) (source.Trunk, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.trunks.byParent[parentID]
	if t == nil || !t.known {
		return source.Trunk{}, false
	}
	view := source.Trunk{ID: t.id, ParentID: parentID, Generation: t.generation}
	for _, w := range t.subports {
		sub := source.Subport{PortID: w.PortID, SegmentationType: w.Type, SegmentationID: w.ID}
		p, tries := s.cache.local[w.PortID], t.members[w.PortID].tries
		if p != nil {
			sub.MAC = p.MAC
		}
		switch fp := s.cache.followed[w.PortID]; {
		case p == nil && fp != nil && fp.absent != "":
			sub.State = source.Unbound
			sub.Reason = fp.absent
		case p == nil:
		case p.boundAsSubport():
			sub.State = source.Bound
		case tries > bindTries || tries == bindTries && !s.cache.awaitsPort(w.PortID):
			sub.State = source.Unbound
			sub.Reason = cmp.Or(p.unbound, "the server does not bind the port to this host; see its log")
		}
		view.Subports = append(view.Subports, sub)
	}
	return view, true
}

// ReportTrunk implements source.TrunkSource.
func (s *Source) ReportTrunk(read source.Trunk, status source.TrunkStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.trunks.byParent[read.ParentID]; t != nil && t.generation == read.Generation && t.wanted != status {
		t.wanted = status
		t.idle = false
		s.wakeWorkers()
	}
}

func (p *placement) boundAsSubport() bool {
	return p.boundHere && p.unbound == "" && !p.rebinding && p.DeviceOwner == subportOwner
}

// bindsSubports reports whether the server would bind this parent's subports to the host. Only that host asks it to, and
// reports the trunk's status, so the two ends of a migration do not undo each other's work.
func (p *placement) bindsSubports(host string) bool {
	return p.unbound == "" && !p.rebinding && (p.target == host || p.boundHere && p.target == "")
}

func (c *cache) awaitsPort(id string) bool { return c.needs.open[needKey{needPort, id}] != nil }

// portsChanged takes note of the local ports that have been touched.
func (ts *trunks) portsChanged(c *cache, touched set.Set[string]) {
	for id := range touched {
		p := c.local[id]
		for _, t := range ts.byParent {
			sub := t.members[id]
			switch {
			case sub != nil && p != nil && p.boundAsSubport():
				*sub = subport{}
			case sub != nil:
			case t.parent != id:
				continue
			case p != nil && p.Revision != t.parentRevision:
				// Any change to the parent's binding sets the trunk DOWN, and nothing is pushed for that.
				t.stale = true
				t.parentRevision = p.Revision
			}
			t.idle = false
			ts.notify(t.parent)
		}
	}
}

// resync has every trunk pulled again, and gives failed bindings a new try.
func (ts *trunks) resync() {
	for _, t := range ts.byParent {
		t.stale, t.idle = true, false
		ts.retries.Remove(t)
		for _, sub := range t.members {
			sub.next = time.Time{}
		}
	}
}

// put takes the answer to a pull. generation is to be used if the subports have changed.
func (t *trunk) put(content trunkContent, generation uint64) {
	if !t.known || !t.sameSubports(content) {
		members := make(map[string]*subport, len(content.subports))
		for _, w := range content.subports {
			members[w.PortID] = cmp.Or(t.members[w.PortID], &subport{})
		}
		t.members = members
		t.generation = generation
		t.wanted = source.TrunkUnsettled
	}
	t.trunkContent = content
	t.known = true
}

// toBind returns the subports for the next call, and whether any wait for their turn.
func (t *trunk) toBind(c *cache, a *alarm) (batch []wireSubport, later bool) {
	var alone []wireSubport
	for _, w := range t.subports {
		switch p, sub := c.local[w.PortID], t.members[w.PortID]; {
		case p == nil || !c.plugged(w.PortID) || p.boundAsSubport():
		case c.awaitsPort(w.PortID) || !a.due(sub.next):
			later = true
		case sub.tries > 0:
			alone = []wireSubport{w}
		case len(batch) < bindBatch:
			batch = append(batch, w)
		}
	}
	if batch == nil {
		batch = alone
	}
	return batch, later
}

func (s *Source) nextTrunkCall(a *alarm) job {
	for _, t := range s.trunks.byParent {
		if t.idle || t.inFlight || s.trunks.retries.BackingOff(t) {
			continue
		}
		if do := s.trunkCall(t, a); do != nil {
			t.inFlight = true
			return do
		}
	}
	return nil
}

func (s *Source) trunkCall(t *trunk, a *alarm) job {
	if t.stale {
		t.stale = false
		return s.pullTrunk(t)
	}
	t.idle = true
	if parent := s.cache.local[t.parent]; t.id != "" && parent != nil && parent.bindsSubports(s.cfg.Host) {
		batch, later := t.toBind(s.cache, a)
		t.idle = !later
		if batch != nil {
			return s.bindSubports(t, batch)
		}
		if t.wanted != source.TrunkUnsettled && t.wanted != t.status {
			return s.reportTrunk(t)
		}
	}
	s.trunks.retries.Remove(t)
	s.clearTrunkProblems()
	return nil
}

// endTrunkCall frees a trunk for its next call. record runs under the lock.
func (s *Source) endTrunkCall(t *trunk, err error, record func()) {
	s.update(func() {
		t.inFlight, t.idle = false, false
		if err != nil && s.trunks.byParent[t.parent] == t {
			s.trunks.retries.Retry(t)
		} else {
			s.trunks.retries.Remove(t)
		}
		record()
		s.clearTrunkProblems()
		s.trunks.notify(t.parent)
	})
}

// clearTrunkProblems forgets failed calls once no trunk is left to make them for.
func (s *Source) clearTrunkProblems() {
	if len(s.trunks.retries.Failing()) > 0 {
		return
	}
	for _, method := range []string{trunkPullMethod, bindMethod, trunkStatusMethod} {
		delete(s.problems, method)
	}
}
