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

type reportedStatus int

const (
	notReported reportedStatus = iota
	reportedDown
	reportedUp
)

// portReport is what the agent has said of a port, and what of that the server has yet to hear.
type portReport struct {
	id       string
	reported reportedStatus
	// down is sent before up. force sends up even for a port that is on record as ACTIVE.
	down, up, force bool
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

	// boundHere is the port's placement.boundHere as last seen.
	boundHere bool
	// sentRevision is the port's revision when its status was last sent, or -1, and a repeat waits from sentAt on.
	sentRevision int64
	sentAt       time.Time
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
		q.ports[id] = &portReport{id: id, sentRevision: -1}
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
		r.force = r.force || status.Rewired || status.Ancillary || r.reported == reportedDown
		r.reported = reportedUp
		r.up = true
		r.boundHere = p != nil && p.boundHere
		q.announce(r)
	} else {
		r.down = r.down || r.reported != reportedDown
		r.reported = reportedDown
		r.up = false
		r.repeat = false
	}
	q.requeue(r)
}

// announce tells the server, once, that a port which is migrating here is ready. The server leaves its status alone,
// and sends Nova network-vif-plugged. Nova may not start the guest here, and so make its device, until it has that.
func (q *reports) announce(r *portReport) {
	p := q.cache.local[r.id]
	switch {
	case p == nil || !p.migratingHere || !p.reportable():
		// From any other host than a migration's target, up would make a port without a device ACTIVE.
		r.announced = false
		r.up = r.up && !r.noDevice
	case !r.announced && q.cache.plugged(r.id) && (r.noDevice || r.reported == reportedUp):
		r.announced, r.up, r.force = true, true, true
	}
}

// stillUp reports whether an up that has failed is still true.
func (r *portReport) stillUp() bool {
	if r.noDevice {
		return r.announced
	}
	return r.reported != reportedDown
}

// requeue puts a port where it now belongs: in the queue, at rest, or nowhere.
func (q *reports) requeue(r *portReport) {
	if r.down || r.up || r.repeat || r.retract {
		if q.waiting[r.id] == nil {
			q.waiting[r.id] = r
			r.queued = q.cache.tick()
		}
		return
	}
	delete(q.waiting, r.id)
	if !r.inFlight && !q.cache.plugged(r.id) && !q.wronglyActive(r.id) {
		delete(q.ports, r.id)
		q.retries.Remove(r.id)
	}
}

// wronglyActive reports whether the server has a port as ACTIVE here that is not.
func (q *reports) wronglyActive(id string) bool {
	if p := q.cache.local[id]; p == nil || !p.boundToOVS || !p.active {
		return false
	}
	if r := q.ports[id]; q.cache.plugged(id) {
		return r != nil && (r.reported == reportedDown || r.noDevice)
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
	if q.wronglyActive(id) && !q.port(id).retract {
		// It may be the echo of an "up", with that of our "down" right behind it.
		q.port(id).retract = true
		q.port(id).sentAt = time.Now()
	}
	r, p := q.ports[id], q.cache.local[id]
	if r == nil {
		return
	}
	q.announce(r)
	switch {
	case !q.cache.plugged(id):
		r.repeat, r.noDevice = false, false
		if r.reported == reportedUp {
			r.reported = notReported
		}
	case p == nil || !p.boundHere:
		r.boundHere = false
	case r.reported != reportedUp || !p.reportable():
	case !r.boundHere:
		// Its binding here has been activated. What we said before that was not heeded.
		r.boundHere, r.up, r.force = true, true, true
	case p.active:
		r.repeats = 0
	default:
		r.repeat = true
	}
	q.requeue(r)
}

// prune cancels a report that would tell the server nothing new.
func (q *reports) prune(r *portReport) {
	p := q.cache.local[r.id]
	news := p == nil || p.Revision != r.sentRevision && (!p.boundHere || !p.active)
	r.up = r.up && (r.force || news)
	r.repeat = r.repeat && !r.up && !q.stopping && news && p != nil && p.boundHere && p.reportable()
	r.retract = r.retract && !r.down && !q.stopping && q.wronglyActive(r.id) && p.Revision != r.sentRevision
	q.requeue(r)
}

func (q *reports) retryNow() { q.retries.Reset(q.retries.Failing()...) }

// isDue reports whether a port's report is to be sent now.
func (q *reports) isDue(r *portReport, a *alarm) bool {
	switch {
	case q.retries.BackingOff(r.id):
		return false
	case r.down || r.up:
		return true
	}
	return (r.repeat || r.retract) && a.due(r.sentAt.Add(repeatPauses.After(r.repeats+1)))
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
	for _, t := range q.l2pop.needRefresh {
		if q.stopping || len(b.up) == q.step {
			break
		}
		if t.refreshing {
			continue
		}
		var best *portReport
		for id := range t.plugged {
			r := q.ports[id]
			if r != nil && r.reported == reportedUp && !r.down && !r.inFlight && r.up != idle && q.cache.local[id].bringsTable() &&
				!q.retries.BackingOff(r.id) && (best == nil || r.refusals < best.refusals) {
				best = r
			}
		}
		if best != nil {
			b.up = append(b.up, best)
			b.tables = append(b.tables, t)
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
			r.sentRevision = p.Revision
		}
	}
	for _, r := range b.down {
		if r.retract {
			r.reported = reportedDown
		}
		r.down, r.retract = false, false
		q.requeue(r)
	}
	for _, r := range b.up {
		r.up, r.force, r.repeat = false, false, false
		q.requeue(r)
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
		r.sentAt = now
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
		q.requeue(r)
	}
	for i, r := range b.up {
		if !delivered(r) && q.worthRetrying(r) && r.stillUp() {
			r.up = true
			r.sentRevision = -1
			r.force = r.force || !b.idle
		}
		if len(b.tables) > 0 {
			q.l2pop.refreshEnded(b.tables[i], b.began, delivered(r), now)
		}
		q.requeue(r)
	}
}

func (q *reports) worthRetrying(r *portReport) bool {
	return r.refusals < maxRefusals || q.ancillary.Has(r.id) || q.cache.plugged(r.id) || q.cache.local[r.id] != nil
}
