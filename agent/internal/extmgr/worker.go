package extmgr

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// maxPosted bounds the callbacks whose edits are on their way at once.
const maxPosted = 64

// cohortWait bounds how long a handled port waits for those behind it in the queue.
const cohortWait = 250 * time.Millisecond

func (w *worker) run(ctx context.Context) {
	if !w.start(ctx) {
		return
	}
	var background sync.WaitGroup
	defer background.Wait()
	if runner, ok := w.Extension.(extensions.Runner); ok {
		background.Go(func() { w.supervise(ctx, runner) })
	}
	for ctx.Err() == nil {
		w.settle(ctx, false)
		w.releaseCohort(false)
		w.checkSynced(ctx)
		w.m.progress.Send()
		if more := w.step(ctx); w.stepPacket(ctx) || more {
			w.bell.Ring()
		}
		// When both are ready the choice is random, so neither starves the other.
		select {
		case <-w.bell:
		case c := <-w.calls:
			c.result <- w.callback(ctx, "Do", cookie.Scope{}, c.f)
		case <-ctx.Done():
		}
	}
}

// start hands over the API and initialises the extension, for as long as that takes.
func (w *worker) start(ctx context.Context) bool {
	consumer, owed := w.Extension.(extensions.APIConsumer)
	api := w.newAPI()
	for failures := 1; ; failures++ {
		err := w.callback(ctx, "Initialize", cookie.Scope{}, func(ctx context.Context) error {
			if owed {
				consumer.ConsumeAPI(api)
				owed = false
			}
			return w.Extension.Initialize(ctx)
		})
		if ctx.Err() != nil {
			return false
		}
		w.mu.Lock()
		w.tried, w.startErr = true, w.failed(err, "")
		w.mu.Unlock()
		if err == nil {
			return true
		}
		w.releasePorts()
		if !extrun.Retries.Sleep(ctx, failures) {
			return false
		}
	}
}

// failed logs and counts a callback's error, if there is one. It is called with mu held.
func (w *worker) failed(err error, portID string) error {
	if err != nil {
		w.failures++
		w.errors.Write(w.logFor(portID).WithError(err), "extension failed; its flows stay as they are")
	}
	return err
}

// releasePorts tells the agent that no queued port need wait for this extension, unless it is required.
func (w *worker) releasePorts() {
	w.releaseCohort(true)
	w.mu.Lock()
	var ids []string
	for _, it := range w.queue {
		ids = append(ids, it.id)
	}
	w.mu.Unlock()
	for _, id := range ids {
		w.m.opts.OnPort(id)
	}
	w.m.progress.Send()
}

// step runs one callback from the queue, and reports whether there was any.
func (w *worker) step(ctx context.Context) bool {
	w.mu.Lock()
	// A port's last outcome comes before its next callback.
	if len(w.queue) > 0 && slices.ContainsFunc(w.posted, func(p posted) bool { return p.item == w.queue[0] }) {
		w.mu.Unlock()
		w.settle(ctx, true)
		return true
	}
	switch {
	case len(w.queue) > 0:
		it := w.queue[0]
		w.queue, it.queued = w.queue[1:], false
		deleted, port := it.deleted, it.port
		if deleted {
			port = it.seen
		} else if port != nil {
			it.seen = port
		}
		w.mu.Unlock()
		if deleted {
			w.callDelete(ctx, it, *port)
		} else if port != nil {
			w.callHandle(ctx, it, *port)
		}
	case len(w.conflicts) > 0:
		conflicts := w.conflicts
		w.conflicts = nil
		w.mu.Unlock()
		w.callConflicts(ctx, conflicts)
	default:
		w.mu.Unlock()
		return false
	}
	return true
}

// posted is a HandlePort that has returned, and whose edits the switch has yet to acknowledge.
type posted struct {
	item *item
	wait func() error
}

func (w *worker) callHandle(ctx context.Context, it *item, p extensions.Port) {
	handle := func(ctx context.Context) error { return w.Extension.HandlePort(ctx, p) }
	wait := w.launch(ctx, "HandlePort", pipeline.PortScope(p.ID), handle, true)
	w.posted = append(w.posted, posted{it, wait})
}

// settle waits for the posted callbacks. Unless now is set, it lets more join them first if more are queued.
func (w *worker) settle(ctx context.Context, now bool) {
	w.mu.Lock()
	more := len(w.queue) > 0
	w.mu.Unlock()
	if more && !now && len(w.posted) < maxPosted {
		return
	}
	for _, p := range w.posted {
		w.handled(ctx, p.item, p.wait())
	}
	w.posted = nil
}

func (w *worker) handled(ctx context.Context, it *item, err error) {
	if ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	opens := !it.handled
	// If the port went meanwhile, the outcome says nothing about its next attachment.
	if !it.deleted {
		w.conclude(it, err)
		if err == nil {
			it.handled = true
			delete(w.firstPass, it.id)
		}
	}
	if opens {
		if len(w.cohort) == 0 {
			w.cohortBegan = time.Now()
		}
		w.cohort[it.id] = true
	}
	w.mu.Unlock()
}

// releaseCohort lets the handled ports open, once the queue is empty or they have waited long enough.
// Opening them one by one would have ovs-vswitchd reconfigure for each, with the next callback waiting behind it.
func (w *worker) releaseCohort(now bool) {
	w.mu.Lock()
	cohort := w.cohort
	if len(cohort) == 0 || !now && len(w.queue) > 0 && time.Since(w.cohortBegan) < cohortWait {
		w.mu.Unlock()
		return
	}
	w.cohort = map[string]bool{}
	w.mu.Unlock()
	for id := range cohort {
		w.m.opts.OnPort(id)
	}
}

func (w *worker) callDelete(ctx context.Context, it *item, p extensions.Port) {
	if w.packets != nil {
		w.packets.closeLane(p)
	}
	// A HandlePort that was running when the port went may have added flows since.
	w.dropScope(p.ID)
	err := w.callback(ctx, "DeletePort", pipeline.PortScope(p.ID), func(ctx context.Context) error { return w.Extension.DeletePort(ctx, p) })
	w.dropScope(p.ID)
	if ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	defer w.m.opts.OnPort(p.ID)
	defer w.mu.Unlock()
	w.conclude(it, err)
	if err != nil && it.failures < extrun.DeleteTries {
		return
	}
	it.deleted, it.seen = false, nil
	w.conclude(it, nil)
	if it.port != nil {
		w.enqueue(it)
	} else {
		delete(w.ports, it.id)
	}
}

// conclude records the outcome of a port's callback, and after a failure plans the next try.
// It is called with mu held.
func (w *worker) conclude(it *item, err error) {
	if it.retry != nil {
		it.retry.Stop()
		it.retry = nil
	}
	if errors.Is(err, extapi.ErrAway) {
		it.failures++
		delete(w.failing, it.id)
		return
	}
	if w.failed(err, it.id) == nil {
		it.failures = 0
		delete(w.failing, it.id)
		return
	}
	it.failures++
	w.failing[it.id] = err
	it.retry = time.AfterFunc(extrun.Retries.After(it.failures), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.enqueue(it)
	})
}

func (w *worker) callConflicts(ctx context.Context, conflicts []flowmgr.Conflict) {
	handler, _ := w.Extension.(extensions.ConflictHandler)
	for _, c := range conflicts {
		if ctx.Err() == nil {
			w.notify(ctx, "HandleConflict", cookie.Scope{}, func(ctx context.Context) { handler.HandleConflict(ctx, bridge.Conflict(c)) })
		}
	}
}

func (w *worker) dropScope(portID string) {
	tag := pipeline.PortScope(portID).Tag()
	w.m.qos.Drop(w.Owner.Name, portID)
	for _, b := range w.m.bridges {
		c := b.NewChange()
		c.Drop(w.Owner, pipeline.PortScope(portID))
		c.Drop(w.Owner, puntScope(portID))
		c.MarkStale(w.Owner, func(t cookie.Tag) bool { return t == tag })
		b.Submit(c)
	}
}

// checkSynced lets the extension's stale flows go, once it has had its chance to claim them.
func (w *worker) checkSynced(ctx context.Context) {
	w.mu.Lock()
	due := !w.synced && w.firstPass != nil && len(w.firstPass) == 0
	w.mu.Unlock()
	if !due {
		return
	}
	if reporter, ok := w.Extension.(extensions.SyncReporter); ok {
		var synced bool
		err := w.callback(ctx, "Synced", cookie.Scope{}, func(context.Context) error { synced = reporter.Synced(); return nil })
		if err != nil || !synced {
			return
		}
	}
	for _, b := range w.m.bridges {
		c := b.NewChange()
		c.Synced(w.Owner)
		b.Submit(c)
		_ = c.Wait(ctx) // It holds whether or not the switch is there to hear it.
	}
	w.m.qos.Synced(ctx, w.Owner.Name)
	w.mu.Lock()
	w.synced = true
	w.mu.Unlock()
	w.log.Info("extension synced")
	w.m.opts.OnSynced()
}

// supervise keeps an extension's Run going.
func (w *worker) supervise(ctx context.Context, runner extensions.Runner) {
	w.guard().Supervise(ctx, runner.Run, func(err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.runErr = w.failed(err, "")
	})
}
