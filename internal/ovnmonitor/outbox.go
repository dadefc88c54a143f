package ovnmonitor

import (
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/base/workqueue"
)

// report is what a sink owes for one port.
type report struct {
	port   string
	active bool
	// server is the instance that had the port then, for Nova.
	server string
	// check marks a report that may be no news, so that the receiver is to be asked first.
	check bool
	// own marks a change seen while holding the lock, which no other monitor can have delivered.
	own bool
	// downFirst marks an ACTIVE that overtook an own DOWN. Without the DOWN, the receiver would see no change.
	downFirst bool

	serial uint64
	made   time.Time
	// failures is filled in by take.
	failures int
}

// outbox holds at most one report for each port, so it is bounded by their number. A report stays until it is
// settled. It is safe for concurrent use.
type outbox struct {
	// ready rings when a report falls due.
	ready wake.Bell

	mu     sync.Mutex
	serial uint64
	byPort map[string]*report
	// changes go before checks, so that a sync holds up no booting guest.
	changes, checks *workqueue.Queue[string]
}

func newOutbox() *outbox {
	ready := wake.NewBell()
	return &outbox{
		ready: ready, byPort: map[string]*report{},
		changes: workqueue.New[string](retry.After, ready), checks: workqueue.New[string](retry.After, ready),
	}
}

func (o *outbox) queueOf(r *report) *workqueue.Queue[string] {
	if r.check {
		return o.checks
	}
	return o.changes
}

// put replaces the port's report, unless r is only a check.
func (o *outbox) put(r report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if old := o.byPort[r.port]; old != nil {
		if r.check {
			return
		}
		r.downFirst = r.own && r.active && (old.downFirst || old.own && !old.active)
	}
	o.remove(r.port)
	o.serial++
	r.serial = o.serial
	r.made = time.Now()
	o.byPort[r.port] = &r
	o.queueOf(&r).Add(r.port)
}

func (o *outbox) remove(port string) {
	if r := o.byPort[port]; r != nil {
		o.queueOf(r).Remove(port)
		delete(o.byPort, port)
	}
}

func (o *outbox) forget(port string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.remove(port)
}

func (o *outbox) anyDue() bool { return o.changes.Len()+o.checks.Len() > 0 }

// take returns the oldest changes that are due or, with none, the oldest checks. Call finish with them afterwards.
func (o *outbox) take(maxChanges, maxChecks int) (batch []report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	queue, limit := o.changes, maxChanges
	if queue.Len() == 0 {
		queue, limit = o.checks, maxChecks
	}
	for len(batch) < limit {
		port, ok := queue.Pop()
		if !ok {
			break
		}
		r := *o.byPort[port]
		r.active = r.active && !r.downFirst
		r.failures = queue.Failures(port)
		batch = append(batch, r)
	}
	return batch
}

// finish gives their places back to those taken reports that were neither settled nor postponed.
func (o *outbox) finish(batch []report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, taken := range slices.Backward(batch) {
		if r := o.current(taken); r != nil && !o.queueOf(r).BackingOff(r.port) {
			o.queueOf(r).PutBack(r.port)
		}
	}
}

// current returns nil if a taken report has been replaced or removed.
func (o *outbox) current(taken report) *report {
	if r := o.byPort[taken.port]; r != nil && r.serial == taken.serial {
		return r
	}
	return nil
}

// settle ends a taken report. One that has replaced it meanwhile stays.
func (o *outbox) settle(taken report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch r := o.byPort[taken.port]; {
	case r == nil:
	case r.downFirst && !taken.active && !taken.check:
		r.downFirst = false
	case r.serial == taken.serial:
		o.remove(r.port)
	}
}

// postpone makes a taken report wait, and lets the others pass.
func (o *outbox) postpone(taken report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if r := o.current(taken); r != nil {
		o.queueOf(r).Retry(r.port)
	}
}

// promote turns a taken check into a change.
func (o *outbox) promote(taken report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if r := o.current(taken); r != nil {
		o.checks.Remove(r.port)
		r.check = false
		o.changes.Add(r.port)
	}
}

// sweep shows keep every report, which it may edit, and removes and counts those that it turns down.
func (o *outbox) sweep(keep func(*report) bool) (removed int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for port, r := range o.byPort {
		if !keep(r) {
			o.remove(port)
			removed++
		}
	}
	return removed
}

func (o *outbox) len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.byPort)
}
