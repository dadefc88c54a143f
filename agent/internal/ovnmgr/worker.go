package ovnmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/extapi"
)

// worker is one extension and its queue.
type worker struct {
	extrun.Guard
	m         *Manager
	ext       ovn.Extension
	databases []*database
	views     []*view
	bell      wake.Bell
	// tried is closed by markTried, when the first Initialize has returned or missed its deadline.
	tried     chan struct{}
	markTried func()
	// left is set if a callback was still running when the agent stopped. It belongs to run.
	left bool

	mu         sync.Mutex
	events     *line[rowKey]
	delivering rowKey
	tasks      *line[string]
	bodies     map[string]func(context.Context) error
	synced     bool
	failures   uint64
	// The reasons for being degraded, beside the lines' failures.
	startErr, runErr, stuck error
	lacking                 map[*database]error
	problems                map[string]error
	metrics                 map[string]*extapi.Metric
}

type rowKey struct {
	view *view
	uuid string
}

func newWorker(m *Manager, member Member) *worker {
	w := &worker{
		Guard: extrun.Guard{Timeout: m.cfg.Agent.ExtensionTimeout, Log: m.log.WithField("extension", member.Extension.Name()), Errors: extrun.NewErrorLog()},
		m:     m, ext: member.Extension, bell: wake.NewBell(), tried: make(chan struct{}),
		events: newLine[rowKey](), tasks: newLine[string](), bodies: map[string]func(context.Context) error{},
		lacking: map[*database]error{}, problems: map[string]error{}, metrics: map[string]*extapi.Metric{},
	}
	w.markTried = sync.OnceFunc(func() { close(w.tried) })
	for _, t := range member.tables {
		db := find(m.databases, t.Database)
		if !slices.Contains(w.databases, db) {
			w.databases, db.workers = append(w.databases, db), append(db.workers, w)
		}
		w.views = append(w.views, newView(w, db, t))
	}
	return w
}

func find(databases []*database, name string) *database {
	if i := slices.IndexFunc(databases, func(db *database) bool { return db.name == name }); i >= 0 {
		return databases[i]
	}
	return nil
}

func (w *worker) run(ctx context.Context) {
	consumer, owed := w.ext.(ovn.APIConsumer)
	if !w.insist(ctx, "Initialize", func(ctx context.Context) error {
		if owed {
			consumer.ConsumeAPI(w.newAPI())
			owed = false
		}
		return w.ext.Initialize(ctx)
	}) {
		return
	}
	defer w.stop(ctx)
	for !w.all((*database).isLoaded) || !w.schemaFits() {
		if !w.rest(ctx) {
			return
		}
	}
	if !w.insist(ctx, "Start", w.ext.Start) {
		return
	}
	var background sync.WaitGroup
	defer background.Wait()
	if runner, ok := w.ext.(extensions.Runner); ok {
		background.Go(func() { w.Supervise(ctx, runner.Run, func(err error) { w.record(&w.runErr, err) }) })
	}
	for ctx.Err() == nil {
		if !w.step(ctx) {
			w.rest(ctx)
		}
	}
}

func (w *worker) rest(ctx context.Context) bool {
	select {
	case <-w.bell:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (w *worker) all(are func(*database) bool) bool {
	return !slices.ContainsFunc(w.databases, func(db *database) bool { return !are(db) })
}

// insist repeats a callback until it succeeds, and reports whether it has.
func (w *worker) insist(ctx context.Context, name string, f func(context.Context) error) bool {
	for failures := 1; ; failures++ {
		err := w.callback(ctx, name, f)
		if ctx.Err() != nil {
			return err == nil
		}
		w.record(&w.startErr, err)
		w.markTried()
		if err == nil || !extrun.Retries.Sleep(ctx, failures) {
			return err == nil
		}
	}
}

func (w *worker) stop(ctx context.Context) {
	stopper, ok := w.ext.(ovn.Stopper)
	if !ok || w.left {
		return
	}
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.Timeout)
	defer cancel()
	if err := w.Finish(ctx, w.Spawn(func() error { return stopper.Stop(deadline) })); err != nil {
		w.Log.WithError(err).Error("extension failed to stop")
	}
}

// callback runs an extension's code under its deadline. Code that ignores the deadline cannot be stopped, and
// a second callback beside it would break the promise of one at a time. So the queue waits, with the
// extension degraded. If the callback does finish its work in the end, the work counts.
func (w *worker) callback(ctx context.Context, name string, f func(context.Context) error) (err error) {
	deadline, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	result := w.Spawn(func() error { return f(deadline) })
	select {
	case err = <-result:
	case <-deadline.Done():
		if ctx.Err() == nil {
			w.record(&w.stuck, fmt.Errorf("%s has not returned within %s", name, w.Timeout))
			defer w.record(&w.stuck, nil)
			w.markTried()
		}
		err = w.Finish(ctx, result)
		w.left = errors.Is(err, extrun.ErrLeft)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// record sets one of the reasons for being degraded.
func (w *worker) record(reason *error, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*reason = err
	if err != nil {
		w.failed(err)
	}
}

// failed is called with mu held.
func (w *worker) failed(err error) {
	w.failures++
	w.Errors.Write(w.Log.WithError(err), "extension failed")
}

// step runs one callback from the queue, and reports whether there was any.
func (w *worker) step(ctx context.Context) bool {
	// This is asked first: once it is true, the events that made it so are in the queue.
	current := w.all((*database).isCurrent)
	if !w.schemaFits() {
		return false
	}
	w.mu.Lock()
	if key, ok := w.events.pop(); ok {
		w.delivering = key
		w.mu.Unlock()
		w.deliver(ctx, key)
		return true
	}
	if !current {
		w.mu.Unlock()
		return false
	}
	name, ok := w.tasks.pop()
	body, first := w.bodies[name], !ok && !w.synced
	w.synced = w.synced || first
	w.mu.Unlock()
	if ok {
		w.perform(ctx, name, body)
	} else if first {
		w.Log.Info("extension synced")
		w.m.changed()
	}
	return ok
}

func (w *worker) deliver(ctx context.Context, key rowKey) {
	v := key.view
	w.mu.Lock()
	before, after := v.told[key.uuid], v.Row(key.uuid)
	w.mu.Unlock()
	var err error
	if v.Differs(before, after) {
		err = w.callback(ctx, v.Name+" "+key.uuid, func(ctx context.Context) error { return v.Deliver(ctx, key.uuid, before, after) })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delivering = (rowKey{})
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		w.failed(err)
		if w.events.failed(w, key, err) < extrun.DeleteTries || after != nil {
			return
		}
	}
	w.events.mended(key)
	if after == nil {
		delete(v.told, key.uuid)
	} else {
		v.told[key.uuid] = after
	}
}

func (w *worker) perform(ctx context.Context, name string, body func(context.Context) error) {
	err := w.callback(ctx, name, body)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.failed(err)
		w.tasks.failed(w, name, err)
	default:
		w.tasks.mended(name)
		if w.tasks.waiting[name] == nil {
			delete(w.bodies, name)
		}
	}
}

// checkSchema is called for each new connection, as a schema changes only between them.
func (w *worker) checkSchema(db *database) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.lacking, db)
	for _, v := range w.views {
		if v.db != db {
			continue
		}
		if err := v.lacks(); err != nil {
			w.lacking[db] = err
			w.failed(err)
			return
		}
	}
}

func (w *worker) schemaFits() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.lacking) == 0
}
