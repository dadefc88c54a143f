package ovnmgr

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

func (w *worker) newAPI() *ovn.API {
	return sealed.New[ovn.API](ovnhost.Host{Name: w.ext.Name(), Config: w.m.cfg, Log: w.Log, Services: w})
}

// Do implements the API's method.
func (w *worker) Do(ctx context.Context, f func(context.Context) error) error {
	return w.OnQueue(ctx, func(ctx context.Context) error { return w.Call(ctx, extrun.Callback{Name: "Do", Func: f}) })
}

// Schedule implements the API's method.
func (w *worker) Schedule(name string, task func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taskFuncs[name] = task
	w.tasks.Add(name)
}

// Transact implements the API's method.
func (w *worker) Transact(ctx context.Context, name string, ops []ovsdb.Op) error {
	db := find(w.databases, name)
	if db == nil {
		return fmt.Errorf("the extension has declared no table of %s; add one to its Tables", name)
	}
	_, err := db.client.Transact(ctx, ops...)
	return err
}

// OutOfTouch implements the API's method.
func (w *worker) OutOfTouch(name string) time.Duration {
	if db := find(w.databases, name); db != nil {
		return db.outOfTouch()
	}
	return math.MaxInt64
}
