package extmgr

import (
	"context"
	"fmt"
	"time"
)

// AwaitIdle waits until the extensions have worked off their queues, and the switch has their edits.
// It waits neither for retries, nor for an extension that is stuck or has failed to start.
func (m *Manager) AwaitIdle(ctx context.Context) error {
	for _, w := range m.workers {
		if err := w.awaitIdle(ctx); err != nil {
			return fmt.Errorf("extension %s is still busy: %w", w.Owner.Name, err)
		}
		if w.status().Synced {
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
	return nil
}

// awaitIdle has to find the queue empty on two turns in a row: the last callback may be running during
// the first, and its outcome is booked only after that.
func (w *worker) awaitIdle(ctx context.Context) error {
	look := time.NewTicker(10 * time.Millisecond)
	defer look.Stop()
	for idle := 0; idle < 2; {
		var queued int
		turn := call{result: make(chan error, 1), f: func(context.Context) error { queued = w.status().Queued; return nil }}
		select {
		case w.calls <- turn:
			if err := <-turn.result; err != nil {
				return err
			}
			idle++
			if queued > 0 {
				idle = 0
			}
		case <-look.C:
			if w.halted() {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (w *worker) halted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.startErr != nil || w.stuck != nil
}
