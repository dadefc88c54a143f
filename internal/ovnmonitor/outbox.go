package ovnmonitor

import (
	"container/list"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/base/wake"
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

	serial   uint64
	made     time.Time
	failures int
	due      time.Time
}

// outbox holds at most one report for each port, so it is bounded by their number. A report stays until it is
// settled. It is safe for concurrent use.
type outbox struct {
	added wake.Bell

	mu     sync.Mutex
	serial uint64
	byPort map[string]*list.Element
	// changes go before checks, so that a sync holds up no booting guest.
	changes, checks list.List
}

func newOutbox() *outbox { return &outbox{added: wake.NewBell(), byPort: map[string]*list.Element{}} }

func reportOf(e *list.Element) *report { return e.Value.(*report) }

// put replaces the port's report, unless r is only a check.
func (o *outbox) put(r report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.byPort[r.port]; e != nil {
		if r.check {
			return
		}
		old := reportOf(e)
		r.downFirst = r.own && r.active && (old.downFirst || old.own && !old.active)
	}
	r.made = time.Now()
	o.push(r)
}

func (o *outbox) push(r report) {
	o.remove(r.port)
	o.serial++
	r.serial = o.serial
	queue := &o.changes
	if r.check {
		queue = &o.checks
	}
	o.byPort[r.port] = queue.PushBack(&r)
	o.added.Ring()
}

func (o *outbox) remove(port string) {
	if e := o.byPort[port]; e != nil {
		// A list passes over another's element.
		o.changes.Remove(e)
		o.checks.Remove(e)
		delete(o.byPort, port)
	}
}

func (o *outbox) forget(port string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.remove(port)
}

// peek returns the oldest changes that are due or, with none, the oldest checks. If there is nothing, next is
// when there will be, or zero.
func (o *outbox) peek(changes, checks int) (batch []report, next time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	gather := func(queue *list.List, limit int) {
		for e := queue.Front(); e != nil && len(batch) < limit; e = e.Next() {
			if r := *reportOf(e); !r.due.After(now) {
				r.active = r.active && !r.downFirst
				batch = append(batch, r)
			} else if next.IsZero() || r.due.Before(next) {
				next = r.due
			}
		}
	}
	gather(&o.changes, changes)
	if batch == nil {
		gather(&o.checks, checks)
	}
	return batch, next
}

// settle ends a peeked report. One that has replaced it meanwhile stays.
func (o *outbox) settle(r report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch e := o.byPort[r.port]; {
	case e == nil:
	case reportOf(e).downFirst && !r.active && !r.check:
		reportOf(e).downFirst = false
	case reportOf(e).serial == r.serial:
		o.remove(r.port)
	}
}

// revise edits a peeked report and sends it to the back, unless it has been replaced.
func (o *outbox) revise(r report, edit func(*report)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.byPort[r.port]; e != nil && reportOf(e).serial == r.serial {
		edit(reportOf(e))
		o.push(*reportOf(e))
	}
}

// sweep shows keep every report, which it may edit, and removes and counts those that it turns down.
func (o *outbox) sweep(keep func(*report) bool) (removed int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for port, e := range o.byPort {
		if !keep(reportOf(e)) {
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
