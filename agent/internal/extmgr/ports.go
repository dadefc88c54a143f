package extmgr

import (
	"maps"
	"slices"

	"github.com/l2agent/l2agent/extensions"
)

// port is what an extension has been told of one port, and what it has yet to be told.
type port struct {
	id string
	// latest is the state to hand over; nil once the port is gone.
	latest *extensions.Port
	// seen is the state last handed over, which DeletePort is owed.
	seen *extensions.Port
	// deleteDue is true if DeletePort has to come before any HandlePort.
	deleteDue bool
	// handled is true once HandlePort has succeeded for the present attachment.
	handled bool
	// notConnected is true if the last HandlePort found an external extension without its program.
	notConnected bool
}

// enqueue does not make news wait for the retry of something older. It is called with mu held.
func (w *worker) enqueue(id string) {
	w.queue.RetryNow(id)
	w.queue.Add(id)
}

func (w *worker) handlePort(latest extensions.Port) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.ports[latest.ID]
	if p == nil {
		p = &port{id: latest.ID}
		w.ports[p.id] = p
	}
	p.latest = &latest
	w.queueRemotes(latest.NetworkID)
	w.enqueue(p.id)
}

func (w *worker) deletePort(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.ports[id]
	if p == nil {
		return
	}
	if p.latest != nil {
		w.queueRemotes(p.latest.NetworkID)
	}
	delete(w.firstPass, id)
	w.Runner.SetProblem(id, nil)
	if p.seen == nil {
		// The extension never heard of this port.
		w.forget(id)
		w.Bell.Ring()
		return
	}
	*p = port{id: id, seen: p.seen, deleteDue: true}
	w.queue.Reset(id)
	w.enqueue(id)
}

// forget is called with mu held.
func (w *worker) forget(id string) {
	delete(w.ports, id)
	w.queue.Remove(id)
}

// Resync queues every port again.
func (w *worker) Resync() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(w.ports)) {
		w.enqueue(id)
		if latest := w.ports[id].latest; latest != nil {
			w.queueRemotes(latest.NetworkID)
		}
	}
}

// isWired reports whether a port is wired, or being wired. It is called with mu held.
func (w *worker) isWired(id string) bool {
	p := w.ports[id]
	return p != nil && p.latest != nil
}
