package flowmgr

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// Handle is one owner's right to one bridge.
type Handle struct {
	Bridge *Bridge
	Owner  *Owner
}

// Batch gathers the edits made during one callback, which carries it in its context.
type Batch struct {
	scope cookie.Scope
	// send outlives the callback's deadline, which is for the extension's time and not the switch's.
	send func(*Change) error

	mu sync.Mutex
	// changes is nil once the batch has ended.
	changes map[*Bridge]*Change
	// waited is the time spent in Flush, less that since sending, which is zero unless one is under way.
	waited  time.Duration
	sending time.Time
}

type batchKey struct{}

// Begin starts a batch whose edits belong to scope unless they name another. Its waits end with ctx.
func Begin(ctx context.Context, scope cookie.Scope) (context.Context, *Batch) {
	b := &Batch{scope: scope, changes: map[*Bridge]*Change{}, send: func(c *Change) error {
		// Conflicts are told through Owner.OnConflict, and are no error here.
		var conflict *Conflict
		if err := c.commitWhenConnected(ctx); !errors.As(err, &conflict) {
			return err
		}
		return nil
	}}
	return context.WithValue(ctx, batchKey{}, b), b
}

// commitWhenConnected holds a change back while the switch is away, since one that the switch has not
// judged could not be undone whole if it turned out to be bad.
func (c *Change) commitWhenConnected(ctx context.Context) error {
	if err := c.awaitSwitch(ctx); err != nil {
		return err
	}
	return c.Commit(ctx)
}

func (c *Change) awaitSwitch(ctx context.Context) error {
	if gate := c.bridge.opts.Gate; gate != nil {
		select {
		case <-gate:
		case <-c.bridge.stopped:
		case <-ctx.Done():
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.bridge.AwaitConnected(ctx)
}

// Edit runs edit on the change of the batch in ctx, with its scope. With no batch, or one that has
// ended, the scope is nil, and Edit commits a change of its own.
func (h Handle) Edit(ctx context.Context, edit func(*Change, *cookie.Scope) error) error {
	if b, ok := ctx.Value(batchKey{}).(*Batch); ok {
		if open, err := b.edit(h, edit); open {
			return err
		}
	}
	c := h.newChange()
	if err := edit(c, nil); err != nil {
		return err
	}
	return c.commitWhenConnected(ctx)
}

func (h Handle) newChange() *Change {
	c := h.Bridge.NewChange()
	c.byHandle = true
	c.noteOwner(h.Owner)
	return c
}

// Flush sends what the batch in ctx, if any, has gathered for the bridge.
func (h Handle) Flush(ctx context.Context) error {
	if b, ok := ctx.Value(batchKey{}).(*Batch); ok {
		return b.Flush(h.Bridge)
	}
	return nil
}

func (b *Batch) edit(h Handle, edit func(*Change, *cookie.Scope) error) (open bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changes == nil {
		return false, nil
	}
	if b.changes[h.Bridge] == nil {
		b.changes[h.Bridge] = h.newChange()
		b.changes[h.Bridge].callback = b.scope
	}
	return true, edit(b.changes[h.Bridge], &b.scope)
}

// Flush sends the edits gathered for these bridges, in order, stopping at the first that refuses.
func (b *Batch) Flush(bridges ...*Bridge) error {
	for _, bridge := range bridges {
		c := b.take(bridge)
		if c == nil {
			continue
		}
		b.setWaitStart(time.Now())
		err := b.send(c)
		b.setWaitStart(time.Time{})
		if err != nil {
			return err
		}
	}
	return nil
}

// Post is Flush, but does not wait for the last of the bridges: it returns the way to. So the edits of
// many callbacks can share a bundle. Unlike Flush, the wait fails if the switch goes away.
func (b *Batch) Post(ctx context.Context, bridges ...*Bridge) (wait func() error) {
	last := bridges[len(bridges)-1]
	err := b.Flush(bridges[:len(bridges)-1]...)
	c := b.take(last)
	if err != nil || c == nil {
		return func() error { return err }
	}
	if err := c.awaitSwitch(ctx); err != nil {
		return func() error { return err }
	}
	last.Submit(c)
	return func() error { return c.Wait(ctx) }
}

func (b *Batch) take(bridge *Bridge) *Change {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.changes[bridge]
	delete(b.changes, bridge)
	return c
}

// setWaitStart adds up the wait so far, and starts another at the given time unless that is zero.
func (b *Batch) setWaitStart(start time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.sending.IsZero() {
		b.waited += time.Since(b.sending)
	}
	b.sending = start
}

// Waited returns how long Flush has waited for the switch so far.
func (b *Batch) Waited() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sending.IsZero() {
		return b.waited
	}
	return b.waited + time.Since(b.sending)
}

// End forgets the edits that have not been sent. Later ones are no longer part of the batch.
func (b *Batch) End() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.changes = nil
}
