package extmgr

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

// maxConflicts bounds the conflicts that wait to be told. The log has all of them.
const maxConflicts = 10000

// worker is one extension and its queue.
type worker struct {
	Member
	m      *Manager
	log    *logrus.Entry
	errors *extrun.ErrorLog
	bell   wake.Bell
	// calls carries the functions given to API.Do.
	calls chan call
	// posted belongs to the goroutine of run.
	posted []posted
	// packets is nil unless the extension handles packets.
	packets *packets
	// hadConflict is true once any of its flows has had to wait.
	hadConflict atomic.Bool

	mu        sync.Mutex
	ports     map[string]*item
	queue     []*item
	conflicts []flowmgr.Conflict
	// cohort holds new ports that have been handled since cohortBegan, and are to open together.
	cohort      map[string]bool
	cohortBegan time.Time
	// firstPass holds the ports of the first pass that are yet to be handled. It is nil until that pass ends.
	firstPass map[string]bool

	tried, synced bool
	failures      uint64
	// The reasons for being degraded.
	startErr, runErr, stuck error
	// failing holds the errors of port callbacks, and problems what the extension has reported, by port.
	failing, problems map[string]error

	metrics map[string]*extapi.Metric
}

type call struct {
	f      func(context.Context) error
	result chan error
}

// item is what an extension has yet to be told about one port.
type item struct {
	id string
	// port is the state to hand over; nil once the port is gone.
	port *extensions.Port
	// seen is the state last handed over, which DeletePort is owed.
	seen *extensions.Port
	// deleted is true if DeletePort is due, before any HandlePort.
	deleted bool
	// handled is true once HandlePort has succeeded for the present attachment.
	handled  bool
	queued   bool
	failures int
	retry    *time.Timer
}

func newWorker(m *Manager, member Member) *worker {
	w := &worker{
		Member: member, m: m, log: m.opts.Log.WithField("extension", member.Owner.Name),
		errors: extrun.NewErrorLog(), bell: wake.NewBell(), calls: make(chan call), ports: map[string]*item{}, cohort: map[string]bool{},
		failing: map[string]error{}, problems: map[string]error{}, metrics: map[string]*extapi.Metric{},
	}
	if _, wants := member.Extension.(extensions.PacketHandler); wants {
		w.packets, member.Owner.OnPacket = w.newPackets(), w.queuePacket
	}
	member.Owner.OnConflict = w.queueConflict
	return w
}

// enqueue is called with mu held.
func (w *worker) enqueue(it *item) {
	if it.retry != nil {
		it.retry.Stop()
		it.retry = nil
	}
	if !it.queued {
		it.queued = true
		w.queue = append(w.queue, it)
	}
	w.bell.Ring()
}

func (w *worker) handlePort(p extensions.Port) {
	w.mu.Lock()
	defer w.mu.Unlock()
	it := w.ports[p.ID]
	if it == nil {
		it = &item{id: p.ID}
		w.ports[p.ID] = it
	}
	it.port = &p
	w.enqueue(it)
}

func (w *worker) deletePort(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	it := w.ports[id]
	if it == nil {
		return
	}
	it.port, it.handled, it.failures = nil, false, 0
	delete(w.firstPass, id)
	delete(w.failing, id)
	delete(w.problems, id)
	if it.seen != nil {
		it.deleted = true
		w.enqueue(it)
		return
	}
	// The extension never heard of this port.
	delete(w.ports, id)
	w.queue = slices.DeleteFunc(w.queue, func(other *item) bool { return other == it })
	w.bell.Ring()
}

// Resync queues every port again.
func (w *worker) Resync() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(w.ports)) {
		w.enqueue(w.ports[id])
	}
}

func (w *worker) endFirstPass() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.firstPass = map[string]bool{}
	for id, it := range w.ports {
		if it.port != nil && !it.handled {
			w.firstPass[id] = true
		}
	}
	w.bell.Ring()
}

func (w *worker) queueConflict(c flowmgr.Conflict) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hadConflict.Store(true)
	_, wants := w.Extension.(extensions.ConflictHandler)
	if wants && len(w.conflicts) < maxConflicts {
		w.conflicts = append(w.conflicts, c)
	}
	w.bell.Ring()
}

// holdsUp reports whether a new port has reason to wait for this extension.
func (w *worker) holdsUp(id string, overdue bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	it := w.ports[id]
	if it == nil || it.handled {
		return w.cohort[id] && !overdue
	}
	return w.Required() || !overdue && it.failures == 0 && w.startErr == nil && w.stuck == nil
}

func (w *worker) triedToStart() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tried
}

func (w *worker) backlog() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.synced {
		return 0
	}
	return 1 + len(w.firstPass)
}

func (w *worker) logFor(portID string) *logrus.Entry {
	if portID == "" {
		return w.log
	}
	return w.log.WithField("port", portID)
}
