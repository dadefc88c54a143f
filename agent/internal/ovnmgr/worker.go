package ovnmgr

import (
	"context"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions/ovn"
)

// worker gives one extension its rows and runs its tasks.
type worker struct {
	*extrun.Runner
	m         *Manager
	ext       ovn.Extension
	databases []*database
	views     []*view

	mu     sync.Mutex
	events *extrun.Queue[rowKey]
	// delivering is the row whose event the extension is handling.
	delivering rowKey
	// tasks holds names, and taskFuncs what runs under each.
	tasks     *extrun.Queue[string]
	taskFuncs map[string]func(context.Context) error
	// schemaErrs says what a database lacks that the extension needs.
	schemaErrs map[*database]error
}

type rowKey struct {
	view *view
	uuid string
}

func newWorker(m *Manager, member Member) *worker {
	runner := extrun.New(member.Extension, extrun.Options{
		Timeout: m.cfg.Agent.ExtensionTimeout, Log: m.log, FailureMessage: "extension failed", SubjectField: "subject",
	})
	w := &worker{
		Runner: runner, m: m, ext: member.Extension,
		events: extrun.NewQueue[rowKey](runner, nil), tasks: extrun.NewQueue[string](runner, nil),
		taskFuncs: map[string]func(context.Context) error{}, schemaErrs: map[*database]error{},
	}
	for _, t := range member.tables {
		db := find(m.databases, t.Database)
		if !slices.Contains(w.databases, db) {
			w.databases = append(w.databases, db)
			db.workers = append(db.workers, w)
		}
		w.views = append(w.views, newView(w, db, t))
	}
	return w
}

func (w *worker) run(ctx context.Context) {
	if !w.start(ctx, "Initialize", extrun.Initializer(w.ext, w.newAPI())) {
		return
	}
	if stopper, ok := w.ext.(ovn.Stopper); ok {
		defer w.Stop(ctx, stopper.Stop)
	}
	for !w.allDatabases((*database).isLoaded) || !w.schemaFits() {
		select {
		case <-w.Bell:
		case <-ctx.Done():
			return
		}
	}
	if w.start(ctx, "Start", w.ext.Start) {
		w.Serve(ctx, w.step)
	}
}

func (w *worker) start(ctx context.Context, name string, f func(context.Context) error) bool {
	return w.Start(ctx, func() error { return w.Call(ctx, extrun.Callback{Name: name, Func: f}) })
}

func (w *worker) allDatabases(are func(*database) bool) bool {
	return !slices.ContainsFunc(w.databases, func(db *database) bool { return !are(db) })
}

// step delivers one event or, when the extension has the whole picture, runs one task. It reports whether it has.
func (w *worker) step(ctx context.Context) bool {
	// This is asked first: once it is true, the events that made it so are in the queue.
	current := w.allDatabases((*database).isCurrent)
	if !w.schemaFits() {
		return false
	}
	if w.deliverEvent(ctx) {
		return true
	}
	if !current {
		return false
	}
	if w.runTask(ctx) {
		return true
	}
	if !w.Synced() {
		w.MarkSynced()
		w.m.changed()
	}
	return false
}

// deliverEvent reports whether a row was waiting.
func (w *worker) deliverEvent(ctx context.Context) bool {
	w.mu.Lock()
	key, ok := w.events.Pop()
	if !ok {
		w.mu.Unlock()
		return false
	}
	w.delivering = key
	v, uuid := key.view, key.uuid
	before, after := v.delivered[uuid], v.Row(uuid)
	w.mu.Unlock()

	var err error
	if v.Differs(before, after) {
		deliver := func(ctx context.Context) error { return v.Deliver(ctx, uuid, before, after) }
		err = w.Call(ctx, extrun.Callback{Name: v.Name + " " + uuid, Func: deliver})
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.delivering = rowKey{}
	switch {
	case ctx.Err() != nil:
	case after == nil:
		if w.events.DoneRemoval(key, err) {
			delete(v.delivered, uuid)
		}
	default:
		w.events.Done(key, err)
		if err == nil {
			v.delivered[uuid] = after
		}
	}
	return true
}

// runTask reports whether a task was waiting.
func (w *worker) runTask(ctx context.Context) bool {
	w.mu.Lock()
	name, ok := w.tasks.Pop()
	task := w.taskFuncs[name]
	w.mu.Unlock()
	if !ok {
		return false
	}

	err := w.Call(ctx, extrun.Callback{Name: name, Func: task})
	if ctx.Err() != nil {
		return true
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.tasks.Done(name, err)
	if err == nil && !w.tasks.IsDue(name) {
		delete(w.taskFuncs, name)
	}
	return true
}

// checkSchema is called for each new connection, as a schema changes only between them.
func (w *worker) checkSchema(db *database) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.schemaErrs, db)
	for _, v := range w.views {
		if v.db != db {
			continue
		}
		if err := v.checkSchema(); err != nil {
			w.schemaErrs[db] = err
			w.Failed("", err)
			return
		}
	}
}

func (w *worker) schemaFits() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.schemaErrs) == 0
}
