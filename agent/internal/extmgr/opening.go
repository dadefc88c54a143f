package extmgr

import (
	"context"
	"time"
)

// maxOpeningDelay bounds how long a handled port waits for those behind it in the queue. Opening ports one by one
// would have ovs-vswitchd reconfigure for each, with the next callback waiting behind it.
const maxOpeningDelay = 250 * time.Millisecond

// holdsUp reports whether a new port has reason to wait for this extension.
func (w *worker) holdsUp(id string, overdue bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.ports[id]
	if p == nil || p.handled {
		return w.opening.Has(id) && !overdue
	}
	if w.Required() {
		return true
	}
	failed := p.notConnected || w.queue.Failures(id) > 0
	return !overdue && !failed && !w.Stalled()
}

// addOpening is called with mu held.
func (w *worker) addOpening(id string) {
	if len(w.opening) == 0 {
		w.openingSince = time.Now()
	}
	w.opening.Add(id)
}

func (w *worker) openingIsDue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.opening) > 0 && (w.queue.Len() == 0 || time.Since(w.openingSince) >= maxOpeningDelay)
}

// releaseOpening lets the handled ports open.
func (w *worker) releaseOpening() {
	w.mu.Lock()
	ids := w.opening.Take()
	w.mu.Unlock()
	for id := range ids {
		w.m.opts.OnPort(id)
	}
}

// releaseAll is for a queue that has stalled. The ports before the stall may open, and the agent hears
// that no queued port need wait for this extension, unless it is required.
func (w *worker) releaseAll(context.Context) {
	w.releaseOpening()
	var queued []string
	w.mu.Lock()
	for id := range w.ports {
		if w.queue.IsDue(id) {
			queued = append(queued, id)
		}
	}
	w.mu.Unlock()
	for _, id := range queued {
		w.m.opts.OnPort(id)
	}
}
