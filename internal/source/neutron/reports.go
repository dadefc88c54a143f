package neutron

import (
	"cmp"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/source"
)

const (
	// reporters is the number of status calls at once. With two, one slow call holds up no other port.
	reporters = 2
	// maxRefusals is how often the server may fail a port that is neither plugged in nor bound here.
	maxRefusals = 10
)

// repeatPauses gives the server time to show a port's new status before a report is repeated.
var repeatPauses = backoff.Policy{First: 500 * time.Millisecond, Max: 30 * time.Second}

type word int

const (
	saidNothing word = iota
	saidDown
	saidUp
)

// portReport is what the agent has said of a port, and what of that the server has yet to hear.
type portReport struct {
	id   string
	said word
	// down is sent before up. insist sends up even for a port that is on record as ACTIVE.
	down, up, insist bool
	// repeat is set when the server has taken back the status of a port that is up.
	repeat bool
	// retract is set when the server has a port as ACTIVE that is down.
	retract bool
	repeats int
	// noDevice is true while the port lacks only its device.
	noDevice bool
	// announced is true once up has been queued for the present migration to this host.
	announced bool

	queued   stamp
	inFlight bool
	refusals int

	// home is the port's placement.home as last seen.
	home bool
	// told is the port's revision when its status was last sent, or -1, and a repeat waits from toldAt on.
	told   int64
	toldAt time.Time
}

// reports is the queue of status reports.
type reports struct {
	cache *cache
	l2pop *l2pop
	step  int

	ports map[string]*portReport
	// waiting holds the ports with something to send.
	waiting map[string]*portReport
	// retries holds the ports whose last report failed. It only times the back-off.
	retries *workqueue.Queue[string]
	// ancillary holds the ports that are plugged into an ancillary bridge.
	ancillary set.Set[string]
	// synced is true once every port that is plugged in is followed or ancillary.
	synced bool
	// urgent and idle count the calls in flight that someone waits for, and those that only ask for tables.
	urgent, idle int
	stopping     bool
}

// batch is one update_device_list. A port is in it once at most, as the server does the ups first.
type batch struct {
	up, down []*portReport
	// tables holds, for each of up, the network whose table it asks for. It is empty without refresh_tunnels.
	tables []*table
	// idle is true if the ports are only there to ask for tables.
	idle  bool
	began stamp
}

func newReports(c *cache, l *l2pop, step int, retryDue wake.Bell) *reports {
	return &reports{
		cache: c, l2pop: l, step: step, ports: map[string]*portReport{}, waiting: map[string]*portReport{},
		retries: workqueue.New[string](retryAfter, retryDue), ancillary: set.Of[string](),
	}
}

func (q *reports) port(id string) *portReport {
	if q.ports[id] == nil {
		q.ports[id] = &portReport{id: id, told: -1}
	}
	return q.ports[id]
}

func (q *reports) add(status source.PortStatus) {
	r := q.port(status.ID)
	r.noDevice = status.NoDevice
	if status.NoDevice {
		r.announced = false
		q.portChanged(r.id)
		return
	}
	r.retract = false
	delete(q.ancillary, r.id)
	if status.Up && status.Ancillary {
		q.ancillary.Add(r.id)
	}
	if status.Up {
		p := q.cache.local[r.id]
		r.insist = r.insist || status.Rewired || status.Ancillary || r.said == saidDown
		r.said, r.up, r.home = saidUp, true, p != nil && p.home
		q.announce(r)
	} else {
		r.down = r.down || r.said != saidDown
		r.said, r.up, r.repeat = saidDown, false, false
	}
	q.file(r)
}

// announce tells the server, once, that a port which is migrating here is ready. The server leaves its status alone,
// and sends Nova network-vif-plugged. Nova may not start the guest here, and so make its device, until it has that.
func (q *reports) announce(r *portReport) {
	p := q.cache.local[r.id]
	switch {
	case p == nil || !p.migratingHere || !p.reportable():
		// From any other host than a migration's target, up would make a port without a device ACTIVE.
		r.announced, r.up = false, r.up && !r.noDevice
	case !r.announced && q.cache.plugs[r.id] != nil && (r.noDevice || r.said == saidUp):
		r.announced, r.up, r.insist = true, true, true
	}
}

// stillUp reports whether an up that has failed is still true.
func (r *portReport) stillUp() bool {
	if r.noDevice {
		return r.announced
	}
	return r.said != saidDown
}

// file puts a port where it now belongs: in the queue, at rest, or nowhere.
func (q *reports) file(r *portReport) {
	if r.down || r.up || r.repeat || r.retract {
		if q.waiting[r.id] == nil {
			q.waiting[r.id], r.queued = r, q.cache.tick()
		}
		return
	}
	delete(q.waiting, r.id)
	if !r.inFlight && q.cache.plugs[r.id] == nil && !q.overstated(r.id) {
		delete(q.ports, r.id)
		q.retries.Remove(r.id)
	}
}

// overstated reports whether the server has a port as ACTIVE here that is not.
func (q *reports) overstated(id string) bool {
	if p := q.cache.local[id]; p == nil || !p.switched || !p.active {
		return false
	}
	if r := q.ports[id]; q.cache.plugs[id] != nil {
		return r != nil && (r.said == saidDown || r.noDevice)
	}
	return q.synced && !q.ancillary.Has(id)
}

func (q *reports) hostSynced() {
	if q.synced {
		return
	}
	q.synced = true
	for id := range q.cache.local {
		q.portChanged(id)
	}
}

// portChanged reports a port again if the server no longer has it as it is.
func (q *reports) portChanged(id string) {
	if q.overstated(id) && !q.port(id).retract {
		// It may be the echo of an "up", with that of our "down" right behind it.
		q.port(id).retract, q.port(id).toldAt = true, time.Now()
	}
	r, p := q.ports[id], q.cache.local[id]
	if r == nil {
		return
	}
	q.announce(r)
	switch {
	case q.cache.plugs[id] == nil:
		r.repeat, r.noDevice = false, false
		if r.said == saidUp {
			r.said = saidNothing
		}
	case p == nil || !p.home:
		r.home = false
	case r.said != saidUp || !p.reportable():
	case !r.home:
		// Its binding here has been activated. What we said before that was not heeded.
		r.home, r.up, r.insist = true, true, true
	case p.active:
		r.repeats = 0
	default:
		r.repeat = true
	}
	q.file(r)
}

// prune cancels a report that would tell the server nothing new.
func (q *reports) prune(r *portReport) {
	p := q.cache.local[r.id]
	news := p == nil || p.Revision != r.told && (!p.home || !p.active)
	r.up = r.up && (r.insist || news)
	r.repeat = r.repeat && !r.up && !q.stopping && news && p != nil && p.home && p.reportable()
	r.retract = r.retract && !r.down && !q.stopping && q.overstated(r.id) && p.Revision != r.told
	q.file(r)
}

func (q *reports) hurry() { q.retries.Reset(q.retries.Failing()...) }

// isDue reports whether a port's report is to be sent now.
func (q *reports) isDue(r *portReport, a *alarm) bool {
	switch {
	case q.retries.BackingOff(r.id):
		return false
	case r.down || r.up:
		return true
	}
	return (r.repeat || r.retract) && a.due(r.toldAt.Add(repeatPauses.After(r.repeats+1)))
}

// next starts a call, or returns nil.
func (q *reports) next(a *alarm) *batch {
	var due []*portReport
	for _, r := range q.waiting {
		if r.inFlight {
			continue
		}
		q.prune(r)
		if q.isDue(r, a) {
			due = append(due, r)
		}
	}
	// refresh_tunnels makes the server build a table for each port of the call, so it gets calls of its own.
	b := q.tableBatch(false)
	if b == nil && q.idle == 0 && (len(due) == 0 || q.urgent > 0) {
		b = q.tableBatch(true)
	}
	if b == nil && len(due) > 0 {
		b = &batch{}
		slices.SortFunc(due, func(a, b *portReport) int { return cmp.Compare(a.queued, b.queued) })
		for _, r := range due[:min(len(due), q.step)] {
			if r.down || r.retract {
				b.down = append(b.down, r)
			} else {
				b.up = append(b.up, r)
			}
		}
	}
	if b != nil {
		q.start(b)
	}
	return b
}

// tableBatch picks one port for each network that lacks its table: one that has to be reported up anyway
// or, for an idle batch, one that has nothing to report.
func (q *reports) tableBatch(idle bool) *batch {
	b := &batch{idle: idle}
	for _, t := range q.l2pop.wanting {
		if q.stopping || len(b.up) == q.step {
			break
		}
		if t.refreshing {
			continue
		}
		var best *portReport
		for id := range t.plugged {
			r := q.ports[id]
			if r != nil && r.said == saidUp && !r.down && !r.inFlight && r.up != idle && q.cache.local[id].bringsTable() &&
				!q.retries.BackingOff(r.id) && (best == nil || r.refusals < best.refusals) {
				best = r
			}
		}
		if best != nil {
			b.up, b.tables = append(b.up, best), append(b.tables, t)
		}
	}
	if len(b.up) == 0 {
		return nil
	}
	return b
}

func (q *reports) count(b *batch, step int) {
	if b.idle {
		q.idle += step
	} else {
		q.urgent += step
	}
}

func (q *reports) start(b *batch) {
	b.began = q.cache.tick()
	q.count(b, +1)
	for _, r := range slices.Concat(b.down, b.up) {
		r.inFlight = true
		if r.repeat || r.retract {
			r.repeats++
		}
		if p := q.cache.local[r.id]; p != nil {
			r.told = p.Revision
		}
	}
	for _, r := range b.down {
		if r.retract {
			r.said = saidDown
		}
		r.down, r.retract = false, false
		q.file(r)
	}
	for _, r := range b.up {
		r.up, r.insist, r.repeat = false, false, false
		q.file(r)
	}
	for _, t := range b.tables {
		t.refreshing = true
	}
}

// end takes the outcome of a call: it failed as a whole, or the server refused some ports.
func (q *reports) end(b *batch, failed bool, refused set.Set[string], now time.Time) {
	q.count(b, -1)
	delivered := func(r *portReport) bool { return !failed && !refused.Has(r.id) }
	var undelivered []string
	for _, r := range slices.Concat(b.down, b.up) {
		r.inFlight = false
		r.toldAt = now
		if delivered(r) {
			r.refusals = 0
			q.retries.Remove(r.id)
			continue
		}
		undelivered = append(undelivered, r.id)
		if !failed {
			r.refusals++
		}
	}
	q.retries.Retry(undelivered...)

	for _, r := range b.down {
		if !delivered(r) && q.worthRetrying(r) {
			r.down = true
		}
		q.file(r)
	}
	for i, r := range b.up {
		if !delivered(r) && q.worthRetrying(r) && r.stillUp() {
			r.up = true
			r.told = -1
			r.insist = r.insist || !b.idle
		}
		if len(b.tables) > 0 {
			q.l2pop.refreshEnded(b.tables[i], b.began, delivered(r), now)
		}
		q.file(r)
	}
}

func (q *reports) worthRetrying(r *portReport) bool {
	return r.refusals < maxRefusals || q.ancillary.Has(r.id) || q.cache.plugs[r.id] != nil || q.cache.local[r.id] != nil
}
