package vswitch

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/ovn-org/libovsdb/client"
	"github.com/ovn-org/libovsdb/model"
	wire "github.com/ovn-org/libovsdb/ovsdb"
)

// writer is a libovsdb client that lives as long as one hold of the lock.
type writer struct {
	client client.Client
	// life ends with the lock; fail ends it early.
	life context.Context
	fail context.CancelCauseFunc
}

func newWriter(life context.Context, fail context.CancelCauseFunc, e endpoint, opts Options) (*writer, error) {
	dbModel, err := model.NewClientDBModel(database, models())
	if err != nil {
		return nil, err
	}
	quiet := logr.Discard() // the default prints every transaction
	c, err := client.NewOVSDBClient(dbModel,
		client.WithEndpoint(e.url()), client.WithTLSConfig(opts.TLS), client.WithLogger(&quiet))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(life, opts.Timeout)
	defer cancel()
	if err := c.Connect(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return &writer{client: c, life: life, fail: fail}, nil
}

// transact returns when ctx or the writer's life ends, which the client does
// not do while it writes more than a frozen server's socket can hold.
func (w *writer) transact(ctx context.Context, ops []wire.Operation) ([]wire.OperationResult, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		results []wire.OperationResult
		err     error
	}
	done := make(chan outcome, 1)
	go func() {
		results, err := w.client.Transact(ctx, ops...)
		done <- outcome{results, err}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-w.life.Done():
		return nil, ErrDisconnected
	case o := <-done:
		if o.err == nil {
			return o.results, checkResults(ops, o.results)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		w.fail(o.err) // the client gives no other sure sign of a lost connection
		return nil, fmt.Errorf("%w: %w", ErrDisconnected, o.err)
	}
}

// close does not wait long: behind a write that is stuck as above, the client
// closes only once the server reads again or dies.
func (w *writer) close() {
	closed := make(chan struct{})
	done := sync.OnceFunc(func() { close(closed) })
	defer time.AfterFunc(time.Second, done).Stop()
	go func() {
		w.client.Close()
		done()
	}()
	<-closed
}

// checkResults returns the reason why the server refused a transaction, if it did.
func checkResults(ops []wire.Operation, results []wire.OperationResult) error {
	for i, r := range results {
		switch {
		case r.Error == "":
		case i < len(ops):
			return fmt.Errorf("%s in table %s: %s: %s", ops[i].Op, ops[i].Table, r.Error, r.Details)
		default:
			return fmt.Errorf("%s: %s", r.Error, r.Details)
		}
	}
	_, err := wire.CheckOperationResults(results, ops)
	return err
}
