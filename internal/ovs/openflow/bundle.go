package openflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrNotApplied matches the failure of a Bundle of which the switch is known to have applied nothing.
var ErrNotApplied = errors.New("the bundle was not applied")

// Bundle is a bundle that is filled bit by bit, while the connection serves other calls. No packet meets its
// mods before Commit. It does not say which mod was refused; Conn.Commit does.
//
// A Bundle is not safe for concurrent use, and has to be closed.
type Bundle struct {
	conn *Conn
	// op lasts as long as the bundle. The switch drops one that lies idle, says so under the transaction ID that
	// opened it, and would take the next mod for the start of another.
	op *call
	// open is true while the switch may hold the bundle, and unanswered while it owes the reply to a barrier.
	open, unanswered bool
	// unchecked is true if mods have been sent behind the last barrier.
	unchecked bool
	// The writer may still have sent, but it was done with spare when it took that.
	sent, spare []byte
	// err is the first failure, after which some mods may be missing.
	err error
}

// NewBundle returns an empty bundle. It sends nothing.
func (c *Conn) NewBundle() *Bundle {
	// The first ID is for bundle control, the second for all mods, and the last for barriers.
	return &Bundle{conn: c, op: c.begin(3, nil)}
}

// Add waits until the switch has read half of the last call's mods, and sends these. So the switch does not run dry,
// and another call on the connection waits behind few mods. An error matches ErrNotApplied, and is final.
func (b *Bundle) Add(ctx context.Context, mods []FlowMod) error {
	if b.err != nil || len(mods) == 0 {
		return b.err
	}
	wire, err := b.encode(mods)
	if err != nil {
		return b.fail(err)
	}
	if err := b.awaitBarrier(ctx); err != nil {
		return err
	}
	if err := b.conn.send(ctx, wire); err != nil {
		return b.fail(err)
	}
	b.sent, b.spare = wire, b.sent
	b.open = true
	b.unanswered = true
	b.unchecked = true
	return nil
}

func (b *Bundle) encode(mods []FlowMod) ([]byte, error) {
	size := bundleSize + headerSize
	for i := range mods {
		if err := mods[i].check(); err != nil {
			return nil, err
		}
		size += bundleSize + mods[i].size()
	}
	wire := slices.Grow(b.spare[:0], size)
	if !b.open {
		wire = b.op.appendControl(wire, bundleOpen)
	}
	xid := b.op.first + 1
	for i := range mods {
		if i == len(mods)/2 {
			wire = b.appendBarrier(wire)
		}
		wire = b.op.appendBundle(wire, typeBundleAdd, 0, mods[i].size(), xid)
		wire = mods[i].appendTo(wire, xid)
	}
	return wire, nil
}

func (b *Bundle) appendBarrier(wire []byte) []byte {
	return appendHeader(wire, typeBarrierRequest, headerSize, b.op.last)
}

// Sync waits until the switch has taken all mods so far into the bundle. Its errors are like those of Add.
func (b *Bundle) Sync(ctx context.Context) error {
	if err := b.awaitBarrier(ctx); err != nil || !b.unchecked {
		return err
	}
	if err := b.conn.send(ctx, b.appendBarrier(nil)); err != nil {
		return b.fail(err)
	}
	b.unanswered = true
	b.unchecked = false
	return b.awaitBarrier(ctx)
}

// awaitBarrier waits for the reply that is due, if any, and fails if the switch has refused anything so far.
func (b *Bundle) awaitBarrier(ctx context.Context) error {
	if b.err != nil {
		return b.err
	}
	if b.unanswered {
		if err := b.conn.wait(ctx, b.op.settled); err != nil {
			return b.fail(err)
		}
		b.unanswered = false
	}
	if refusals := b.refusals(); len(refusals) > 0 {
		return b.fail(refusals[0].err)
	}
	return nil
}

// Commit applies the mods in order, all or none. After an error that does not match ErrNotApplied, the outcome
// is unknown.
func (b *Bundle) Commit(ctx context.Context) error {
	// The switch would commit the rest of a bundle after refusing to add a mod.
	if err := b.Sync(ctx); err != nil || !b.open {
		return err
	}
	refusals, err := b.conn.exchange(ctx, b.op, b.op.appendControl(nil, bundleCommit))
	if err != nil {
		return fmt.Errorf("commit flows: %w", err)
	}
	b.open = false
	if len(refusals) > 0 {
		return b.fail(refusals[0].err)
	}
	return nil
}

// Close discards what has not been committed. It does not wait.
func (b *Bundle) Close() {
	if b.open {
		b.conn.trySend(b.op.appendControl(nil, bundleDiscard))
		b.open = false
	}
	b.err = ErrNotApplied
	b.conn.end(b.op)
}

func (b *Bundle) fail(err error) error {
	b.err = fmt.Errorf("%w: %w", ErrNotApplied, err)
	return b.err
}

func (b *Bundle) refusals() []refusal {
	b.op.mu.Lock()
	defer b.op.mu.Unlock()
	return slices.Clone(b.op.refusals)
}
