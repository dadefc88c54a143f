package extmgr

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/l2agent/l2agent/internal/extapi"
)

// AwaitIdle waits until the extensions have worked off their queues, and the switch has their edits.
// It waits neither for retries, nor for an extension that is stuck or has failed to start.
func (m *Manager) AwaitIdle(ctx context.Context) error {
	for _, w := range m.workers {
		if err := w.awaitIdle(ctx); err != nil {
			return fmt.Errorf("extension %s is still busy: %w", w.Owner.Name, err)
		}
		if w.Synced() {
			m.qos.Synced(ctx, w.Owner.Name) // Saying it again only waits for a pass.
		}
	}
	for _, b := range m.bridges {
		c := b.NewChange()
		b.Submit(c)
		if err := c.Wait(ctx); err != nil {
			return err
		}
	}
	return m.opts.Rows.AwaitIdle(ctx)
}

// awaitIdle has to find the queue empty on two turns in a row: the last callback may be running during
// the first, and its outcome is booked only after that.
func (w *worker) awaitIdle(ctx context.Context) error {
	var idleTurns atomic.Int32
	look := func(context.Context) error {
		if w.queue.Len()+w.otherHosts.Len() == 0 {
			idleTurns.Add(1)
		} else {
			idleTurns.Store(0)
		}
		return nil
	}
	for idleTurns.Load() < 2 {
		// A stalled queue would never get to the job.
		turn, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		err := w.OnQueue(turn, look)
		cancel()
		if errors.Is(err, extapi.ErrStopped) {
			return err
		}
		if err != nil && (ctx.Err() != nil || w.Stalled()) {
			return ctx.Err()
		}
	}
	return nil
}
