package extmgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// inCallback marks a callback's context.
type inCallback struct{}

// callback runs an extension's code under its deadline, and then sends its flow edits and waits for them.
func (w *worker) callback(ctx context.Context, name string, scope cookie.Scope, f func(context.Context) error) error {
	return w.launch(ctx, name, scope, f, false)()
}

// launch is callback, but returns the way to the outcome. With post set, the switch may not have answered yet.
//
// Code that ignores the deadline cannot be stopped, and a second callback beside it would break the
// promise of one at a time. So the queue waits, with the extension degraded and no port waiting for it.
// If the callback does finish its work in the end, the work counts.
func (w *worker) launch(ctx context.Context, name string, scope cookie.Scope, f func(context.Context) error, post bool) func() error {
	callCtx, batch := flowmgr.Begin(context.WithValue(ctx, inCallback{}, w), scope)
	defer batch.End()
	callCtx, cancel := context.WithCancelCause(callCtx)
	defer cancel(nil)
	result := w.guard().Spawn(func() error { return f(callCtx) })

	inTime, err := w.awaitInTime(ctx, result, batch)
	if !inTime {
		cancel(context.DeadlineExceeded)
		if ctx.Err() == nil {
			w.settle(ctx, true) // The ports before this one are not to blame.
			w.setStuck(fmt.Errorf("%s has not returned within %s", name, w.m.timeout))
			defer w.setStuck(nil)
		}
		err = w.guard().Finish(ctx, result)
	}
	wait := func() error { return err }
	if err == nil && post {
		wait = batch.Post(ctx, w.m.bridges...)
	} else if err == nil {
		err = batch.Flush(w.m.bridges...)
		if refused, ok := errors.AsType[*flowmgr.FlowError](err); ok {
			err = (*bridge.FlowError)(refused) // The caller of API.Do may look for it.
		}
	}
	return func() error {
		if err := wait(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// awaitInTime waits for a callback until its deadline. Its waits for the switch do not count towards that.
func (w *worker) awaitInTime(ctx context.Context, result <-chan error, batch *flowmgr.Batch) (inTime bool, err error) {
	began := time.Now()
	timer := time.NewTimer(w.m.timeout)
	defer timer.Stop()
	for {
		select {
		case err := <-result:
			return true, err
		case <-ctx.Done():
			return false, nil
		case <-timer.C:
		}
		left := w.m.timeout + batch.Waited() - time.Since(began)
		if left <= 0 {
			return false, nil
		}
		timer.Reset(max(left, w.m.timeout/10))
	}
}

// notify runs a callback that has no result, and is not tried again.
func (w *worker) notify(ctx context.Context, name string, scope cookie.Scope, f func(context.Context)) {
	err := w.callback(ctx, name, scope, func(ctx context.Context) error { f(ctx); return nil })
	if ctx.Err() == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		_ = w.failed(err, scope.ID) // It is logged and counted.
	}
}

func (w *worker) setStuck(err error) {
	w.mu.Lock()
	w.stuck = err
	w.mu.Unlock()
	if err != nil {
		w.errors.Write(w.log.WithError(err), "extension missed its deadline")
		w.releasePorts()
	}
}

func (w *worker) guard() extrun.Guard {
	return extrun.Guard{Timeout: w.m.timeout, Log: w.log, Errors: w.errors}
}

// Do implements the API's method.
func (w *worker) Do(ctx context.Context, f func(context.Context) error) error {
	if ctx.Value(inCallback{}) == w && ctx.Err() == nil {
		return errors.New("API.Do was called from a callback, and would wait for itself; call the function directly")
	}
	c := call{f: f, result: make(chan error, 1)}
	select {
	case w.calls <- c:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-c.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
