package extmgr

import (
	"context"
	"errors"
	"fmt"

	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// callInBatch runs an extension's code, and gathers its flow edits in a batch that the caller has to end.
func (w *worker) callInBatch(ctx context.Context, name string, scope cookie.Scope, f func(context.Context) error) (*flowmgr.Batch, error) {
	ctx, batch := flowmgr.Begin(ctx, scope)
	return batch, w.Call(ctx, extrun.Callback{Name: name, Func: f, Paused: batch.Waited})
}

// callback runs an extension's code and, if it succeeds, sends its flow edits and waits for them.
func (w *worker) callback(ctx context.Context, name string, scope cookie.Scope, f func(context.Context) error) error {
	batch, err := w.callInBatch(ctx, name, scope, f)
	defer batch.End()
	if err != nil {
		return err
	}
	err = batch.Flush(w.m.bridges...)
	if refused, ok := errors.AsType[*flowmgr.FlowError](err); ok {
		err = (*bridge.FlowError)(refused) // The caller of API.Do may look for it.
	}
	return named(name, err)
}

// postCallback is callback, but leaves the wait for br-int's answer to the caller.
func (w *worker) postCallback(ctx context.Context, name string, scope cookie.Scope, f func(context.Context) error) (wait func() error) {
	batch, err := w.callInBatch(ctx, name, scope, f)
	defer batch.End()
	if err != nil {
		return func() error { return err }
	}
	answer := batch.Post(ctx, w.m.bridges...)
	return func() error { return named(name, answer()) }
}

// notify runs a callback that has no result, and is not tried again.
func (w *worker) notify(ctx context.Context, name string, scope cookie.Scope, f func(context.Context)) {
	err := w.callback(ctx, name, scope, func(ctx context.Context) error {
		f(ctx)
		return nil
	})
	if err != nil && ctx.Err() == nil {
		w.Failed(scope.ID, err)
	}
}

func named(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
