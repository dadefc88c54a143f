package extmgr

import (
	"context"
	"time"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// EndFirstPass says that every port that was there at the start has been queued, and names those
// that are as the last run left them. The flows of any other port go now, whether or not their owner ever
// syncs, as they name port numbers and VLANs that will be used again.
func (m *Manager) EndFirstPass(unchanged []string) {
	keep := set.Of[cookie.Tag]()
	for _, id := range unchanged {
		keep.Add(pipeline.PortScope(id).Tag())
	}
	departed := func(t cookie.Tag) bool { return t.Kind() == cookie.Port && !keep.Has(t) }
	for _, owner := range m.opts.Removed {
		m.markStale(owner, departed)
	}
	for _, w := range m.workers {
		m.markStale(w.Owner, departed)
		w.endFirstPass()
	}
}

// Synced reports whether every extension has synced.
func (m *Manager) Synced() bool { return m.backlog() == 0 }

// AwaitSynced waits until every extension has synced, or none has got any further within the deadline.
func (m *Manager) AwaitSynced(ctx context.Context) {
	before := m.backlog()
	deadline := time.NewTicker(m.timeout)
	defer deadline.Stop()
	for {
		progress := m.progress.Next()
		if m.Synced() {
			return
		}
		select {
		case <-progress:
		case <-deadline.C:
			left := m.backlog()
			if left >= before {
				return
			}
			before = left
		case <-ctx.Done():
			return
		}
	}
}

// backlog counts the steps that stand between the extensions and their being synced.
func (m *Manager) backlog() int {
	n := 0
	for _, w := range m.workers {
		if !w.Synced() {
			w.mu.Lock()
			n += 1 + len(w.firstPass)
			w.mu.Unlock()
		}
	}
	return n
}

func (w *worker) endFirstPass() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queuePeers()
	w.firstPass = set.Of[string]()
	for id, p := range w.ports {
		if p.latest != nil && !p.handled {
			w.firstPass.Add(id)
		}
	}
	w.Bell.Ring()
}

// checkSynced lets the extension's stale flows go, once it has had its chance to claim them.
func (w *worker) checkSynced(ctx context.Context) {
	w.mu.Lock()
	firstPassDone := w.firstPass != nil && len(w.firstPass) == 0
	w.mu.Unlock()
	if !firstPassDone || w.Synced() || !w.knowsOtherHosts() || !w.saysSynced(ctx) {
		return
	}
	for _, b := range w.m.bridges {
		c := b.NewChange()
		c.Synced(w.Owner)
		b.Submit(c)
		_ = c.Wait(ctx) // It holds whether or not the switch is there to hear it.
	}
	w.m.opts.Rows.Synced(w.Owner.Name)
	w.m.qos.Synced(ctx, w.Owner.Name)
	w.MarkSynced()
	w.m.opts.OnSynced()
}

// saysSynced asks the extension, if it wants to be asked.
func (w *worker) saysSynced(ctx context.Context) bool {
	reporter, ok := w.Extension.(extensions.SyncReporter)
	if !ok {
		return true
	}
	var synced bool
	err := w.callback(ctx, "Synced", cookie.Scope{}, func(context.Context) error {
		synced = reporter.Synced()
		return nil
	})
	return err == nil && synced
}
